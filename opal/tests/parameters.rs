//! The manual's table of parameters is made from the catalogue.

use std::fmt::Write;

use opal::mca::Parameter;

const HEADER: &str = "| Name | Type | Default | Meaning |\n|---|---|---|---|\n";

#[test]
fn the_manual_lists_the_catalogue() {
    let mut table = String::new();
    for Parameter { name, aliases, kind, default, help, .. } in Parameter::all() {
        let default = if default.is_empty() { "unset".into() } else { format!("`{default}`") };
        let others: String = aliases.iter().map(|alias| format!(" Also `{alias}`.")).collect();
        writeln!(table, "| `{name}` | {kind} | {default} | {help}{others} |").unwrap();
    }

    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/parameters.md");
    let page = std::fs::read_to_string(path).unwrap();
    let (introduction, listed) = page.split_once(HEADER).unwrap();
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, [introduction, HEADER, &table].concat()).unwrap();
    } else {
        assert_eq!(listed, table, "run this test with UPDATE_DOCS=1 to rewrite the table");
    }
}
