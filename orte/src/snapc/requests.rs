//! The socket through which `ompi-checkpoint` asks `mpirun` one question, and reads the answers.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};

use crate::proto::checkpoint::{Answer, Question};
use crate::proto::frame;
use crate::reactor::{Interest, Reactor, Watched};
use crate::sys::{is_own_user, tool_socket};

const SOCKET_NAME: &str = "skein-mpirun";
/// The protocol's version. So that any two releases can report a mismatch, a question always begins
/// with this number, and `Failed` is always the first variant of an answer.
const VERSION: u32 = 1;
const QUESTION_LIMIT: usize = 256;

/// Puts `question` to the `mpirun` with this process id, and gives the stream of its answers.
pub fn ask(pid: u32, question: Question) -> io::Result<UnixStream> {
    let mut stream = tool_socket::connect(SOCKET_NAME, pid)?;
    stream.write_all(&frame::encode(&(VERSION, question)))?;
    Ok(stream)
}

/// `mpirun`'s end of the socket. It never blocks.
#[derive(Default)]
pub struct ToolListener {
    listener: Option<Watched<UnixListener>>,
    /// Tools whose questions have yet to arrive whole.
    arriving: Vec<(Watched<UnixStream>, Vec<u8>)>,
    waiting: BTreeMap<u64, Watched<UnixStream>>,
    last_number: u64,
}

impl ToolListener {
    pub fn open(reactor: &Reactor, pid: u32) -> io::Result<Self> {
        let listener = reactor.watch(tool_socket::listen(SOCKET_NAME, pid)?, Interest::Read)?;
        Ok(Self { listener: Some(listener), ..Self::default() })
    }

    /// The new questions, each with its tool's number.
    pub fn poll(&mut self) -> Vec<(u64, Question)> {
        let listener = self.listener.as_ref().filter(|listener| listener.take_ready());
        match listener.map(|listener| (listener.accept(), listener.reactor())) {
            Some((Ok((stream, _)), reactor)) if is_own_user(&stream) => {
                let watched = stream
                    .set_nonblocking(true)
                    .and_then(|()| reactor.watch(stream, Interest::Read));
                self.arriving.extend(watched.map(|stream| (stream, Vec::new())));
            }
            // Without a free descriptor, the listener would stay readable for ever.
            Some((Err(error), _)) if error.kind() != ErrorKind::WouldBlock => self.listener = None,
            _ => {}
        }
        let mut questions = Vec::new();
        for (mut stream, mut received) in std::mem::take(&mut self.arriving) {
            let mut chunk = [0; QUESTION_LIMIT];
            match stream.read(&mut chunk) {
                Ok(count @ 1..) => received.extend_from_slice(&chunk[..count]),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                _ => continue,
            }
            match frame::decode(&mut received, QUESTION_LIMIT) {
                Ok(None) => self.arriving.push((stream, received)),
                Ok(Some((VERSION, question))) => {
                    stream.ignore();
                    self.last_number += 1;
                    self.waiting.insert(self.last_number, stream);
                    questions.push((self.last_number, question));
                }
                _ => {
                    let why = "mpirun is of another release; use the ompi-checkpoint beside it";
                    let _ = stream.write_all(&frame::encode(&Answer::Failed(why.into())));
                }
            }
        }
        questions
    }

    /// Answers a tool, which may have left. Its few short answers always fit the socket's buffer.
    pub fn answer(&mut self, tool: u64, answer: &Answer) {
        let Some(stream) = self.waiting.get_mut(&tool) else { return };
        if stream.write_all(&frame::encode(answer)).is_err()
            || !matches!(answer, Answer::Reached(_))
        {
            self.waiting.remove(&tool);
        }
    }
}
