//! Reads the table whose format `xtask/api/README.md` describes, and expands its families.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail};

/// What `ACTIVE_SET` stands for, among the parameters and in the call.
const ACTIVE_SET: (&str, &str) = (
    "int PE_start, int logPE_stride, int PE_size",
    "Participants::Set(pe_start, logpe_stride, pe_size, psync)",
);

pub struct Table {
    pub constants: Vec<Constant>,
    pub families: Vec<Family>,
}

pub struct Constant {
    pub name: String,
    pub is_long: bool,
    pub value: i64,
    pub has_old_name: bool,
}

#[derive(Clone)]
pub struct Type {
    pub name: String,
    pub c: String,
    pub rust: String,
    /// The name of the type that this one is an alias of in C.
    pub base: String,
}

/// One line of `functions.txt`.
#[derive(Clone, Default)]
pub struct Family {
    pub chapter: String,
    pub types: Vec<Type>,
    pub has_ctx: bool,
    pub generic: bool,
    pub exact: bool,
    pub anytime: bool,
    name: String,
    returns: String,
    parameters: Vec<Parameter>,
    pub variadic: bool,
    /// The Rust function that serves it, with its arguments.
    pub call: String,
}

#[derive(Clone)]
pub struct Parameter {
    /// Its C type, in which `T` stands for the family's type.
    pub c: String,
    pub name: String,
}

/// One member of a family.
pub struct Function<'a> {
    pub family: &'a Family,
    pub of: Option<&'a Type>,
    pub with_ctx: bool,
}

impl Table {
    pub fn load(dir: &Path) -> Result<Table> {
        let mut sets = HashMap::new();
        each_line(&dir.join("types.txt"), |line| add_type(&mut sets, line))?;

        let mut constants = Vec::new();
        each_line(&dir.join("constants.txt"), |line| {
            constants.push(constant(line)?);
            Ok(())
        })?;

        let (mut families, mut heading) = (Vec::new(), Family::default());
        each_line(&dir.join("functions.txt"), |line| {
            if let Some(title) = line.strip_prefix('[') {
                heading.chapter = title.trim_end_matches(']').to_owned();
            } else if let Some((prototype, call)) = line.split_once(" = ") {
                families.push(heading.with(prototype, call)?);
            } else {
                heading = Family::heading(&heading.chapter, line, &sets)?;
            }
            Ok(())
        })?;
        Ok(Table { constants, families })
    }

    pub fn functions(&self) -> impl Iterator<Item = Function<'_>> {
        self.families.iter().flat_map(Family::functions)
    }
}

fn each_line(path: &Path, mut read: impl FnMut(&str) -> Result<()>) -> Result<()> {
    let text =
        fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    for (number, line) in (1..).zip(text.lines().map(str::trim)) {
        if !line.is_empty() && !line.starts_with('#') {
            read(line).with_context(|| format!("{}:{number}", path.display()))?;
        }
    }
    Ok(())
}

/// Types and sets of types by name. A type is a set of one.
type Sets = HashMap<String, Vec<Type>>;

fn add_type(sets: &mut Sets, line: &str) -> Result<()> {
    if let Some((name, members)) = line.split_once('=') {
        let members = union(sets, members)?;
        sets.insert(name.trim().to_owned(), members);
        return Ok(());
    }
    let (name, c, rust, base) = match line.split('|').map(str::trim).collect::<Vec<_>>()[..] {
        [name, c, rust] => (name, c, rust, name),
        [name, c, rust, base] => (name, c, rust, base),
        _ => bail!("expected `name | C type | Rust type`"),
    };
    let of = Type { name: name.into(), c: c.into(), rust: rust.into(), base: base.into() };
    sets.insert(name.into(), vec![of]);
    Ok(())
}

fn union(sets: &Sets, names: &str) -> Result<Vec<Type>> {
    let mut types = Vec::new();
    for name in names.split_whitespace() {
        types.extend_from_slice(sets.get(name).with_context(|| format!("no type `{name}`"))?);
    }
    Ok(types)
}

fn constant(line: &str) -> Result<Constant> {
    let words: Vec<_> = line.split_whitespace().collect();
    let ([name, c @ ("int" | "long"), value] | [name, c @ ("int" | "long"), value, "old"]) =
        words[..]
    else {
        bail!("expected `NAME int|long VALUE [old]`");
    };
    let (is_long, has_old_name) = (c == "long", words.len() == 4);
    Ok(Constant { name: name.into(), is_long, value: value.parse()?, has_old_name })
}

/// Splits `const T *source` into its type and its name.
fn declaration(text: &str) -> Result<Parameter> {
    let at = text.rfind([' ', '*']).with_context(|| format!("`{text}` has no type"))?;
    Ok(Parameter { c: text[..=at].trim().into(), name: text[at + 1..].into() })
}

impl Family {
    fn heading(chapter: &str, line: &str, sets: &Sets) -> Result<Family> {
        let (types, flags) = line.split_once(':').context("expected `TYPES: FLAGS`")?;
        let mut heading =
            Family { chapter: chapter.into(), types: union(sets, types)?, ..Family::default() };
        for flag in flags.split_whitespace() {
            *match flag {
                "ctx" => &mut heading.has_ctx,
                "generic" => &mut heading.generic,
                "exact" => &mut heading.exact,
                "anytime" => &mut heading.anytime,
                _ => bail!("no flag `{flag}`"),
            } = true;
        }
        Ok(heading)
    }

    fn with(&self, prototype: &str, call: &str) -> Result<Family> {
        let prototype = prototype.replace("ACTIVE_SET", ACTIVE_SET.0);
        let (head, list) = prototype.split_once('(').context("expected a C prototype")?;
        let list = list.trim_end_matches(')');
        let parameters = list.split(", ").filter(|text| !["void", "..."].contains(text));
        let Parameter { c: returns, name } = declaration(head)?;
        Ok(Family {
            name,
            returns,
            parameters: parameters.map(declaration).collect::<Result<_>>()?,
            variadic: list.ends_with("..."),
            call: call.replace("ACTIVE_SET", ACTIVE_SET.1),
            ..self.clone()
        })
    }

    /// Its name without a type or a size, which is the name of its generic form.
    pub fn name(&self) -> String {
        self.name.replace('#', "")
    }

    /// Its C return type, in which `T` stands for the family's type.
    pub fn returns(&self) -> &str {
        &self.returns
    }

    /// Its parameters, without the context.
    pub fn parameters(&self) -> &[Parameter] {
        &self.parameters
    }

    pub fn functions(&self) -> impl Iterator<Item = Function<'_>> {
        let forms = [false, true].into_iter().filter(|with_ctx| !with_ctx || self.has_ctx);
        forms.flat_map(move |with_ctx| {
            let types = self.types.iter().map(Some).chain(self.types.is_empty().then_some(None));
            types.map(move |of| Function { family: self, of, with_ctx })
        })
    }
}

impl Function<'_> {
    pub fn name(&self) -> String {
        let name = match self.of {
            None => self.family.name(),
            Some(size) if size.c == "void" => self.family.name.replace('#', &size.name),
            Some(of) => self.family.name().replacen('_', &format!("_{}_", of.name), 1),
        };
        if self.with_ctx { name.replacen('_', "_ctx_", 1) } else { name }
    }

    pub fn parameters(&self) -> Vec<Parameter> {
        let ctx = Parameter { c: "shmem_ctx_t".into(), name: "ctx".into() };
        self.with_ctx.then_some(ctx).into_iter().chain(self.family.parameters.clone()).collect()
    }

    /// One of the family's C types, with `T` replaced by this member's type.
    pub fn c_type(&self, c: &str) -> String {
        match (c, self.of) {
            ("noreturn", _) => "SKEIN_SHMEM_NORETURN void".into(),
            (_, Some(of)) => c.replace('T', &of.c),
            (_, None) => c.into(),
        }
    }

    /// Its C prototype under this name.
    pub fn prototype(&self, name: &str) -> String {
        let declare = |c: &str, name: &str| format!("{} {name}", self.c_type(c)).replace("* ", "*");
        let mut list: Vec<_> = self.parameters().iter().map(|p| declare(&p.c, &p.name)).collect();
        list.extend(self.family.variadic.then(|| "...".into()));
        list.extend(list.is_empty().then(|| "void".into()));
        format!("{}({})", declare(&self.family.returns, name), list.join(", "))
    }
}
