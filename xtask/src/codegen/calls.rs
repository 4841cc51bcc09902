//! Finds the hand-written functions in `ompi/capi/src/calls`. A call is implemented if it has one.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use super::table::{Chapter, Function};

pub struct Calls(HashMap<String, Vec<Call>>);

pub struct Call {
    /// Its path below `calls`, such as `send::isend`.
    pub path: String,
    pub needs: Needs,
    /// Whether the function is marked `#[inline(always)]`.
    pub hot: bool,
    /// Whether its last parameter is `wide: bool`.
    pub asks_width: bool,
}

/// What a function asks for in its first parameter.
#[derive(Clone, Copy, PartialEq)]
pub enum Needs {
    Engine,
    Abi,
    Nothing,
}

impl Calls {
    pub fn find(directory: &Path) -> Result<Self> {
        let mut calls = Self(HashMap::new());
        calls.scan_directory(directory, "")?;
        Ok(calls)
    }

    fn scan_directory(&mut self, directory: &Path, prefix: &str) -> Result<()> {
        let entries = fs::read_dir(directory);
        for entry in entries.with_context(|| format!("reading {}", directory.display()))? {
            let path = entry?.path();
            let module = match path.file_stem().and_then(|stem| stem.to_str()) {
                Some("mod") | None => prefix.to_owned(),
                Some(stem) => format!("{prefix}{stem}::"),
            };
            if path.is_dir() {
                self.scan_directory(&path, &module)?;
            } else if path.extension().is_some_and(|extension| extension == "rs") {
                self.scan(&fs::read_to_string(&path)?, &module);
            }
        }
        Ok(())
    }

    /// Relies on rustfmt: a free function starts in the first column.
    fn scan(&mut self, source: &str, module: &str) {
        const START: &str = "\npub fn ";
        for (at, _) in source.match_indices(START) {
            let Some((name, rest)) = source[at + START.len()..].split_once('(') else { continue };
            let name = name.split('<').next().unwrap_or(name);
            let first = rest.split([',', ')']).next().unwrap_or_default().trim();
            let needs = match first.split_once(": ").map(|(_, rust_type)| rust_type) {
                Some("&mut Mpi" | "&Mpi") => Needs::Engine,
                Some("Abi") => Needs::Abi,
                _ => Needs::Nothing,
            };
            let mut attributes = source[..at].lines().rev().take_while(|l| l.starts_with("#["));
            let hot = attributes.any(|line| line == "#[inline(always)]");
            let asks_width = rest.split(')').next().is_some_and(|all| all.contains("wide: bool"));
            let call = Call { path: format!("{module}{name}"), needs, asks_width, hot };
            self.0.entry(name.to_owned()).or_default().push(call);
        }
    }

    /// Every function with the right name. More than one is a mistake for the caller to report.
    pub fn candidates(&self, function: &Function) -> &[Call] {
        self.0.get(&function.served_by).map_or(&[], Vec::as_slice)
    }

    pub fn serve(&self, function: &Function) -> bool {
        !self.candidates(function).is_empty()
    }

    pub fn serve_any(&self, chapter: &Chapter) -> bool {
        chapter.functions.iter().any(|function| self.serve(function))
    }
}
