//! I/O forwarding at the head: merges and tags the ranks' output, delivers it to the console and to
//! files, and reads the input that is copied to ranks. Knows nothing of the ranks' pipes.
//!
//! A restart takes the streams back to their `position` at a snapshot's cut. Input is read again
//! from its `origin`, which may be a `spool`. Writes of output are recorded in a `write_log`, so that
//! `rewind` can take them out of files by a `removal`. Files that are `inherited` as descriptors
//! get their offsets back, and inherited `pipes` that have been read refuse the restart.

mod console;
mod inherited;
mod input;
mod merge;
mod origin;
mod pattern;
mod peek;
mod pipes;
mod position;
mod removal;
mod rewind;
mod spool;
mod write_log;

use std::collections::BTreeMap;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use opal::help::{Error, Result};

use self::console::Console;
pub use self::inherited::{Inherited, list as inherited};
pub use self::input::Source;
use self::merge::{Merger, Mode, Piece};
pub use self::origin::{InputMark, Origin, Resumption};
use self::pattern::Writer;
pub use self::pipes::{Pipe, watch as watch_pipes};
pub use self::position::Position;
use self::rewind::History;
pub use self::write_log::WriteLog;
use crate::cli::Output;
use crate::error;
use crate::proto::host::{Exit, Failure, Stream};

/// With more unwritten bytes than this, no more are read from the ranks.
const BACKLOG_LIMIT: usize = 256 << 10;

pub struct Forwarder {
    options: Output,
    /// The name of each node, and the node of each rank.
    names: Vec<String>,
    nodes: Vec<u32>,
    /// How many digits the size of the first job has.
    digits: usize,
    pids: BTreeMap<u32, u32>,
    statuses: BTreeMap<u32, i32>,
    began: Instant,
    merger: Merger,
    console: Console,
    /// The merger's clock. It stands still while the console is congested and the ranks' pipes are
    /// not read. Otherwise a slow reader would make every line that spans two reads time out.
    clock: Duration,
    clock_read: Instant,
    file_error: Option<Error>,
    history: History,
    /// Messages of `mpirun` that wait until no rank's line is unfinished.
    deferred: Vec<String>,
}

impl Forwarder {
    pub fn new(options: &Output) -> Self {
        let console = Console::new();
        Self {
            options: options.clone(),
            names: Vec::new(),
            nodes: Vec::new(),
            digits: 1,
            pids: BTreeMap::new(),
            statuses: BTreeMap::new(),
            began: Instant::now(),
            merger: Merger::new(Mode::Plain, console.is_one_destination()),
            console,
            clock: Duration::ZERO,
            clock_read: Instant::now(),
            file_error: None,
            history: History::default(),
            deferred: Vec::new(),
        }
    }

    /// Prepares for ranks on these `nodes`, which index `names`. Any output files are created now,
    /// so that a bad path shows before the ranks start.
    pub fn expect(&mut self, names: Vec<String>, nodes: Vec<u32>, is_resumed: bool) -> Result<()> {
        let size = nodes.len() as u32;
        let mode = match size {
            _ if self.options.tag.is_some() || self.options.timestamp => Mode::Lines,
            1 => Mode::Direct,
            _ => Mode::Plain,
        };
        self.merger = Merger::new(mode, self.console.is_one_destination());
        (self.names, self.nodes, self.digits) = (names, nodes, size.to_string().len());
        self.create_files(0, File::options().write(true).truncate(!is_resumed))
    }

    /// Prepares for the ranks to start again on these `nodes`. Their files keep what they hold.
    pub fn expect_again(&mut self, nodes: Vec<u32>) -> Result<()> {
        self.release(Duration::MAX);
        self.nodes = nodes;
        self.create_files(0, File::options().append(true))
    }

    /// Prepares for spawned processes on these `nodes`, which are numbered on from the last.
    pub fn expect_more(
        &mut self,
        names: Vec<String>,
        nodes: impl Iterator<Item = u32>,
    ) -> Result<()> {
        let first = self.nodes.len();
        if first == 0 {
            self.expect(names, nodes.collect(), false)?;
            self.merger.expect_several();
            return Ok(());
        }
        self.merger.expect_several();
        self.nodes.extend(nodes);
        let created = self.create_files(first as u32, File::options().write(true).truncate(false));
        created.inspect_err(|_| self.nodes.truncate(first))
    }

    fn create_files(&self, first: u32, how: &mut OpenOptions) -> Result<()> {
        let size = self.nodes.len() as u32;
        let files = |rank| [Stream::Stdout, Stream::Stderr].map(|stream| self.file(rank, stream));
        for path in (first..size).flat_map(files).flatten() {
            let directory = path.parent().map_or(Ok(()), fs::create_dir_all);
            directory
                .and_then(|()| how.create(true).open(&path))
                .map_err(|error| unwritable(&path, &error))?;
        }
        Ok(())
    }

    /// Whether a rank's two streams end up in one place with nothing to tell them apart.
    pub fn streams_are_alike(&self) -> bool {
        let Output { tag, files, .. } = &self.options;
        tag.is_none() && *files == [None, None] && self.console.is_one_destination()
    }

    pub fn push(&mut self, rank: u32, stream: Stream, bytes: &[u8]) {
        if self.options.only.is_some_and(|only| only != rank) {
            return;
        }
        self.advance_clock();
        self.merger.push(rank, stream, bytes, self.clock);
        self.release(self.clock);
    }

    pub fn close(&mut self, rank: u32, stream: Stream) {
        self.merger.close(rank, stream, self.clock);
    }

    pub fn note_pid(&mut self, rank: u32, pid: u32) {
        self.pids.insert(rank, pid);
    }

    pub fn note_exit(&mut self, rank: u32, exit: Exit) {
        let status = match exit {
            Exit::Status(status) => status.into(),
            Exit::Signal(signal) => 128 + signal,
        };
        self.statuses.insert(rank, status);
    }

    /// Prints each rank's exit status, if the user has asked for that.
    pub fn report_exits(&mut self) {
        if !self.options.exit_codes {
            return;
        }
        let mut hosts = BTreeMap::<u32, Vec<String>>::new();
        for (&rank, status) in &self.statuses {
            hosts.entry(self.nodes[rank as usize]).or_default().push(status.to_string());
        }
        let part = |(node, all): (u32, Vec<_>)| {
            format!(" [{}] {}", self.names[node as usize], all.join(","))
        };
        let line = format!("Exit codes:{}", String::from_iter(hosts.into_iter().map(part)));
        self.print(Stream::Stdout, &line);
    }

    /// Writes what is due and can be written without waiting.
    pub fn write(&mut self) -> Result<(), Failure> {
        self.advance_clock();
        self.release(self.clock);
        if let Some(error) = self.history.write_log.as_mut().and_then(|it| it.unreported.take()) {
            self.deferred
                .push(format!("cannot record the output, so a restart may repeat some: {error}"));
        }
        if self.merger.holder(Stream::Stderr).is_none() {
            self.say_deferred();
        }
        match self.console.write() {
            // As with any program before `| head`, a closed pipe ends the job without a message.
            Err(Errno::EPIPE) => Err(Failure::new(128 + libc::SIGPIPE as u8, "")),
            Err(errno) => {
                Err(Failure::new(1, format!("cannot write the job's output: {}", errno.desc())))
            }
            Ok(()) => self.file_error.take().map_or(Ok(()), |error| Err(Failure::new(1, error))),
        }
    }

    /// Queues all output that was held back, and then `mpirun`'s last `message` on a line of its
    /// own.
    pub fn finish(&mut self, message: &str) {
        self.release(Duration::MAX);
        self.say_deferred();
        self.say(message);
    }

    /// Queues a message of `mpirun` for standard error, unless it is empty.
    pub fn say(&mut self, message: &str) {
        if !message.is_empty() {
            self.print(Stream::Stderr, message);
        }
    }

    fn say_deferred(&mut self) {
        std::mem::take(&mut self.deferred).iter().for_each(|line| self.say(line));
    }

    /// Prints a message of `mpirun`. Messages are not recorded, so a restart does not remove them.
    fn print(&mut self, stream: Stream, message: &str) {
        let break_line = if self.merger.holder(stream).is_some() { "\n" } else { "" };
        let line = format!("{break_line}mpirun: {message}\n");
        match self.console.file(stream).filter(|_| self.history.write_log.is_some()) {
            Some((mut file, _)) => drop(file.write_all(line.as_bytes())),
            None => self.console.queue(stream, line.into()),
        }
    }

    /// How long until [`write`](Self::write) has more to do, if no more output comes.
    pub fn timeout(&self) -> Option<Duration> {
        let deadline = self.merger.deadline().filter(|_| !self.is_congested())?;
        Some(deadline.saturating_sub(self.clock))
    }

    pub fn is_congested(&self) -> bool {
        self.console.backlog() > BACKLOG_LIMIT
    }

    /// The descriptor that unwritten output waits for.
    pub fn blocked(&self) -> Option<BorrowedFd<'_>> {
        self.console.blocked()
    }

    /// Throws away the output that waits for the [`blocked`](Self::blocked) descriptor.
    pub fn abandon_blocked(&mut self) {
        self.console.abandon_blocked();
    }

    fn advance_clock(&mut self) {
        let before = std::mem::replace(&mut self.clock_read, Instant::now());
        if !self.is_congested() {
            self.clock += self.clock_read - before;
        }
    }

    fn release(&mut self, now: Duration) {
        while let Some(piece) = self.merger.next(now) {
            let (stream, file) = (piece.stream, self.file(piece.rank, piece.stream));
            let bytes = self.tagged(piece);
            if let Some(path) = &file
                && let Err(error) = self.append(path, &bytes)
            {
                self.file_error = Some(unwritable(path, &error));
            }
            if file.is_none() || self.options.copy {
                self.show(stream, bytes);
            }
        }
    }

    /// Appends to a rank's file. Opening it each time keeps a large job within the descriptor
    /// limit.
    fn append(&mut self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        let mut file = File::options().append(true).open(path)?;
        let History { write_log, files, unsynced, .. } = &mut self.history;
        let Some(write_log) =
            write_log.as_mut().filter(|_| file.metadata().is_ok_and(|it| it.is_file()))
        else {
            return file.write_all(bytes);
        };
        if !unsynced.contains(path) {
            unsynced.insert(path.into());
            files.insert(path.into());
        }
        write_log.write(&file, true, bytes)
    }

    /// Sends output to the console. Recorded output is written at once, so that none from before a
    /// cut waits in the queue.
    fn show(&mut self, stream: Stream, bytes: Vec<u8>) {
        self.history.shown[stream as usize] = Some(self.history.cut);
        let Some((write_log, (file, appends))) =
            self.history.write_log.as_mut().zip(self.console.file(stream))
        else {
            return self.console.queue(stream, bytes);
        };
        if let Err(error) = write_log.write(file, appends, &bytes) {
            self.console.abandon(stream);
            self.file_error = Some(error!("cannot write the job's output: {error}"));
        }
    }

    fn tagged(&self, Piece { rank, stream, bytes }: Piece) -> Vec<u8> {
        let mut tag = if self.options.timestamp { pattern::timestamp() } else { String::new() };
        match &self.options.tag {
            Some(given) => {
                let pid = self.pids.get(&rank).copied().unwrap_or_default();
                let seconds = self.began.elapsed().as_secs_f64();
                tag +=
                    &pattern::expand(given, &Writer { pid, seconds, ..self.writer(rank) }, stream)
            }
            None if self.options.timestamp => tag.push(' '),
            None => return bytes,
        }
        let lines = bytes.split_inclusive(|&byte| byte == b'\n');
        lines.flat_map(|line| [tag.as_bytes(), line]).collect::<Vec<_>>().concat()
    }

    /// What is known of a rank before it starts, and so may be in the name of a file.
    fn writer(&self, rank: u32) -> Writer<'_> {
        let node = self.nodes[rank as usize];
        let host = &self.names[node as usize];
        Writer { rank, digits: self.digits, node, host, pid: 0, seconds: 0.0 }
    }

    fn file(&self, rank: u32, stream: Stream) -> Option<PathBuf> {
        let given = self.options.files[stream as usize].as_ref()?;
        Some(pattern::expand(given, &self.writer(rank), stream).into())
    }
}

fn unwritable(path: &Path, error: &io::Error) -> Error {
    error!("cannot write output to {}: {error}; choose another place", path.display())
}
