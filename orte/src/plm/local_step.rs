//! A Slurm step on `mpirun`'s own host. Slurm signals steps and not the batch script, and gives GPU
//! variables to steps and not to `salloc`'s command. This host's ranks are in no step, so a shell
//! in this extra step reports both the signals and the variables.

use std::io::{self, ErrorKind, PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::time::Duration;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags};
use nix::sys::signal::{SigSet, Signal};

use super::{LAUNCHER_EXIT_TIMEOUT, Plan, method, slurm};
use crate::ras::Scheduler;
use crate::reactor::{Interest, Reactor, Watched, sleep_on};
use crate::sys::host_variables::{self, Variables};

/// How long the launch waits for the step.
const START_TIMEOUT: Duration = Duration::from_secs(5);
/// The prefix of the shell's own lines. The first such line has nothing else, and ends the
/// environment. Each later one has the number of a signal.
const MARK: &str = "skein-local-step ";

#[derive(Debug, PartialEq)]
pub enum StepEvent {
    /// The step's environment, if `mpirun`'s own does not describe the host.
    Environment(Variables),
    Signal(Signal),
}

pub struct LocalStep {
    /// The shell's standard input. Closing it ends the step.
    input: Option<PipeWriter>,
    output: Option<Watched<PipeReader>>,
    received: Vec<u8>,
    /// The lines of the step's environment, until they are complete.
    environment: Option<Vec<u8>>,
    is_awaited: bool,
}

impl LocalStep {
    /// Starts the step if the job needs it, to report these signals. A job runs without it too, as
    /// in a container that has no `srun`.
    pub fn start(
        reactor: &Reactor,
        plan: &Plan,
        has_daemons: bool,
        signals: &SigSet,
    ) -> Option<Self> {
        let is_set = |name| std::env::var_os(name).is_some();
        let is_batch = is_set("SLURMD_NODENAME");
        // Only `sbatch` and `salloc` name the partition. Slurm itself signals a process in a step.
        let is_outside_steps = is_set("SLURM_JOB_PARTITION") && !is_set("SLURM_STEP_ID");
        let has_step = has_daemons && method::uses_srun(plan.settings, plan.allocation.scheduler);
        let is_slurms = plan.allocation.scheduler == Some(Scheduler::Slurm);
        if !is_slurms || !is_outside_steps || is_batch && has_step {
            return None;
        }
        let node = plan.allocation.nodes.iter().find(|node| node.here)?;
        let extra = method::slurm_arguments(plan.settings).ok()?;
        let gres = if is_batch { Some(vec!["--gres=none".into()]) } else { slurm::all_gpus() };
        let mut srun = slurm::srun(&[&node.address], &[gres.unwrap_or_default(), extra].concat());
        let start = || {
            let ((stdin, mut input), (output, stdout)) = (io::pipe()?, io::pipe()?);
            fcntl(&output, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
            let output = reactor.watch(output, Interest::Read)?;
            input.write_all(script(signals, !is_batch).as_bytes())?;
            srun.arg("/bin/sh").stdin(stdin).stdout(stdout).stderr(Stdio::null());
            let prepare = || {
                // On this signal, `srun` ends its step.
                nix::sys::prctl::set_pdeathsig(Signal::SIGTERM)?;
                Ok(SigSet::empty().thread_set_mask()?)
            };
            // SAFETY: the closure makes two system calls, and neither allocates nor locks.
            unsafe { srun.pre_exec(prepare) }.spawn()?;
            let (input, output, environment) = (Some(input), Some(output), Some(Vec::new()));
            Ok(Self { input, output, received: Vec::new(), environment, is_awaited: true })
        };
        let started: io::Result<_> = { start }();
        started.inspect_err(|error| tracing::info!("no step on this host: {error}")).ok()
    }

    /// Until when the launch waits for the step, if it still does.
    pub fn deadline(&self) -> Option<Duration> {
        self.is_awaited.then_some(START_TIMEOUT)
    }

    pub fn poll(&mut self, now: Duration) -> Vec<StepEvent> {
        if let Some(output) = &mut self.output {
            match output.read_to_end(&mut self.received) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                _ => self.output = None,
            }
        }
        let mut events = Vec::new();
        let whole = self.received.iter().rposition(|&byte| byte == b'\n').map_or(0, |at| at + 1);
        for line in Vec::from_iter(self.received.drain(..whole)).split_inclusive(|&b| b == b'\n') {
            match line.strip_prefix(MARK.as_bytes()) {
                Some(b"\n") => {
                    let lines = self.environment.take().filter(|lines| !lines.is_empty());
                    events.extend(
                        lines.map(|it| StepEvent::Environment(host_variables::parse(&it, b'\n'))),
                    );
                }
                Some(number) => {
                    let number = String::from_utf8_lossy(number);
                    events.extend(crate::sys::parse_signal(number.trim()).map(StepEvent::Signal));
                }
                None => self.environment.iter_mut().for_each(|lines| lines.extend(line)),
            }
        }
        self.is_awaited &=
            self.output.is_some() && self.environment.is_some() && now < START_TIMEOUT;
        events
    }
}

impl Drop for LocalStep {
    /// Waits for `srun`, since Slurm counts a step as cancelled if the script ends before it.
    fn drop(&mut self) {
        self.input = None;
        if let (Some(output), None) = (&self.output, &self.environment) {
            let _ = sleep_on(
                &mut [PollFd::new(output.as_fd(), PollFlags::empty())],
                Some(LAUNCHER_EXIT_TIMEOUT),
            );
        }
    }
}

/// The script of the step's shell. Its `cat` waits for the end of the input, and ignores the
/// signals, since they reach the whole step.
fn script(signals: &SigSet, shows_environment: bool) -> String {
    let numbers =
        Vec::from_iter(signals.iter().map(|signal| (signal as i32).to_string())).join(" ");
    let show = if shows_environment { "command -p env" } else { ":" };
    format!(
        "{{ {show}; trap '' {numbers}; exec 3<&0; command -p cat <&3 >/dev/null &\n\
         for n in {numbers}; do trap \"echo '{MARK}'$n\" $n; done; echo '{MARK}'\n\
         while kill -0 $! 2>/dev/null; do wait $!; done; exit 0; }}\n"
    )
}
