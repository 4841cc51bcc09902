//! Tests of the layer test, on small made-up crates.

use crate::source::Files;

const PAGE: &str = "\
### `demo`

| Modules | Own |
|---|---|
| `top` | Uses `low` |
| `left`, `right` | |
| `low` | |

| Another | table |
|---|---|
| `ignored` | |
";

const ROOT: &str = "mod top;\nmod left;\nmod right;\nmod low;\n";

/// The faults of a crate with the modules of [`ROOT`], whose `lib.rs` goes on with `root`.
fn faults_on(page: &str, root: &str, files: &[(&str, &str)]) -> Vec<String> {
    let mut all: Files = files.iter().map(|&(name, text)| (name.into(), text.into())).collect();
    all.insert("lib.rs".into(), format!("{ROOT}{root}"));
    crate::faults("demo", page, &all).unwrap()
}

#[track_caller]
fn assert_faults(root: &str, files: &[(&str, &str)], expected: &[&str]) {
    assert_each_has(&faults_on(PAGE, root, files), expected);
}

#[track_caller]
fn assert_each_has(found: &[String], expected: &[&str]) {
    let agree = found.iter().zip(expected).all(|(fault, part)| fault.contains(part));
    assert!(agree && found.len() == expected.len(), "{found:#?} should be {expected:#?}");
}

#[test]
fn uses_of_lower_rows_and_of_the_module_itself_pass() {
    let top = "use crate::{left, low::{self, A}}; pub(crate) fn f() { super::right::g() }";
    let low = "use super::B; pub(in crate::low) fn f(&self) { self.top(); other::top::f() }";
    assert_faults("", &[("top.rs", top), ("low/inner.rs", low)], &[]);
}

#[test]
fn a_fault_names_the_file_the_line_and_the_remedy() {
    let fault = "demo/src/low/mod.rs:3: `low` uses `top` (as `crate::top::A`), which is above it in \
                 docs/architecture.md; move what it needs into a lower module";
    assert_faults("", &[("low/mod.rs", "use crate::{\n    low::B,\n    top::A,\n};")], &[fault]);
}

#[test]
fn modules_of_one_row_may_not_use_each_other() {
    assert_faults("", &[("left.rs", "use crate::right;")], &["which is in the same row"]);
}

#[test]
fn every_way_to_write_a_path_is_seen() {
    for (file, text) in [
        ("low.rs", "fn f() { crate::top::g::<u8>() }"),
        ("low.rs", "fn f(a: Vec<crate::top::A>) {}"),
        ("low.rs", "use crate::{low::a, top::{b::c}};"),
        ("low.rs", "use {std::fs, crate::top as upper};"),
        ("low.rs", "use super::top::*;"),
        ("low.rs", "mod tests { use super::super::top; }"),
        ("low/a/b.rs", "use super::super::super::top;"),
        ("low/a/mod.rs", "use super::{super::top};"),
        ("low.rs", "macro_rules! m { () => { $crate::top::f() }; }"),
        ("low.rs", "fn f() { assert!(matches!(x, crate::top::A)); }"),
        ("low.rs", "impl crate::top::Trait for A {}"),
    ] {
        assert_faults("", &[(file, text)], &["`low` uses `top`"]);
    }
}

#[test]
fn comments_strings_and_programs_do_not_count() {
    let low = "/// [`crate::top`]\nconst A: &str = \"crate::top\"; // crate::top\nmod top { use super::top; }";
    assert_faults("", &[("low.rs", low), ("bin/tool.rs", "use crate::top;")], &[]);
}

#[test]
fn a_name_at_the_root_counts_as_the_module_behind_it() {
    let top = "pub struct Error; #[macro_export] macro_rules! shout { () => {} }";
    for (root, name) in [
        ("pub use top::{Error, Other};", "Error"),
        ("pub use crate::top::Other as Error;", "Error"),
        ("pub use low::*; pub use top::*;", "Error"),
        ("pub use top::*;", "MadeByAMacro"),
        ("const fn helper() { top::f() }", "helper"),
        ("", "shout"),
    ] {
        let low = format!("use crate::{name};");
        assert_faults(root, &[("top.rs", top), ("low.rs", &low)], &["`low` uses `top`"]);
    }
}

#[test]
fn a_name_at_the_root_that_leads_to_no_module_is_free() {
    let root = "pub use top::*; pub use other::Error; fn helper() { other::top::f() }";
    assert_faults(root, &[("low.rs", "use crate::{Error, helper};")], &[]);
}

#[test]
fn a_glob_of_the_root_uses_every_module() {
    assert_faults("", &[("left.rs", "use super::*;")], &["uses `right`", "uses `top`"]);
}

#[test]
fn an_inherent_impl_stays_in_the_module_of_its_type() {
    let low = ("low.rs", "pub struct State<T>(T);");
    for text in [
        "use crate::low::State; impl<T: Fn() -> u8> State<T> where for<'a> &'a T: Copy {}",
        "use crate::low::State as Other; #[cfg(unix)] impl Other<u8> {}",
        "use crate::low; impl low::State<u8> {}",
        "impl crate::low::State<u8> {}",
        "use super::*; impl State<u8> {}",
        "mod own { struct State; } use crate::low::State; impl State<u8> {}",
    ] {
        assert_faults("", &[low, ("top/a.rs", text)], &["top/a.rs:1: `top` adds methods to"]);
    }
    for text in [
        "use crate::low::State; impl<T> Trait<T> for State<T> {}",
        "use crate::low::State; fn f(a: impl State) -> impl State {}",
        "struct State; impl State {}",
    ] {
        assert_faults("", &[low, ("top/a.rs", text)], &[]);
    }
    assert_faults("", &[low, ("low/a.rs", "impl super::State<u8> {}")], &[]);
}

#[test]
fn the_page_and_the_root_list_the_same_modules() {
    assert_faults("pub mod new;", &[], &["demo/src/lib.rs:5: `new` is in no layer"]);
    assert_faults("#[cfg(test)] mod samples;", &[("samples.rs", "use crate::top;")], &[]);
    for (row, fault) in [
        ("| `low`, `gone` |", "architecture.md:7: `demo` has no top-level module `gone`"),
        ("| `low`, `top` |", "architecture.md:7: `top` is listed twice"),
    ] {
        assert_each_has(&faults_on(&PAGE.replace("| `low` |", row), "", &[]), &[fault]);
    }
    assert_each_has(&faults_on("### `other`", "", &[]), &["`demo` has no layers"]);
}
