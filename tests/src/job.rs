//! Runs one command with a timeout in a directory of its own, and checks that it leaves nothing.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::unistd::Pid;
use tempfile::TempDir;

use crate::{Outcome, lab, missing, prefix, processes, tree, vm};

/// Variables of the person running the tests that would change what a job does.
const UNSET: [&str; 12] = [
    "OMPI_", "PRTE_", "PMI", "SLURM_", "PBS_", "MPICH_", "I_MPI_", "SKEIN_C", "SKEIN_FC", "LD_",
    "SHMEM_", "SMA_",
];

/// A command to be run.
#[must_use]
pub struct Job {
    words: Vec<OsString>,
    variables: Vec<(OsString, OsString)>,
    files: Vec<PathBuf>,
    timeout: Duration,
    traces_loader: bool,
    in_lab: bool,
    in_vm: bool,
}

impl Job {
    /// Any program, such as a singleton or a compiler wrapper.
    pub fn new(program: impl AsRef<OsStr>) -> Job {
        Job {
            words: vec![program.as_ref().into()],
            variables: Vec::new(),
            files: Vec::new(),
            timeout: Duration::from_secs(120),
            traces_loader: false,
            in_lab: false,
            in_vm: false,
        }
    }

    /// `mpirun -n RANKS`, to which flags and a program are still to be added.
    pub fn mpirun(ranks: usize) -> Result<Job> {
        Ok(Job::new(prefix()?.join("bin/mpirun")).arg("-n").arg(ranks.to_string()))
    }

    /// `bash -c SCRIPT`, which stops at the first failure and has the installed tree on its `PATH`.
    /// Further arguments are `$1` and so on.
    pub fn script(script: &str) -> Result<Job> {
        let inherited = env::var_os("PATH").unwrap_or_default();
        let dirs = [prefix()?.join("bin")].into_iter().chain(env::split_paths(&inherited));
        Ok(Job::new("bash").args(["-ec", script, "script"]).env("PATH", env::join_paths(dirs)?))
    }

    /// Adds an argument.
    pub fn arg(self, word: impl AsRef<OsStr>) -> Job {
        self.args([word])
    }

    /// Adds arguments.
    pub fn args(mut self, words: impl IntoIterator<Item: AsRef<OsStr>>) -> Job {
        self.words.extend(words.into_iter().map(|word| word.as_ref().into()));
        self
    }

    /// Puts a command such as `taskset -c 0` in front.
    pub fn under(mut self, words: impl IntoIterator<Item: AsRef<OsStr>>) -> Job {
        self.words.splice(..0, words.into_iter().map(|word| word.as_ref().into()));
        self
    }

    /// Sets an environment variable.
    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Job {
        self.variables.push((name.into(), value.as_ref().into()));
        self
    }

    /// Copies a file into the job's working directory.
    pub fn file(mut self, path: impl Into<PathBuf>) -> Job {
        self.files.push(path.into());
        self
    }

    /// Sets the time limit, which is two minutes by default.
    pub fn timeout(mut self, seconds: u64) -> Job {
        self.timeout = Duration::from_secs(seconds);
        self
    }

    /// Records the libraries that each process loads, for [`Outcome::loaded_skein`].
    pub fn trace_loader(mut self) -> Job {
        self.traces_loader = true;
        self
    }

    /// Gives the job a network with only loopback, and an empty `/dev/shm` of 64 MB.
    pub fn isolated(self) -> Result<Job> {
        const SET_UP: &str =
            r#"ip link set lo up && mount -t tmpfs -o size=64m tmpfs /dev/shm && exec "$@""#;
        let mut words = vec!["unshare", "--net", "--mount"];
        if !nix::unistd::geteuid().is_root() {
            words.push("--map-root-user");
        }
        words.extend(["sh", "-c", SET_UP, "sh"]);
        if !Job::new("true").under(&words).run().is_ok_and(|probe| probe.status.success()) {
            return Err(missing("root, or user namespaces, to make a private network"));
        }
        Ok(self.under(words))
    }

    /// Runs the job on `node0` of three private hosts that reach each other by ssh.
    ///
    /// [`Running::pid`] is then the lab's, so a test that sends signals does that in a script.
    pub fn on_cluster(self) -> Result<Job> {
        Ok(Job { in_lab: true, ..self.under([lab::cluster()?]) })
    }

    /// Runs the job on `node0` of three private hosts that are a Slurm cluster with two CPUs each.
    pub fn on_slurm_cluster(self) -> Result<Job> {
        lab::require_slurm()?;
        Ok(self.on_cluster()?.env("SLURM", "1"))
    }

    /// Runs the job in a virtual machine with the Soft-RoCE devices `rxe0` and `rxe1`.
    ///
    /// It gets the job's variables, and can write only to its working directory and `TMPDIR`.
    pub fn in_verbs_vm(self) -> Result<Job> {
        let job = self.under(vm::words()?).env("XDG_CACHE_HOME", vm::cache_home()?);
        Ok(Job { in_vm: true, ..job })
    }

    /// Runs the job in the virtual machine, with the mounts that `tests/labs/nfs` lists.
    pub fn in_nfs_lab(self) -> Result<Job> {
        // Emulation needs both CPUs, and is several times slower beside another test's ranks.
        const SECONDS: u64 = 1200;
        let job = self.under(vm::nfs_words()?).env("XDG_CACHE_HOME", vm::cache_home()?);
        Ok(job.env("VERBS_VM_TIMEOUT", SECONDS.to_string()).timeout(SECONDS + 120))
    }

    /// Runs to the end. Fails on a timeout or leftovers, but not on the exit status.
    pub fn run(self) -> Result<Outcome> {
        self.spawn()?.wait()
    }

    /// Starts the job, for a test that acts on it while it runs.
    pub fn spawn(self) -> Result<Running> {
        let temporary = TempDir::with_prefix("skein-test-")?;
        let dir = temporary.path().canonicalize()?;
        for name in ["work", "tmp", "loader"] {
            fs::create_dir(dir.join(name))?;
        }
        for file in &self.files {
            let copy = dir.join("work").join(file.file_name().context("a file has a name")?);
            fs::copy(file, copy).with_context(|| format!("cannot copy {}", file.display()))?;
        }

        let mut command = Command::new(&self.words[0]);
        command.args(&self.words[1..]).current_dir(dir.join("work"));
        for (name, _) in env::vars_os() {
            if UNSET.iter().any(|start| name.to_string_lossy().starts_with(start)) {
                command.env_remove(name);
            }
        }
        let mut timeout = self.timeout;
        if self.in_vm {
            let names = Vec::from_iter(self.variables.iter().map(|(name, _)| name.as_os_str()));
            command.env("VERBS_VM_ENV", names.join(OsStr::new(" ")));
            // The VM keeps the time itself, since only its script can end the emulator.
            command.env("VERBS_VM_TIMEOUT", timeout.as_secs().to_string());
            timeout += Duration::from_secs(120);
        }
        command.env("TMPDIR", dir.join("tmp")).env("HOME", dir.join("work")).envs(self.variables);
        if self.traces_loader {
            command.env("LD_DEBUG", "libs").env("LD_DEBUG_OUTPUT", dir.join("loader/trace"));
        }
        command.stdin(Stdio::null());
        command.stdout(File::create(dir.join("stdout"))?).stderr(File::create(dir.join("stderr"))?);

        let line = self.words.join(OsStr::new(" ")).to_string_lossy().replace(vm::INSIDE, "...");
        let child = command.spawn().with_context(|| format!("cannot start `{line}`"))?;
        Ok(Running {
            line,
            child,
            dir,
            timeout,
            in_lab: self.in_lab,
            in_vm: self.in_vm,
            _temporary: temporary,
        })
    }
}

/// A job that has started. Dropping it kills all its processes.
pub struct Running {
    line: String,
    child: Child,
    dir: PathBuf,
    timeout: Duration,
    in_lab: bool,
    in_vm: bool,
    _temporary: TempDir,
}

impl Running {
    /// The process that we started.
    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id() as i32)
    }

    /// The job's live processes, at any depth.
    pub fn processes(&self) -> Vec<Pid> {
        processes::working_in(&self.dir.join("work"))
    }

    /// Waits until the standard output holds `text` at least `times` times.
    pub fn await_output(&mut self, text: &str, times: usize) -> Result<()> {
        let seen = || read(&self.dir.join("stdout")).matches(text).count() >= times;
        processes::wait_until(self.timeout, || {
            seen() || !matches!(self.child.try_wait(), Ok(None))
        });
        let errors = read(&self.dir.join("stderr"));
        ensure!(seen(), "`{}` did not print {text:?} {times} times\n{errors}", self.line);
        Ok(())
    }

    /// Waits for the end, then checks that no process outlives it by 2 s and that TMPDIR is empty.
    pub fn wait(mut self) -> Result<Outcome> {
        let in_time =
            processes::wait_until(self.timeout, || !matches!(self.child.try_wait(), Ok(None)));
        if !in_time {
            self.child.kill()?;
        }
        let status = self.child.wait()?;
        let all_gone =
            processes::wait_until(Duration::from_secs(2), || self.processes().is_empty());
        let traces = fs::read_dir(self.dir.join("loader"))?.flatten();
        let outcome = Outcome {
            command: self.line.clone(),
            status,
            stdout: read(&self.dir.join("stdout")),
            stderr: read(&self.dir.join("stderr")),
            loader_traces: traces.map(|entry| read(&entry.path())).collect(),
        };
        ensure!(in_time, "no end after {:?}: {outcome}", self.timeout);
        ensure!(
            !(self.in_lab && lab::reported_fault(&outcome.stderr)),
            "the lab objects: {outcome}"
        );
        ensure!(!(self.in_vm && vm::reported_fault(&outcome.stderr)), "the VM objects: {outcome}");
        ensure!(all_gone, "processes {:?} were left: {outcome}", self.processes());
        let files: Vec<_> = fs::read_dir(self.dir.join("tmp"))?.flatten().collect();
        ensure!(files.is_empty(), "files {files:?} were left: {outcome}");
        Ok(outcome)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // `kill` and `wait` do nothing to a child that has been waited for.
        let _ = self.child.kill();
        let _ = self.child.wait();
        processes::kill_all_in(&self.dir.join("work"));
    }
}

/// Runs opal's own tests inside the VM, one at a time and `#[ignore]`d ones too.
///
/// `program` is `opal` for its unit tests, or the name of one in `opal/tests`. It is built
/// with the feature `verbs`. At least one test must match `filters`.
pub fn crate_tests_in_verbs_vm(program: &str, filters: &[&str]) -> Result<()> {
    vm::words()?;
    let job =
        Job::new(tree::test_program(program)?).args(["--include-ignored", "--test-threads=1"]);
    let outcome = job.args(filters).timeout(300).in_verbs_vm()?.run()?;
    outcome.exited(0)?;
    outcome.check(!outcome.stdout.contains("ok. 0 passed"), "a test that matches")
}

fn read(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}
