//! Holds each crate's top-level modules to the order that `docs/architecture.md` states.
//!
//! Run it alone with `cargo test -p xtask --test layers`. It reads the sources as text and builds
//! nothing of the product, so it takes seconds and works while the product does not compile.
//!
//! On the page, each crate has a heading such as ``### `opal` `` and then one table, whose rows go
//! from the top layer to the bottom. The first cell of a row names modules in backticks. A module,
//! with its unit tests, may use only the modules of rows further down. A top-level module that is
//! declared under `#[cfg(test)]` need not be listed, and is then not checked.

mod cases;
mod page;
mod source;

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};

use page::{Layers, PAGE};
use source::{Crate, Files};

const CRATES: [&str; 5] = ["opal", "orte", "ompi", "oshmem", "ompi/capi"];

#[test]
fn every_crate_keeps_to_the_order_on_the_page() -> Result<()> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let page = fs::read_to_string(root.join(PAGE))?;
    let mut found = Vec::new();
    for name in CRATES {
        let mut files = Files::new();
        read_sources(&root.join(name).join("src"), "", &mut files)?;
        found.extend(faults(name, &page, &files)?);
    }
    ensure!(found.is_empty(), "{} faults in the layers:\n{}", found.len(), found.join("\n"));
    Ok(())
}

fn read_sources(dir: &Path, prefix: &str, files: &mut Files) -> Result<()> {
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        let name = format!("{prefix}{}", entry.file_name().to_string_lossy());
        if entry.path().is_dir() {
            read_sources(&entry.path(), &format!("{name}/"), files)?;
        } else if name.ends_with(".rs") {
            files.insert(name, fs::read_to_string(entry.path())?);
        }
    }
    Ok(())
}

/// Everything in which the crate `name` departs from the page, as `file:line: fault; remedy`.
fn faults(name: &str, page: &str, files: &Files) -> Result<Vec<String>> {
    let layers = Layers::read(page, name);
    if layers.entries.is_empty() {
        return Ok(vec![format!(
            "{PAGE}:1: `{name}` has no layers; add the heading \"### `{name}`\" and a table of its \
             modules, from the top layer to the bottom"
        )]);
    }
    let code = Crate::read(files)?;
    let mut faults = Vec::new();

    for (at, entry) in layers.entries.iter().enumerate() {
        let (module, line) = (&entry.module, entry.line);
        if !code.modules.contains_key(module) {
            faults.push(format!(
                "{PAGE}:{line}: `{name}` has no top-level module `{module}`; remove or rename it here"
            ));
        } else if layers.entries[..at].iter().any(|it| &it.module == module) {
            faults.push(format!("{PAGE}:{line}: `{module}` is listed twice; keep it in one row"));
        }
    }
    for (module, declaration) in &code.modules {
        if layers.line_of(module).is_none() && !declaration.is_test_only {
            faults.push(format!(
                "{name}/src/lib.rs:{}: `{module}` is in no layer; add it to the table of `{name}` in {PAGE}",
                declaration.line
            ));
        }
    }
    for used in &code.uses {
        let source::Link { file, line, from, to, name: path } = used;
        let rows = layers.line_of(from).zip(layers.line_of(to));
        if let Some((from_row, to_row)) = rows.filter(|(from_row, to_row)| to_row <= from_row) {
            let place = if from_row == to_row { "in the same row" } else { "above it" };
            faults.push(format!(
                "{name}/src/{file}:{line}: `{from}` uses `{to}` (as `{path}`), which is {place} in \
                 {PAGE}; move what it needs into a lower module, or have the caller pass it in"
            ));
        }
    }
    for source::Link { file, line, from, to, name: extended } in &code.extensions {
        if layers.line_of(from).is_some() {
            faults.push(format!(
                "{name}/src/{file}:{line}: `{from}` adds methods to `{extended}`, a type of `{to}`, \
                 which hides who depends on `{from}`; make them free functions, or move them into `{to}`"
            ));
        }
    }
    faults.dedup();
    Ok(faults)
}
