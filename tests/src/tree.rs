//! Installs the tree and compiles C programs with it, each once in a run of the tests.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex, OnceLock};
use std::{env, fs};

use anyhow::{Context, Result, anyhow, ensure};

use crate::missing;

/// A binary interface of the C library.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Abi {
    /// `mpicc` and `libmpi.so.12`.
    Mpich,
    /// `mpicc_abi` and `libmpi_abi.so.1`.
    Standard,
}

impl Abi {
    /// Every ABI that the tests run through.
    pub const ALL: [Abi; 2] = [Abi::Mpich, Abi::Standard];

    /// Its name in the names of tests.
    pub fn name(self) -> &'static str {
        match self {
            Abi::Mpich => "mpich",
            Abi::Standard => "standard",
        }
    }

    /// The name of its C compiler wrapper.
    pub fn wrapper(self) -> &'static str {
        match self {
            Abi::Mpich => "mpicc",
            Abi::Standard => "mpicc_abi",
        }
    }
}

/// The `tests` directory of the checkout.
pub fn source_dir() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn target_dir() -> Result<PathBuf> {
    let suite = env::current_exe()?;
    Ok(suite.ancestors().nth(3).context("the suite is not in target/PROFILE/deps")?.into())
}

/// Where the tests keep what they build: `test-trees/KIND` in the target directory.
pub fn scratch_dir() -> Result<PathBuf> {
    let kind = match (peer(), debug()) {
        (Some(_), _) => "peer",
        (None, _) if given_tree().is_some() => "given",
        (None, true) => "debug",
        (None, false) => "release",
    };
    let dir = target_dir()?.join("test-trees").join(kind);
    fs::create_dir_all(&dir)?;
    Ok(dir)
}

/// The prefix of another MPI to run the tests on instead, which checks the tests themselves.
pub fn peer() -> Option<PathBuf> {
    env::var_os("SKEIN_TEST_PEER").map(PathBuf::from)
}

/// A tree of ours that is installed already, such as one for another architecture.
fn given_tree() -> Option<PathBuf> {
    env::var_os("SKEIN_TEST_TREE").map(PathBuf::from)
}

fn debug() -> bool {
    env::var("SKEIN_TEST_DEBUG").is_ok_and(|value| value == "1")
}

/// Whether the tests run on our own library, built for speed.
pub fn is_optimised() -> bool {
    peer().is_none() && !debug()
}

/// The installed tree. The first call brings it up to date.
pub fn prefix() -> Result<PathBuf> {
    if let Some(tree) = peer().or_else(given_tree) {
        return Ok(tree);
    }
    once(scratch_dir()?.join("tree"), install)
}

/// The conda environment that `dist` builds with: glibc 2.28, and the GCC of RHEL 8.
pub fn toolchain() -> Result<PathBuf> {
    let prefix = target_dir()?.join("toolchains").join(env::consts::ARCH);
    match prefix.join(".complete").exists() {
        true => Ok(prefix),
        false => Err(missing("glibc 2.28: run `cargo xtask toolchain`")),
    }
}

/// A tree that runs on glibc 2.28. The first call brings it up to date.
pub fn portable_prefix() -> Result<PathBuf> {
    toolchain()?;
    if is_optimised() {
        return prefix();
    }
    once(scratch_dir()?.join("portable"), |it| build(install_command(it).arg("--portable")))
}

/// Installs a tree of a test's own.
pub fn install(prefix: &Path) -> Result<()> {
    build(&mut install_command(prefix))
}

/// The command that [`install`] runs.
pub fn install_command(prefix: &Path) -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(source_dir()).args(["xtask", "install", "--prefix"]).arg(prefix);
    cargo.args(debug().then_some("--debug"));
    // An optimised build is slow to make, so the tests share the one that `dist` packs.
    cargo.args((!debug() && toolchain().is_ok()).then_some("--portable"));
    cargo
}

/// Compiles a C file, named relative to `tests`, with our wrapper for `abi`.
pub fn compile(source: &str, abi: Abi) -> Result<PathBuf> {
    compile_with(&prefix()?.join("bin").join(abi.wrapper()), abi.name(), source, &[])
}

/// Compiles with any compiler and further flags. Each `variant` of a source is compiled once.
pub fn compile_with(
    compiler: &Path,
    variant: &str,
    source: &str,
    flags: &[&str],
) -> Result<PathBuf> {
    let program = scratch_dir()?.join(variant).join(source).with_extension("");
    once(program, |program| {
        fs::create_dir_all(program.parent().context("a program is in a directory")?)?;
        let mut cc = Command::new(compiler);
        // conda's MPICH asks for conda's compiler, and sets no run path of its own.
        cc.env("MPICH_CC", "cc");
        cc.args(peer().map(|peer| format!("-Wl,-rpath,{}/lib", peer.display())));
        cc.args(["-O1", "-g", "-Wall", "-Wextra", "-Werror", "-pthread", "-I"]);
        cc.arg(source_dir().join("include")).arg(source_dir().join(source));
        build(cc.arg("-o").arg(program).args(flags).arg("-lm"))
    })
}

/// Builds an example of the crate `ompi`, without optimisation.
pub fn rust_example(name: &str) -> Result<PathBuf> {
    let scratch = scratch_dir()?;
    let dir = scratch.join("rust");
    once(dir.join(name), |program| {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.current_dir(source_dir()).args(["build", "--example", name]);
        build(cargo.args(selection(&["-pompi"])))?;
        fs::create_dir_all(&dir)?;
        fs::copy(scratch.join("../../debug/examples").join(name), program)?;
        Ok(())
    })
}

/// The cargo arguments that select what `test-all` has just built, so that nothing is built again.
/// Outside `test-all` they are `own`.
fn selection(own: &[&str]) -> Vec<String> {
    match env::var("SKEIN_TEST_FEATURES") {
        Ok(features) => vec!["--workspace".into(), features],
        Err(_) => own.iter().map(|&word| word.into()).collect(),
    }
}

/// Builds one of opal's test programs with the feature `verbs`: `opal` itself, or one in its `tests`.
pub(crate) fn test_program(name: &str) -> Result<PathBuf> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(source_dir()).args(["test", "--no-run", "--message-format=json"]);
    let output = cargo.args(selection(&["-popal", "--features=verbs"])).output()?;
    ensure!(output.status.success(), "{cargo:?}:\n{}", String::from_utf8_lossy(&output.stderr));
    let messages = String::from_utf8_lossy(&output.stdout);
    let paths =
        messages.split(r#""executable":""#).skip(1).filter_map(|rest| rest.split('"').next());
    let mut programs = paths.filter(|path| path.contains(&format!("/deps/{name}-")));
    Ok(programs.next().with_context(|| format!("{cargo:?} built no test program"))?.into())
}

/// Makes `path` if this run has not tried yet. Threads that want the same path wait for the first.
fn once(path: PathBuf, make: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    type Attempt = Arc<OnceLock<Result<(), String>>>;
    static ATTEMPTS: Mutex<BTreeMap<PathBuf, Attempt>> = Mutex::new(BTreeMap::new());

    let attempt = ATTEMPTS.lock().expect("never poisoned").entry(path.clone()).or_default().clone();
    match attempt.get_or_init(|| make(&path).map_err(|error| format!("{error:#}"))) {
        Ok(()) => Ok(path),
        Err(message) => Err(anyhow!("{message}")),
    }
}

fn build(command: &mut Command) -> Result<()> {
    let output = command.output().with_context(|| format!("cannot start {command:?}"))?;
    let messages = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?} failed:\n{messages}");
    Ok(())
}
