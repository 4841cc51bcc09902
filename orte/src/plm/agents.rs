//! The launch agents, such as ssh or `srun`, that this process has started: their input, their
//! error output and their exits. Knows nothing of what an exit means for the job.

use std::collections::HashMap;
use std::io::{self, ErrorKind, PipeReader, PipeWriter, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::sync::Arc;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::unistd::Pid;

use super::method::Call;
use crate::odls::limits;
use crate::proto::host::{Ending, Exit};
use crate::reactor::{Group, Interest, Reactor, Watched};

/// How much of the end of an agent's standard error is kept.
const KEPT_ERROR_BYTES: usize = 16 << 10;

struct Agent {
    daemons: Vec<u32>,
    program: String,
    /// The agent's standard input. It is kept open, because a daemon that has not reached the head
    /// yet gives up when it closes.
    input: Option<Arc<PipeWriter>>,
    errors: Option<Watched<PipeReader>>,
    said: Vec<u8>,
}

pub struct Agents {
    group: Group<Pid>,
    running: HashMap<Pid, Agent>,
}

impl Agents {
    pub fn new(reactor: &Reactor) -> Self {
        Self { group: reactor.group(), running: HashMap::new() }
    }

    /// Starts these agents, and returns an [`Ending`] for each that could not be run.
    pub fn start(&mut self, calls: Vec<Call>) -> Vec<Ending> {
        let mut endings = Vec::new();
        for call in calls {
            let daemons = call.daemons.clone();
            let program = call.command.get_program().to_string_lossy().into_owned();
            if let Err(error) = self.spawn(call, &program) {
                let said = format!("cannot run {program}: {error}");
                endings.push(Ending { daemons, program, exit: Exit::Status(127), said });
            }
        }
        endings
    }

    fn spawn(&mut self, call: Call, program: &str) -> io::Result<()> {
        let Call { daemons, mut command, script } = call;
        let ((stdin, input), (errors, stderr)) = (io::pipe()?, io::pipe()?);
        fcntl(&errors, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        match script {
            Some(_) => command.stdin(stdin).stdout(Stdio::null()).stderr(stderr),
            None => command.stdin(Stdio::null()).stdout(stderr.try_clone()?).stderr(stderr),
        };
        // Slurm gives a step the limits of its `srun`.
        let (soft, hard) = limits::raise()?;
        let prepare = move || {
            setrlimit(Resource::RLIMIT_NOFILE, soft, hard)?;
            nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
            Ok(SigSet::empty().thread_set_mask()?)
        };
        // SAFETY: the closure makes three system calls, and neither allocates nor locks.
        let pid = Pid::from_raw(unsafe { command.pre_exec(prepare) }.spawn()?.id() as i32);
        tracing::info!("started {:?} {:?}", command.get_program(), command.get_args());
        let errors = Some(self.group.watch(errors, pid, Interest::Read)?);

        // A thread writes the script, which may be more than a pipe holds. If the agent does not
        // read it, the agent's exit says why.
        let input = script.is_some().then(|| Arc::new(input));
        if let Some((writer, script)) = input.clone().zip(script) {
            std::thread::Builder::new().spawn(move || (&*writer).write_all(&script))?;
        }
        let agent = Agent { daemons, program: program.into(), input, errors, said: Vec::new() };
        self.running.insert(pid, agent);
        Ok(())
    }

    /// Reads the agents' error output, and returns those that have ended. `reaped` lists the
    /// children other than ranks that have exited.
    pub fn poll(&mut self, reaped: Vec<(Pid, Exit)>) -> Vec<Ending> {
        while let Some(pid) = self.group.next_ready() {
            self.running.entry(pid).and_modify(Agent::read_errors);
        }
        let mut endings = Vec::new();
        for (pid, exit) in reaped {
            let Some(mut agent) = self.running.remove(&pid) else { continue };
            agent.read_errors();
            let said = String::from_utf8_lossy(&agent.said).into();
            endings.push(Ending { daemons: agent.daemons, program: agent.program, exit, said });
        }
        endings
    }

    /// Whether the agent of this daemon has written `line`.
    pub fn has_said(&self, daemon: u32, line: &str) -> bool {
        let mut agents = self.running.values().filter(|agent| agent.daemons == [daemon]);
        // A terminal may have changed the line's end.
        agents.any(|agent| memchr::memmem::find(&agent.said, line.trim_end().as_bytes()).is_some())
    }

    /// Stops the agents with SIGSTOP, until `dismiss` continues them.
    pub fn freeze(&self) {
        self.signal(Signal::SIGSTOP);
    }

    /// Closes the agents' input and continues them. Each then ends when its daemons have.
    pub fn dismiss(&mut self) {
        self.running.values_mut().for_each(|agent| agent.input = None);
        self.signal(Signal::SIGCONT);
    }

    pub fn is_empty(&self) -> bool {
        self.running.is_empty()
    }

    fn signal(&self, signal: Signal) {
        for &pid in self.running.keys() {
            let _ = kill(pid, signal);
        }
    }
}

impl Agent {
    fn read_errors(&mut self) {
        let Some(errors) = &mut self.errors else { return };
        let mut chunk = vec![0; 64 << 10];
        match errors.read(&mut chunk) {
            Ok(count @ 1..) => {
                self.said.extend_from_slice(&chunk[..count]);
                self.said.drain(..self.said.len().saturating_sub(KEPT_ERROR_BYTES));
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Ok(0) | Err(_) => self.errors = None,
        }
    }
}

impl Drop for Agents {
    fn drop(&mut self) {
        self.signal(Signal::SIGKILL);
        for &pid in self.running.keys() {
            let _ = nix::sys::wait::waitpid(pid, None);
        }
    }
}
