//! Reads the table whose format `xtask/api/README.md` describes. It knows no output language.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::kinds::Kind;

#[derive(Clone, Copy, PartialEq)]
pub enum Abi {
    Mpich,
    Standard,
}

pub struct Table {
    pub chapters: Vec<Chapter>,
    /// What the MPICH ABI exports for prebuilt programs, and no header or module declares.
    pub undeclared: Vec<Chapter>,
    pub constants: Vec<Constant>,
}

pub struct Chapter {
    pub name: String,
    pub functions: Vec<Function>,
}

#[derive(Clone)]
pub struct Function {
    pub name: String,
    pub parameters: Vec<Parameter>,
    /// What it returns, if not an error code.
    pub returns: Option<Kind>,
    /// The name of the hand-written Rust function that serves it.
    pub served_by: String,
    /// What the hand-written function is given, in order.
    pub arguments: Vec<Argument>,
    /// The output parameter that gets the hand-written function's result, or `_` to drop the result.
    pub result: Option<String>,
    /// The set of `forms.txt` that this line asks for.
    pub forms: Option<String>,
    /// Whether the parameters are only checked, and not passed to the hand-written function.
    pub unread: bool,
    /// Whether this is a generated `_c` twin.
    pub wide: bool,
    pub variadic: bool,
    pub mpich_only: bool,
}

#[derive(Clone)]
pub enum Argument {
    /// The converted value of a parameter.
    Parameter(String),
    /// A Rust constant, such as `Mode::Buffered`.
    Constant(String),
    /// A Rust variant and the parameter that it wraps, such as `Some(request)`.
    Wrapped(String, String),
}

#[derive(Clone)]
pub struct Parameter {
    pub name: String,
    pub direction: Direction,
    pub kind: Kind,
    pub shape: Shape,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    In,
    /// Input that C declares without `const`.
    Mut,
    Out,
    InOut,
}

#[derive(Clone, PartialEq)]
pub enum Shape {
    One,
    Nullable,
    /// An array, with the parameter that holds its length if there is one.
    Array(Option<String>),
    /// Memory, with the parameters that describe it.
    Memory(Vec<String>),
}

pub struct Constant {
    pub name: String,
    pub c_type: String,
    values: [Value; 2],
}

#[derive(PartialEq)]
pub enum Value {
    Absent,
    Number(i64),
    Variable,
    Function(String),
}

impl Table {
    pub fn load(directory: &Path) -> Result<Self> {
        let forms = parse_lines(&directory.join("forms.txt"), Form::parse)?;
        Ok(Self {
            chapters: read_chapters(&directory.join("functions"), &forms)?,
            undeclared: read_chapters(&directory.join("undeclared"), &forms)?,
            constants: parse_lines(&directory.join("constants.txt"), Constant::parse)?,
        })
    }

    pub fn all_chapters(&self) -> impl Iterator<Item = &Chapter> {
        self.chapters.iter().chain(&self.undeclared)
    }

    /// The functions that the library of an ABI exports.
    pub fn exported(&self, abi: Abi) -> impl Iterator<Item = &Function> {
        let undeclared = self.undeclared.iter().filter(move |_| abi == Abi::Mpich);
        self.functions(abi).chain(undeclared.flat_map(|chapter| &chapter.functions))
    }

    /// The functions that the header of an ABI declares.
    pub fn functions(&self, abi: Abi) -> impl Iterator<Item = &Function> {
        let all = self.chapters.iter().flat_map(|chapter| &chapter.functions);
        all.filter(move |function| abi == Abi::Mpich || !function.mpich_only)
    }
}

fn read_chapters(directory: &Path, forms: &[Form]) -> Result<Vec<Chapter>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(directory)? {
        paths.push(entry?.path());
    }
    paths.sort();
    let mut chapters = Vec::new();
    for path in paths {
        let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let mut listed =
            parse_lines(&path, |line| Function::parse(line)?.in_forms(forms))?.concat();
        listed.sort_by(|a, b| a.name.cmp(&b.name));
        let functions = listed.into_iter().flat_map(Function::with_twin).collect();
        chapters.push(Chapter { name, functions });
    }
    Ok(chapters)
}

fn parse_lines<T>(path: &Path, parse: impl Fn(&str) -> Result<T>) -> Result<Vec<T>> {
    let text = fs::read_to_string(path).with_context(|| format!("reading {}", path.display()))?;
    (1..)
        .zip(text.lines().map(str::trim))
        .filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
        .map(|(number, line)| parse(line).with_context(|| format!("{}:{number}", path.display())))
        .collect()
}

/// A line of `forms.txt`: what one form adds to each function that asks for the form's set.
struct Form {
    set: String,
    /// Its name is a pattern, in which `{Name}` or `{name}` stands for the function's name.
    additions: Function,
}

impl Form {
    fn parse(line: &str) -> Result<Self> {
        let (set, rest) = line.split_once(' ').context("no name after the set")?;
        Ok(Self { set: set.to_owned(), additions: Function::parse(rest)? })
    }

    fn apply(&self, base: &Function) -> Function {
        let Function { name, parameters, arguments, result, .. } = self.additions.clone();
        let stem = base.name.trim_start_matches("MPI_");
        let name = name.replace("{Name}", stem).replace("{name}", &stem.to_lowercase());
        let mut function = Function { name, result, ..base.clone() };
        function.parameters.extend(parameters);
        // The hand-written function serves all forms, so it sees a form's parameters only wrapped.
        let is_extra = |argument: &Argument| !matches!(argument, Argument::Parameter(_));
        function.arguments.extend(arguments.into_iter().filter(is_extra));
        function
    }
}

impl Function {
    pub fn parse(line: &str) -> Result<Self> {
        let rust_name = |name: &str| name.trim_start_matches("MPI_").to_lowercase();
        let mut words = line.split_whitespace();
        let name = words.next().context("no name")?;
        let mut function = Self {
            name: name.to_owned(),
            parameters: Vec::new(),
            returns: None,
            served_by: rust_name(name),
            arguments: Vec::new(),
            result: None,
            forms: None,
            unread: false,
            wide: false,
            variadic: false,
            mpich_only: false,
        };
        let mut extras = None;
        while let Some(word) = words.next() {
            let mut operand = || words.next().with_context(|| format!("nothing after `{word}`"));
            match (word, &mut extras) {
                ("...", _) => function.variadic = true,
                ("@mpich", _) => function.mpich_only = true,
                ("@unread", _) => function.unread = true,
                ("->", _) => function.returns = Some(Kind::named(operand()?)?),
                ("=", _) => function.served_by = rust_name(operand()?),
                ("=>", _) => function.result = Some(operand()?.to_owned()),
                ("with", _) => extras = Some(Vec::new()),
                _ if word.starts_with('+') => function.forms = Some(word[1..].to_owned()),
                (_, Some(extras)) => extras.push(Argument::parse(word)),
                (_, None) => function.parameters.push(Parameter::parse(word)?),
            }
        }
        function.arguments = function.arguments_before(extras.unwrap_or_default())?;
        Ok(function)
    }

    /// Lists the parameters that nothing else in the line names, and then `extras`.
    fn arguments_before(&self, extras: Vec<Argument>) -> Result<Vec<Argument>> {
        let mut named: Vec<_> = self.parameters.iter().flat_map(Parameter::described_by).collect();
        named.extend(self.result.iter().filter(|name| *name != "_"));
        for extra in &extras {
            if let Argument::Wrapped(_, name) = extra {
                named.push(name);
            }
        }
        let names = || self.parameters.iter().map(|parameter| &parameter.name);
        for name in &named {
            ensure!(names().any(|known| known == *name), "no parameter `{name}`");
        }
        let own = names().filter(|name| !named.contains(name)).cloned().map(Argument::Parameter);
        Ok(own.chain(extras.iter().cloned()).collect())
    }

    fn in_forms(self, forms: &[Form]) -> Result<Vec<Self>> {
        let Some(set) = &self.forms else { return Ok(vec![self]) };
        ensure!(forms.iter().any(|form| &form.set == set), "forms.txt has no set `{set}`");
        Ok(forms.iter().filter(|form| &form.set == set).map(|form| form.apply(&self)).collect())
    }

    fn with_twin(self) -> Vec<Self> {
        if !self.parameters.iter().any(|parameter| parameter.kind.widens()) {
            return vec![self];
        }
        let twin = Self { name: format!("{}_c", self.name), wide: true, ..self.clone() };
        vec![self, twin]
    }

    /// The parameter that another part of the line names. Parsing has checked that it exists.
    pub fn parameter(&self, name: &str) -> &Parameter {
        self.parameters.iter().find(|parameter| parameter.name == name).expect("checked by parse")
    }

    /// The position of the object whose handler gets this function's errors.
    pub fn comm_position(&self) -> Option<usize> {
        let has_handler = |name: &str| matches!(name, "comm" | "win" | "file" | "session");
        self.parameters.iter().position(|p| has_handler(&p.kind.name) && !p.is_written())
    }

    /// The name under which the core library exports this function.
    pub fn core_symbol(&self, abi: Abi) -> String {
        format!("{}{}", abi.core_prefix(), self.name)
    }
}

impl Abi {
    pub fn core_prefix(self) -> &'static str {
        match self {
            Self::Mpich => "skein_mpich_",
            Self::Standard => "skein_abi_",
        }
    }
}

impl Argument {
    fn parse(word: &str) -> Self {
        match word.trim_end_matches(')').split_once('(') {
            Some((variant, parameter)) => Self::Wrapped(variant.to_owned(), parameter.to_owned()),
            None => Self::Constant(word.to_owned()),
        }
    }
}

impl Parameter {
    fn parse(word: &str) -> Result<Self> {
        let (name, rest) = word.split_once(':').with_context(|| format!("`{word}` has no kind"))?;
        let (direction, rest) = match rest.split_once('.') {
            None => (Direction::In, rest),
            Some(("mut", rest)) => (Direction::Mut, rest),
            Some(("out", rest)) => (Direction::Out, rest),
            Some(("inout", rest)) => (Direction::InOut, rest),
            Some((other, _)) => bail!("unknown direction `{other}`"),
        };
        let (kind, shape) = rest.split_at(rest.find(['?', '[', '(']).unwrap_or(rest.len()));
        let inner = shape.trim_matches(['[', ']', '(', ')']);
        let shape = match shape.chars().next() {
            None => Shape::One,
            Some('?') => Shape::Nullable,
            Some('[') => Shape::Array((!inner.is_empty()).then(|| inner.to_owned())),
            Some(_) => Shape::Memory(inner.split(',').map(str::to_owned).collect()),
        };
        Ok(Self { name: name.to_owned(), direction, kind: Kind::named(kind)?, shape })
    }

    pub fn is_written(&self) -> bool {
        matches!(self.direction, Direction::Out | Direction::InOut)
    }

    pub fn is_array(&self) -> bool {
        matches!(self.shape, Shape::Array(_))
    }

    fn described_by(&self) -> &[String] {
        match &self.shape {
            Shape::Array(length) => length.as_slice(),
            Shape::Memory(parts) => parts,
            Shape::One | Shape::Nullable => &[],
        }
    }
}

impl Constant {
    fn parse(line: &str) -> Result<Self> {
        let words: Vec<_> = line.split_whitespace().collect();
        let [name, c_type, mpich, standard] = words[..] else { bail!("expected four columns") };
        let values = [Value::parse(mpich)?, Value::parse(standard)?];
        Ok(Self { name: name.to_owned(), c_type: c_type.to_owned(), values })
    }

    pub fn value(&self, abi: Abi) -> &Value {
        &self.values[abi as usize]
    }
}

impl Value {
    fn parse(word: &str) -> Result<Self> {
        Ok(match word {
            "-" => Self::Absent,
            "variable" => Self::Variable,
            _ if word.starts_with("MPI") => Self::Function(word.to_owned()),
            _ => Self::Number(match word.strip_prefix("0x") {
                Some(digits) => i64::from_str_radix(digits, 16)?,
                None => word.parse()?,
            }),
        })
    }
}
