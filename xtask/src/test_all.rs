//! `cargo xtask test-all`: every check that a change must pass, and one count of the results.
//! `cargo xtask check` runs a quick part of the same.

use std::env;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::verbs::Support;
use crate::{shell, system, toolchain};

/// The features that turn on verbs in every crate, and the simulated device.
const VERBS: &str = "--features=opal/verbs-sim,ompi-capi/verbs,oshmem/verbs";

/// The part of the suite that `check` runs: the tests whose names contain one of these. It has each
/// family of calls on an odd number of ranks, and a sample of every other topic that needs no
/// virtual machine.
const QUICK_TESTS: &str = "::mpich::n3 c::p2p_order:: c::win_sync:: abi::every_declared endings:: \
    floods::a_late_rank_is floods::the_budget fortran::programs:: manual:: prebuilt:: \
    processes::spawned_jobs recovery::one_line shmem::atomics shmem::collectives::n4 shmem::rma \
    startup:: whole::everything_comes_back";

/// The build of opal's unit tests in which loom stands in for the atomics.
const LOOM: &str = "--locked --package opal --lib --profile test --features loom";

/// How much to run.
#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    /// The lints, the unit tests and [`QUICK_TESTS`], on an unoptimised build.
    Quick,
    /// Everything.
    Whole,
}

/// The results of all the test programs together.
#[derive(Debug, Default, PartialEq)]
struct Tally {
    passed: usize,
    failed: usize,
    skipped: usize,
}

impl Tally {
    /// Adds the figures of a test program's closing line. Other lines add nothing.
    fn read(&mut self, line: &str) {
        let Some(figures) = line.strip_prefix("test result: ") else { return };
        for figure in figures.split(';') {
            let mut words = figure.split_whitespace().rev();
            let (label, count) = (words.next(), words.next().and_then(|n| n.parse::<usize>().ok()));
            match (label, count) {
                (Some("passed"), Some(count)) => self.passed += count,
                (Some("failed"), Some(count)) => self.failed += count,
                (Some("ignored"), Some(count)) => self.skipped += count,
                _ => {}
            }
        }
    }
}

/// Runs every step even after one fails, so that one run shows all that is wrong.
pub fn run(scope: Scope) -> Result<()> {
    use system::{C, CXX, FORTRAN, IP, PKG_CONFIG, READELF, UNSHARE};
    system::require(&[C, CXX, FORTRAN, PKG_CONFIG, UNSHARE, IP, READELF])?;
    system::require_component("fmt", "rustfmt")?;
    system::require_component("clippy", "clippy")?;

    let verbs = Support::find()?;
    let features = verbs.is_on().then_some(VERBS);
    let mut tally = Tally::default();
    let ci = env::var("CI").is_ok_and(|value| value == "true");
    if !verbs.is_on() {
        ensure!(!ci, "with CI=true, verbs must be tested\n{}", verbs.report());
        eprintln!("==> skipping the tests of verbs\n{}", verbs.report());
        tally.skipped += 1;
    }
    let mut checks = checks(scope, features);
    if system::on_path("ruff") {
        checks.extend([("ruff", ruff(&["check"])), ("ruff format", ruff(&["format", "--check"]))]);
    } else {
        const REMEDY: &str = "ruff is not on PATH\nInstall with: pip install ruff";
        ensure!(!ci, "with CI=true, the Python files must be checked, but {REMEDY}");
        eprintln!("==> skipping the checks of Python files: {REMEDY}");
        tally.skipped += 1;
    }
    let mut tree = start_test_tree(scope)?;
    let mut failures = Vec::new();
    for (name, mut command) in checks {
        eprintln!("==> {name}");
        if shell::run(&mut command).is_err() {
            failures.push(name);
            tally.failed += 1;
        }
    }

    for (name, mut command) in tests(scope, features) {
        eprintln!("==> {name}");
        let failed_before = tally.failed;
        if !run_tests(&mut command, &mut tally)? {
            failures.push(name);
            // A test program that does not compile, or crashes, prints no figures.
            tally.failed = tally.failed.max(failed_before + 1);
        }
    }

    tree.wait()?;

    if !failures.is_empty() {
        eprintln!("Failed: {}", failures.join(", "));
    }
    println!("{} passed, {} failed, {} skipped", tally.passed, tally.failed, tally.skipped);
    if !failures.is_empty() {
        // Returning an error would print it after the count, which must be the last line.
        std::process::exit(1);
    }
    Ok(())
}

/// Starts to build the tree that the tests run on. Optimising the library takes one core for
/// minutes, so it runs beside the checks. Its output is dropped, because the tests install the tree
/// again and report any failure then.
fn start_test_tree(scope: Scope) -> Result<Child> {
    let mut xtask = Command::new(env::current_exe()?);
    xtask.args(["install", "--prefix"]).arg(shell::target_dir().join("test-trees/ahead"));
    let debug = scope == Scope::Quick || env::var("SKEIN_TEST_DEBUG").is_ok_and(|it| it == "1");
    xtask.args(debug.then_some("--debug"));
    // The optimised tree is the one that `dist` packs, so that one build serves both.
    if scope == Scope::Whole && toolchain::can_fetch() {
        toolchain::run(&[])?;
        xtask.args((!debug).then_some("--portable"));
    }
    xtask.stdout(Stdio::null()).stderr(Stdio::null()).spawn().context("cannot start the build")
}

fn cargo(line: &str) -> Command {
    shell::cargo(line.split(' '))
}

fn checks(scope: Scope, features: Option<&str>) -> Vec<(&'static str, Command)> {
    let mut rustdoc = cargo("doc --locked --workspace --no-deps");
    rustdoc.args(features).env("RUSTDOCFLAGS", "-D warnings");
    let clippy = |features: Option<&str>| {
        let mut clippy = cargo("clippy --locked --workspace --all-targets");
        clippy.args(features).args(["--", "-D", "warnings"]);
        clippy
    };
    let mut checks = vec![
        ("rustfmt", cargo("fmt --all --check")),
        ("clippy", clippy(features)),
        ("generated sources", cargo("xtask codegen --check")),
    ];
    if scope == Scope::Whole {
        checks.push(("rustdoc", rustdoc));
        checks.push(("clippy of the loom models", cargo(&format!("clippy {LOOM} -- -D warnings"))));
        // The build without verbs is only linted, which is quick because it generates no code.
        checks.extend(features.map(|_| ("clippy without verbs", clippy(None))));
    }
    checks
}

fn ruff(words: &[&str]) -> Command {
    let mut ruff = Command::new("ruff");
    ruff.args(words).current_dir(shell::root());
    ruff
}

fn tests(scope: Scope, features: Option<&str>) -> Vec<(&'static str, Command)> {
    let mut tests = cargo("test --locked --workspace --no-fail-fast");
    tests.args(features).envs(features.map(|features| ("SKEIN_TEST_FEATURES", features)));
    if scope == Scope::Quick {
        tests.args(["--lib", "--test", "suite"]);
        tests.env("SKEIN_TEST_DEBUG", "1").env("SKEIN_TEST_ONLY", QUICK_TESTS);
        return vec![("tests", tests)];
    }
    vec![("loom models", cargo(&format!("test {LOOM} loom_models"))), ("tests", tests)]
}

/// Runs a `cargo test`, adds its results to `tally`, and says whether it succeeded.
fn run_tests(cargo: &mut Command, tally: &mut Tally) -> Result<bool> {
    let mut child = cargo.stdout(Stdio::piped()).spawn().context("cannot start cargo")?;
    let output = BufReader::new(child.stdout.take().expect("the output is piped"));
    for line in output.split(b'\n') {
        let line = line?;
        let line = String::from_utf8_lossy(&line);
        println!("{line}");
        tally.read(&line);
    }
    Ok(child.wait()?.success())
}

#[cfg(test)]
mod tests {
    use super::Tally;

    #[test]
    fn closing_lines_add_up_and_other_lines_do_not() {
        let mut tally = Tally::default();
        tally.read("test result: ok. 12 passed; 0 failed; 1 ignored; 0 measured; 7 filtered out");
        tally.read("  240 tests completed; 240 passed; 0 failed");
        tally.read("test result: FAILED. 3 passed; 2 failed; 0 ignored; finished in 0.01s");
        assert_eq!(tally, Tally { passed: 15, failed: 2, skipped: 1 });
    }
}
