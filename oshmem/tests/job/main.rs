//! Whole jobs. This program is the test, and also its `mpirun` and its PEs.

mod api;
mod children;
#[path = "../../examples/histogram.rs"]
mod histogram;
mod scoll;

use std::process::{Command, ExitCode, Output};
use std::time::Duration;
use std::{env, fs, thread};

use libtest_mimic::{Arguments, Trial};

const ROLE: &str = "OSHMEM_TEST_ROLE";
const PASSED: &str = "[this PE passed]";

type Outcome = Result<(), Box<dyn std::error::Error>>;

/// A name, and what each PE does.
type Case = (&'static str, fn());

/// Makes cases of functions, each of which `$start` runs.
macro_rules! cases {
    ($start:expr; $($name:ident),+ $(,)?) => {
        &[$((stringify!($name), || $start($name).unwrap())),+]
    };
}
use cases;

const OTHERS: &[Case] = &[
    ("histogram", || histogram::main().unwrap()),
    ("barrier_and_drop_wait_for_all", barrier_and_drop_wait_for_all),
];

/// Jobs in which PE 1 gives up while the others wait for it, with their status and message.
const FAILURES: &[(Case, i32, &str)] = &[
    (("an_error_ends_the_job", || give_up(|| Err("no input".into()))), 1, "no input"),
    (("a_panic_ends_the_job", || give_up(|| panic!("no input"))), 101, "panicked"),
];

fn main() -> ExitCode {
    let cases = [api::CASES, children::CASES, scoll::CASES, OTHERS].concat();
    match env::var(ROLE).as_deref() {
        // SAFETY: no thread has been started.
        Ok("launcher") => unsafe { orte::tools::mpirun::main() },
        Ok(name) => {
            let mut all = cases.into_iter().chain(FAILURES.iter().map(|failure| failure.0));
            all.find(|case| case.0 == name).unwrap().1();
            println!("{PASSED}");
            ExitCode::SUCCESS
        }
        Err(_) => {
            let trials = cases.into_iter().flat_map(passing).chain(FAILURES.iter().map(failing));
            libtest_mimic::run(&Arguments::from_args(), trials.collect()).exit_code()
        }
    }
}

fn passing((name, _): Case) -> [Trial; 3] {
    [(1, "sm"), (5, "sm"), (3, "tcp")].map(|(size, btl)| {
        Trial::test(format!("{name}::{size}_over_{btl}"), move || {
            let job = job(name, size, btl);
            assert!(job.status.success(), "{}", String::from_utf8_lossy(&job.stderr));
            assert_eq!(String::from_utf8_lossy(&job.stdout).matches(PASSED).count(), size);
            Ok(())
        })
    })
}

fn failing(&((name, _), status, message): &(Case, i32, &'static str)) -> Trial {
    Trial::test(name, move || {
        let job = job(name, 3, "sm");
        let errors = String::from_utf8_lossy(&job.stderr);
        assert!(job.status.code() == Some(status) && errors.contains(message), "{errors}");
        Ok(())
    })
}

fn job(case: &str, size: usize, btl: &str) -> Output {
    let (program, directory) = (env::current_exe().unwrap(), tempfile::tempdir().unwrap());
    Command::new(&program)
        .args(["-n", &size.to_string(), "--oversubscribe", "--bind-to", "none", "--timeout", "60"])
        .args(["--mca", "btl", &format!("{btl},self"), "--mca", "btl_tcp_if_include", "lo"])
        .args(["-x", &format!("{ROLE}={case}"), "-x", "SHMEM_SYMMETRIC_SIZE=8M"])
        .args([&program, std::path::Path::new(btl)])
        .env(ROLE, "launcher")
        .current_dir(&directory)
        .output()
        .unwrap()
}

fn shares_memory() -> bool {
    env::args().nth(1).unwrap() == "sm"
}

fn give_up(how: fn() -> Outcome) {
    let job = oshmem::run(|shmem| {
        let (flag, _team) = (shmem.array::<u32>(1)?, shmem.world().split_2d(2)?);
        if shmem.my_pe() == 1 {
            how()?;
        }
        Ok(flag.wait_until(0, oshmem::Comparison::Eq, 1)?)
    });
    job.unwrap();
}

/// Each PE creates a file, later than the PE before it, and must find all the files afterwards.
fn barrier_and_drop_wait_for_all() {
    let shmem = oshmem::init().unwrap();
    assert!(oshmem::init().is_err());
    let (me, size) = (shmem.my_pe(), shmem.n_pes());
    let mark = |step: &str| {
        thread::sleep(Duration::from_millis(20) * me);
        fs::write(format!("{step}{me}"), "").unwrap();
    };
    let all_marked = |step: &str| (0..size).all(|pe| fs::exists(format!("{step}{pe}")).unwrap());

    mark("barrier");
    shmem.barrier_all().unwrap();
    assert!(all_marked("barrier"));
    mark("drop");
    thread::spawn(|| drop(shmem)).join().unwrap();
    assert!(all_marked("drop"));
}
