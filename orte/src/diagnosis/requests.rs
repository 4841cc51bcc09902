//! How `ompi-ps` reaches `mpirun`. To connect is to ask, and the answer is one [`Picture`].

use std::io::{self, ErrorKind, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Duration;

use super::status::Picture;
use crate::proto::frame;
use crate::reactor::{Interest, Reactor, Watched};
use crate::sys::{self, tool_socket};

const DOOR: &str = "skein-ps";
/// In every version it is the first of the answer's two frames.
const VERSION: u32 = 2;
/// How long either end waits for the other.
const PATIENCE: Duration = Duration::from_secs(5);

/// The process ids of the `mpirun`s on this host, whoever owns them.
pub fn all() -> io::Result<Vec<u32>> {
    tool_socket::owners(DOOR)
}

/// Asks the `mpirun` with this process id.
pub fn ask(pid: u32) -> io::Result<UnixStream> {
    tool_socket::connect(DOOR, pid)
}

/// Waits for its answer.
pub fn answer(stream: &UnixStream) -> io::Result<Picture> {
    stream.set_read_timeout(Some(PATIENCE))?;
    match frame::receive_exactly(stream, usize::MAX)? {
        VERSION => frame::receive_exactly(stream, usize::MAX),
        _ => Err(io::Error::new(
            ErrorKind::Unsupported,
            "it is of another release; use the ompi-ps beside it",
        )),
    }
}

/// `mpirun`'s end. It never waits. A job without one runs all the same.
pub struct Desk(Option<Watched<UnixListener>>);

impl Desk {
    pub fn open(reactor: &Reactor, pid: u32) -> Self {
        Self(tool_socket::listen(DOOR, pid).and_then(|it| reactor.watch(it, Interest::Read)).ok())
    }

    /// A tool that has just asked.
    pub fn poll(&mut self) -> Option<UnixStream> {
        match self.0.as_ref().filter(|listener| listener.take_ready())?.accept() {
            Ok((stream, _)) => return Some(stream).filter(sys::is_own_user),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            // Out of descriptors, it would be readable for ever.
            Err(_) => self.0 = None,
        }
        None
    }
}

/// Answers a tool from a thread, since a large job's picture does not fit a socket.
pub fn tell(mut tool: UnixStream, picture: &Picture) {
    let frames = [frame::encode(&VERSION), frame::encode(picture)].concat();
    let _ = opal::sys::threads::spawn("skein-ps", move || {
        tool.set_write_timeout(Some(PATIENCE)).and_then(|()| tool.write_all(&frames))
    });
}
