//! Runs shell scripts as a user would, with `mpirun` installed in a scratch directory.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// What a script did.
#[derive(Debug)]
pub struct Outcome {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

/// Shell functions for the scripts.
const PRELUDE: &str = r#"
    # Waits until a condition holds, for at most ten seconds.
    await() { for _ in $(seq 500); do eval "$1" && return; sleep .02; done; echo "never: $1"; exit 99; }
    running() { grep -qs '^State:.[^Z]' /proc/$1/status; }
"#;

/// Runs `script` with bash in an empty directory that is also `HOME`. `mpirun` and `mpiexec` are on
/// the path, in `$PREFIX/bin`, and `$SELF` is the test program.
pub fn run(script: &str) -> Outcome {
    let scratch = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let make = |name: &str| -> PathBuf {
        std::fs::create_dir_all(scratch.path().join(name)).unwrap();
        scratch.path().join(name)
    };
    let (bin, home) = (make("prefix/bin"), make("home"));
    for program in [env!("CARGO_BIN_EXE_mpirun"), env!("CARGO_BIN_EXE_mpiexec")].map(Path::new) {
        std::fs::hard_link(program, bin.join(program.file_name().unwrap())).unwrap();
    }
    for name in ["ompi-restart", "opal-restart"] {
        std::os::unix::fs::symlink("mpirun", bin.join(name)).unwrap();
    }
    let output = Command::new("timeout")
        .args(["--kill-after=5", "120", "bash", "-c", &[PRELUDE, script].concat()])
        .env_clear()
        .env("PATH", format!("{}:{}", bin.display(), std::env::var("PATH").unwrap()))
        .env("PREFIX", make("prefix"))
        .env("SELF", std::env::current_exe().unwrap())
        .env("HOME", &home)
        .current_dir(&home)
        .process_group(0)
        .stdin(Stdio::null())
        .output()
        .unwrap();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let status = output.status.code().unwrap_or(-1);
    Outcome { status, stdout: text(&output.stdout), stderr: text(&output.stderr) }
}

/// Asserts that `script` succeeds, says nothing on standard error, and prints `expected`.
#[track_caller]
pub fn prints(script: &str, expected: &str) {
    let Outcome { status, stdout, stderr } = run(script);
    assert_eq!((status, stdout.trim_end(), stderr.as_str()), (0, expected, ""), "{script}");
}

/// Asserts that `script` ends with `status` and one line on standard error that has all `parts`.
#[track_caller]
pub fn says(script: &str, status: i32, parts: &[&str]) -> Outcome {
    let outcome = run(script);
    let is_right = outcome.status == status
        && outcome.stderr.lines().count() == 1
        && parts.iter().all(|part| outcome.stderr.contains(part));
    assert!(is_right, "{script}\nwanted {status} and {parts:?}, got {outcome:?}");
    outcome
}
