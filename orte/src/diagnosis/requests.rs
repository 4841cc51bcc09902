//! The socket through which `ompi-ps` asks `mpirun`. Each connection gets one [`JobStatus`].

use std::io::{self, ErrorKind, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Duration;

use super::status::JobStatus;
use crate::proto::frame;
use crate::reactor::{Interest, Reactor, Watched};
use crate::sys::{self, tool_socket};

const SOCKET_NAME: &str = "skein-ps";
/// The answer's version. In every version, it is the first of the answer's two frames.
const VERSION: u32 = 2;
/// How long either end waits for the other.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);

/// The process ids of the `mpirun`s on this host, whoever owns them.
pub fn all() -> io::Result<Vec<u32>> {
    tool_socket::owners(SOCKET_NAME)
}

/// Asks the `mpirun` with this process id.
pub fn ask(pid: u32) -> io::Result<UnixStream> {
    tool_socket::connect(SOCKET_NAME, pid)
}

/// Waits for the answer on a stream from [`ask`].
pub fn answer(stream: &UnixStream) -> io::Result<JobStatus> {
    stream.set_read_timeout(Some(ANSWER_TIMEOUT))?;
    match frame::receive_exactly(stream, usize::MAX)? {
        VERSION => frame::receive_exactly(stream, usize::MAX),
        _ => Err(io::Error::new(
            ErrorKind::Unsupported,
            "it is of another release; use the ompi-ps beside it",
        )),
    }
}

/// `mpirun`'s end of the socket. It never blocks, and the job runs even if it cannot be opened.
#[derive(Default)]
pub struct ToolListener(Option<Watched<UnixListener>>);

impl ToolListener {
    pub fn open(reactor: &Reactor, pid: u32) -> Self {
        let listener = tool_socket::listen(SOCKET_NAME, pid);
        Self(listener.and_then(|it| reactor.watch(it, Interest::Read)).ok())
    }

    /// Accepts a tool that has just connected.
    pub fn poll(&mut self) -> Option<UnixStream> {
        match self.0.as_ref().filter(|listener| listener.take_ready())?.accept() {
            Ok((stream, _)) => return Some(stream).filter(sys::is_own_user),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            // Without a free descriptor, the listener would stay readable for ever.
            Err(_) => self.0 = None,
        }
        None
    }
}

/// Answers a tool from a thread, since a large job's status does not fit the socket's buffer.
pub fn reply(mut tool: UnixStream, job_status: &JobStatus) {
    let frames = [frame::encode(&VERSION), frame::encode(job_status)].concat();
    let _ = opal::sys::threads::spawn("skein-ps", move || {
        tool.set_write_timeout(Some(ANSWER_TIMEOUT)).and_then(|()| tool.write_all(&frames))
    });
}
