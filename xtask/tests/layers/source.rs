//! Finds a crate's top-level modules and the links between them. It does not know their order.
//!
//! It works on tokens and not on a syntax tree, so that it sees the inside of macros too. Comments
//! and strings are no tokens of a path, so a link in the documentation does not count.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, anyhow};
use proc_macro2::{Delimiter, Spacing, TokenStream, TokenTree};

/// The text of each source file, by its path below `src`.
pub type Files = BTreeMap<String, String>;

/// The keywords that the name of a type follows.
const TYPES: [&str; 4] = ["struct", "enum", "union", "trait"];
/// The keywords that the name of any other item follows. The `!` is that of `macro_rules!`.
const OTHER_ITEMS: [&str; 6] = ["fn", "const", "static", "type", "mod", "!"];

pub struct Declaration {
    /// The line of `mod` in `lib.rs`.
    pub line: usize,
    pub is_test_only: bool,
}

/// A place where the top-level module `from` names something of another, `to`.
pub struct Link {
    pub file: String,
    pub line: usize,
    pub from: String,
    pub to: String,
    pub name: String,
}

#[derive(Default)]
pub struct Crate {
    pub modules: BTreeMap<String, Declaration>,
    pub uses: Vec<Link>,
    /// The inherent `impl` blocks whose type belongs to another top-level module.
    pub extensions: Vec<Link>,
    /// For each other name at the crate root, the modules that using it depends on.
    root_names: BTreeMap<String, BTreeSet<String>>,
    /// The modules that the root re-exports with `*`.
    root_globs: Vec<String>,
}

impl Crate {
    pub fn read(files: &Files) -> Result<Self> {
        let mut code = Self::default();
        let root = tokenize("lib.rs", files.get("lib.rs").context("the crate has no lib.rs")?)?;
        let root_items: Vec<_> = root.split_inclusive(ends_item).collect();
        let mut scans = Vec::new();
        for item in &root_items {
            scans.extend(code.declare_module(item));
        }
        root_items.iter().for_each(|item| code.declare_root_names(item));
        for (file, text) in files {
            let path = file.trim_end_matches(".rs").trim_end_matches("/mod").split('/');
            let path: Vec<_> = path.map(str::to_owned).collect();
            if code.modules.contains_key(&path[0]) {
                scans.push(Scan::of(file, &tokenize(file, text)?, &path));
            }
        }
        for scan in &scans {
            for name in &scan.exported_macros {
                code.root_names.insert(name.clone(), [scan.module.clone()].into());
            }
        }
        for scan in &scans {
            code.add_uses(scan, &scans);
            code.add_extensions(scan, &scans);
        }
        Ok(code)
    }

    /// Notes a `mod` item of the root, and scans the module if its body stands right there.
    fn declare_module(&mut self, item: &[Token]) -> Option<Scan> {
        let at = item.iter().position(|token| token.is("mod"))?;
        let name = item.get(at + 1)?.text.clone();
        let is_cfg_test = |attribute: &Token| match &attribute.inner[..] {
            [cfg, condition] => cfg.is("cfg") && condition.inner.iter().any(|it| it.is("test")),
            _ => false,
        };
        let is_test_only = item[..at].iter().any(is_cfg_test);
        self.modules.insert(name.clone(), Declaration { line: item[at].line, is_test_only });
        let body = item.get(at + 2).filter(|body| body.is("{"))?;
        Some(Scan::of("lib.rs", &body.inner, &[name]))
    }

    /// Notes the names that an item of the root imports or defines.
    fn declare_root_names(&mut self, item: &[Token]) {
        if let Some(at) = item.iter().position(|token| token.is("use")) {
            for path in paths_at(&item[at + 1..], &[]).0 {
                let mut segments = path.segments.iter().filter(|it| !is_relative(it));
                let module = segments.next().filter(|first| self.modules.contains_key(*first));
                match path.bound_name() {
                    "*" => self.root_globs.extend(module.cloned()),
                    name => self.root_names.entry(name.into()).or_default().extend(module.cloned()),
                }
            }
        } else if let Some(name) = defined_names(item).next() {
            // A function at the root must not be a way around the order.
            let named = self.modules.keys().filter(|module| starts_path(item, module)).cloned();
            self.root_names.entry(name.into()).or_default().extend(named);
        }
    }

    /// The top-level modules that `crate::name` stands for.
    fn owners(&self, name: &str, scans: &[Scan]) -> Vec<String> {
        if name == "*" {
            return self.modules.keys().cloned().collect();
        }
        if self.modules.contains_key(name) {
            return vec![name.to_owned()];
        }
        if let Some(modules) = self.root_names.get(name) {
            return modules.iter().cloned().collect();
        }
        let has_name = |module: &&String| {
            let mut own = scans.iter().filter(|scan| &scan.module == *module);
            own.any(|scan| scan.items.contains(name))
        };
        // A name that none of them defines in its text may come from any of them.
        let owner = self.root_globs.iter().find(has_name);
        owner.map_or_else(|| self.root_globs.clone(), |owner| vec![owner.clone()])
    }

    fn add_uses(&mut self, scan: &Scan, scans: &[Scan]) {
        for path in &scan.paths {
            let name = format!("crate::{}", path.segments.join("::"));
            let owners = self.owners(&path.segments[0], scans);
            let others = owners.into_iter().filter(|owner| *owner != scan.module);
            self.uses.extend(others.map(|to| scan.link(path.line, to, &name)));
        }
    }

    fn add_extensions(&mut self, scan: &Scan, scans: &[Scan]) {
        for block in &scan.impls {
            let name = block.written.bound_name();
            let defines = |other: &&Scan| other.types.contains(name);
            let definers: Vec<_> = scans.iter().filter(defines).map(|it| &it.module).collect();
            let first = block.from_root.as_ref().or(scan.imports.get(&block.written.segments[0]));
            let imported = first.and_then(|first| self.owners(first, scans).pop());
            // A type that came through a glob or through the module's own imports is found by name.
            let by_name = || definers.first().filter(|_| !definers.contains(&&scan.module));
            let owner = imported.filter(|owner| *owner != scan.module);
            let owner = owner.or_else(|| by_name().map(|owner| owner.to_string()));
            self.extensions.extend(owner.map(|to| scan.link(block.written.line, to, name)));
        }
    }
}

/// What one file names and defines.
#[derive(Default)]
struct Scan {
    file: String,
    /// The top-level module that the file belongs to.
    module: String,
    /// The paths that start with `crate`, `super` or `self`, as seen from the crate root.
    paths: Vec<Path>,
    /// For each name that a `use` binds to such a path, the path's first segment.
    imports: BTreeMap<String, String>,
    items: BTreeSet<String>,
    types: BTreeSet<String>,
    exported_macros: Vec<String>,
    impls: Vec<InherentImpl>,
}

struct InherentImpl {
    written: Path,
    /// The first segment of the type's path from the crate root, if the header spells that out.
    from_root: Option<String>,
}

impl Scan {
    fn of(file: &str, tokens: &[Token], here: &[String]) -> Self {
        let mut scan = Self { file: file.into(), module: here[0].clone(), ..Self::default() };
        scan.walk(tokens, here, true);
        scan
    }

    fn link(&self, line: usize, to: String, name: &str) -> Link {
        Link { file: self.file.clone(), line, from: self.module.clone(), to, name: name.into() }
    }

    /// `here` is the path of the module that `tokens` are in.
    fn walk(&mut self, tokens: &[Token], here: &[String], holds_items: bool) {
        self.items.extend(defined_names(tokens).map(str::to_owned));
        let mut at = 0;
        while let Some(token) = tokens.get(at) {
            let back = |steps: usize| at.checked_sub(steps).map(|index| &tokens[index]);
            let follows = |steps: usize, text: &str| back(steps).is_some_and(|it| it.is(text));
            let starts_item = back(1).is_none_or(|it| ends_item(it) || it.is("["));
            let mut len = 1;
            if follows(1, "use") || is_relative(&token.text) {
                let paths;
                (paths, len) = paths_at(&tokens[at..], &[]);
                for path in paths.iter().filter_map(|path| path.seen_from_root(here)) {
                    if follows(1, "use") {
                        self.imports.insert(path.bound_name().into(), path.segments[0].clone());
                    }
                    self.paths.push(path);
                }
            } else if token.is("impl") && holds_items && starts_item {
                self.impls.extend(extended_type(&tokens[at + 1..]).map(|written| {
                    let from_root = written.seen_from_root(here).map(|it| it.segments[0].clone());
                    InherentImpl { written, from_root }
                }));
            } else if TYPES.iter().any(|keyword| follows(1, keyword)) {
                self.types.insert(token.text.clone());
            } else if follows(2, "macro_rules") {
                let mut attributes = tokens[..at].iter().rev().take_while(|it| !ends_item(it));
                if attributes.any(|it| it.inner.first().is_some_and(|it| it.is("macro_export"))) {
                    self.exported_macros.push(token.text.clone());
                }
            } else if token.is("{") && follows(2, "mod") {
                self.walk(&token.inner, &[here, &[tokens[at - 1].text.clone()]].concat(), true);
            } else {
                self.walk(&token.inner, here, token.is("{"));
            }
            at += len.max(1);
        }
    }
}

/// The type of an inherent `impl`, given the tokens after the keyword. A trait's `impl` gives `None`.
fn extended_type(header: &[Token]) -> Option<Path> {
    let (mut depth, mut start) = (0, None);
    for (at, token) in header.iter().enumerate() {
        match &*token.text {
            "<" => depth += 1,
            ">" => depth -= 1,
            _ if depth > 0 => {}
            "for" => return None,
            "{" | "where" => break,
            "dyn" => {}
            _ => start = start.or(Some(at)),
        }
    }
    let header = &header[start?..];
    let is_dollar_crate = header[0].is("$") && header.get(1)?.is("crate");
    paths_at(&header[usize::from(is_dollar_crate)..], &[]).0.pop()
}

#[derive(Clone)]
struct Path {
    /// Never empty. The last may be `*`.
    segments: Vec<String>,
    /// What follows `as`.
    alias: Option<String>,
    line: usize,
}

impl Path {
    /// The name that `use` gives this path.
    fn bound_name(&self) -> &str {
        self.alias.as_ref().or(self.segments.last()).expect("a path has a segment")
    }

    /// Resolves `crate`, `super` and `self` in the module `here`. A path that starts otherwise, or
    /// that ends at the root, gives `None`.
    fn seen_from_root(&self, here: &[String]) -> Option<Self> {
        let mut segments = here.to_vec();
        for segment in &self.segments {
            match &**segment {
                "crate" => segments.clear(),
                "super" => _ = segments.pop(),
                "self" => {}
                _ => segments.push(segment.clone()),
            }
        }
        let is_inside = is_relative(&self.segments[0]) && !segments.is_empty();
        is_inside.then(|| Self { segments, ..self.clone() })
    }
}

/// Reads the path or the tree of paths that `tokens` start with, and puts `prefix` before each path.
/// Also returns the number of tokens that were read.
fn paths_at(tokens: &[Token], prefix: &[String]) -> (Vec<Path>, usize) {
    let (mut segments, mut len) = (prefix.to_vec(), 0);
    while let Some(token) = tokens.get(len) {
        if token.is("{") {
            let branches = token.inner.split(|it| it.is(",")).filter(|it| !it.is_empty());
            return (branches.flat_map(|it| paths_at(it, &segments).0).collect(), len + 1);
        }
        if !token.is_word && !token.is("*") {
            break;
        }
        segments.push(token.text.clone());
        len += 1;
        if !tokens.get(len).is_some_and(|next| next.is("::")) {
            break;
        }
        len += 1;
    }
    let alias = match &tokens[len..] {
        [keyword, alias, ..] if keyword.is("as") => Some(alias.text.clone()),
        _ => None,
    };
    let path = (len > 0).then(|| Path { segments, alias, line: tokens[0].line });
    (path.into_iter().collect(), len)
}

fn is_relative(segment: &str) -> bool {
    matches!(segment, "crate" | "super" | "self")
}

/// Whether `word::` stands anywhere in `tokens` as the start of a path from the crate root.
fn starts_path(tokens: &[Token], word: &str) -> bool {
    let is_first =
        |at: usize| at < 2 || !tokens[at - 1].is("::") || is_relative(&tokens[at - 2].text);
    let is_start =
        |(at, pair): (usize, &[Token])| pair[0].is(word) && pair[1].is("::") && is_first(at);
    tokens.windows(2).enumerate().any(is_start)
        || tokens.iter().any(|it| starts_path(&it.inner, word))
}

/// The names of the items that `tokens` define, without those inside brackets.
fn defined_names(tokens: &[Token]) -> impl Iterator<Item = &str> {
    let is_keyword = |token: &Token| TYPES.iter().chain(&OTHER_ITEMS).any(|word| token.is(word));
    let is_definition =
        move |pair: &&[Token]| is_keyword(&pair[0]) && pair[1].is_word && !is_keyword(&pair[1]);
    tokens.windows(2).filter(is_definition).map(|pair| &*pair[1].text)
}

/// Whether an item can end with this token. The braces of a `use` end one too, just before its `;`.
fn ends_item(token: &Token) -> bool {
    token.is(";") || token.is("{")
}

/// A word, a mark, a literal or a group in brackets. The marks `::` and `->` are one token each.
struct Token {
    /// A group's text is its opening bracket, and a literal's is empty.
    text: String,
    is_word: bool,
    line: usize,
    /// The tokens inside a group.
    inner: Vec<Token>,
}

impl Token {
    fn is(&self, text: &str) -> bool {
        self.text == text
    }
}

fn tokenize(file: &str, text: &str) -> Result<Vec<Token>> {
    Ok(convert(text.parse().map_err(|error| anyhow!("{file} is not Rust: {error}"))?))
}

fn convert(stream: TokenStream) -> Vec<Token> {
    let mut tokens: Vec<Token> = Vec::new();
    let mut is_joint = false;
    for tree in stream {
        let (text, inner) = match &tree {
            TokenTree::Group(group) => {
                let bracket = match group.delimiter() {
                    Delimiter::Brace => "{",
                    Delimiter::Bracket => "[",
                    Delimiter::Parenthesis | Delimiter::None => "(",
                };
                (bracket.to_owned(), convert(group.stream()))
            }
            TokenTree::Literal(_) => (String::new(), Vec::new()),
            word_or_mark => (word_or_mark.to_string(), Vec::new()),
        };
        match tokens.last_mut() {
            Some(last) if is_joint && matches!((&*last.text, &*text), (":", ":") | ("-", ">")) => {
                last.text += &text;
            }
            _ => {
                let is_word = matches!(tree, TokenTree::Ident(_));
                tokens.push(Token { text, is_word, line: tree.span().start().line, inner });
            }
        }
        is_joint = matches!(&tree, TokenTree::Punct(mark) if mark.spacing() == Spacing::Joint);
    }
    tokens
}
