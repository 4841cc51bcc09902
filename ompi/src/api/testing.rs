//! Tests on several ranks under plain `cargo test`.
//!
//! The test program runs in three roles. The harness's copy starts a second copy as the launcher,
//! which must take over before `main` because `mpirun` needs a process with no other thread. The
//! launcher starts the ranks, each a copy that runs just the one test.

use std::env;
use std::process::{Command, ExitCode, Stdio};

use super::Comm;

const ROLE: &str = "SKEIN_TEST_ROLE";
const TIMEOUT: &str = "MPIEXEC_TIMEOUT";
const DEFAULT_SECONDS: &str = "120";

/// What a rank prints at its end, since a harness that finds no such test succeeds too.
const PASSED: &str = "[this rank passed]";

/// Defines tests that each run as a job, once for each number of ranks.
///
/// A body gets the communicator of all ranks, and may use `?`. A panic or an error on any rank fails
/// the test, and so does a job that takes longer than `MPIEXEC_TIMEOUT` seconds, 120 by default.
///
/// ```
/// ompi::tests! {
///     #[ranks(1, 4)]
///     fn every_rank_counts(world) {
///         let mut total = 0;
///         world.allreduce(&1, &mut total, ompi::Op::Sum)?;
///         assert_eq!(total, world.size());
///     }
/// }
/// ```
#[macro_export]
macro_rules! tests {
    ($(#[ranks($($ranks:expr),+)] $(#[$attribute:meta])* fn $name:ident($world:pat_param) $body:block)+) => {$(
        #[test]
        $(#[$attribute])*
        fn $name() {
            #[used]
            #[unsafe(link_section = ".init_array")]
            static BEFORE_MAIN: unsafe extern "C" fn() = $crate::__private::become_launcher;
            let path = concat!(module_path!(), "::", stringify!($name));
            $crate::__private::test_on(path, &[$($ranks),+], |$world| {
                $body;
                Ok(())
            });
        }
    )+};
}

/// Runs `mpirun` and exits, if this process was started for that.
///
/// # Safety
/// The process must have no other thread.
pub unsafe extern "C" fn become_launcher() {
    if env::var_os(ROLE).is_some_and(|role| role == "launcher") {
        // SAFETY: the caller's promise.
        std::process::exit(i32::from(unsafe { orte::tools::mpirun::main() } != ExitCode::SUCCESS));
    }
}

/// Runs the test at `path` as a job of each size, or `body` if this process is one of its ranks.
pub fn test_on(
    path: &str,
    sizes: &[u32],
    body: fn(&Comm) -> Result<(), Box<dyn std::error::Error>>,
) {
    if env::var_os(ROLE).is_some() {
        super::run(body).unwrap_or_else(|error| panic!("{error}"));
        println!("{PASSED}");
        // Only the first harness may judge the test, because the test may expect a panic.
        std::process::exit(0);
    }
    let program = env::current_exe().expect("the test program has a path");
    let name = path.split_once("::").map_or(path, |(_crate, name)| name);
    let timeout = env::var(TIMEOUT).unwrap_or_else(|_| DEFAULT_SECONDS.into());
    for &size in sizes {
        let job = Command::new(&program)
            .args(["-n", &size.to_string(), "--oversubscribe", "--bind-to", "none", "--tag-output"])
            .args(["--timeout", &timeout, "-x", &format!("{ROLE}=rank")])
            .arg(&program)
            .args(["--exact", name, "--include-ignored", "--nocapture", "--quiet"])
            .env(ROLE, "launcher")
            .stdin(Stdio::null())
            .output()
            .expect("the test program can be started again");
        let [out, err] = [&job.stdout, &job.stderr].map(|text| String::from_utf8_lossy(text));
        print!("{out}");
        let passed = job.status.success() && out.matches(PASSED).count() == size as usize;
        assert!(passed, "{name} failed on {size} ranks:\n{err}");
        eprint!("{err}");
    }
}
