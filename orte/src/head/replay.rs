//! Records the positions of the job's input and output at each *cut* (the moment of a snapshot,
//! when no rank's program runs), and restores them in a restart. [`Head::check_streams`] changes
//! nothing, and [`Head::rewind_streams`] does the work.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::os::fd::RawFd;
use std::path::{Path, PathBuf};

use opal::help::Result;

use super::Head;
use super::rollback::origin;
use crate::cli::{Load, Options};
use crate::error;
use crate::iof::{self, Inherited, InputMark, Origin, Pipe, Position, Resumption, WriteLog};
use crate::proto::host::{Command, Event, Failure, Input, Reading};
use crate::proto::snapc::{Note, Report};
use crate::sstore::cut;

#[derive(Default)]
pub struct StreamPositions {
    /// The descriptors that the ranks inherit, as they were at the first launch.
    inherited: Vec<Inherited>,
    pipes: Vec<Pipe>,
    /// Whether the streams are being recorded.
    is_open: bool,
    /// For each rank that saves named state, how many bytes of input it has read and not yet used.
    read_ahead: BTreeMap<u32, u64>,
    cut: Option<Cut>,
}

/// A cut for which some hosts have yet to send all the output that their ranks wrote before it.
struct Cut {
    number: u64,
    awaited: BTreeSet<u32>,
    offsets: Vec<(u32, u64)>,
    read_ahead: BTreeMap<u32, u64>,
    inherited: Vec<Inherited>,
    pipes: Vec<RawFd>,
    /// The output from after the cut, of hosts that have drained theirs, and its size in bytes.
    held: Vec<Event>,
    bytes: usize,
}

/// A position of the streams that has been checked, and can be gone back to.
pub struct Rewind {
    position: Position,
    /// The position's name for the user, such as "snapshot 3".
    origin: String,
    /// At the first launch of a resumed job, where its input is.
    resumption: Option<Resumption>,
}

/// With more output held back than this, no more is read from the ranks.
const HELD_LIMIT: usize = 4 << 20;

impl StreamPositions {
    /// Call this before any descriptor is opened, since a resumed job's inherited files are
    /// reopened under their old numbers. A bad snapshot is reported later, by
    /// [`Head::check_streams`].
    pub fn new(load: Option<&Load>) -> Self {
        let saved = load.and_then(|load| Position::read(&load.sequence()).ok());
        saved.iter().flat_map(|saved| &saved.inherited).for_each(Inherited::reopen);
        Self { inherited: iof::inherited(), ..Self::default() }
    }

    pub fn on_snapc_note(&mut self, rank: u32, note: &Note) {
        if let Report::ReadAhead(bytes) = note.report {
            self.read_ahead.insert(rank, bytes);
        }
    }

    pub fn is_congested(&self) -> bool {
        self.cut.as_ref().is_some_and(|cut| cut.bytes > HELD_LIMIT)
    }
}

impl Head<'_> {
    /// Says whether the streams can go back to the snapshot in a sequence directory, or without one
    /// to their beginnings. It changes nothing.
    pub(super) fn check_streams(&self, sequence: Option<&Path>) -> Result<Rewind> {
        self.input.check()?;
        let check_pipes = |cut| self.replay.pipes.iter().try_for_each(|pipe| pipe.check(cut));
        let Some(sequence) = sequence else {
            check_pipes(0)?;
            let position =
                Position { inherited: self.replay.inherited.clone(), ..Position::default() };
            return Ok(Rewind { position, origin: origin(None), resumption: None });
        };
        let position = Position::read(sequence)?;
        check_pipes(position.cut)?;
        let job = sequence.parent().filter(|_| !self.replay.is_open);
        let resumption = job.map(|job| position.check_resumable(job)).transpose()?;
        Ok(Rewind { position, origin: origin(Some(sequence)), resumption })
    }

    /// Takes the streams back, once no rank runs and the output expects the new ranks. Before the
    /// first launch it also starts recording them. Returns where the hosts are to resume the input.
    pub(super) fn rewind_streams(&mut self, rewind: Rewind, options: &Options) -> Result<Reading> {
        let Rewind { position, origin, resumption } = rewind;
        if !self.snapshots.is_enabled() && !self.recovery.autor.is_enabled() {
            return Ok(Reading::default());
        }
        let system = |error| error!("cannot take the job's input back to {origin}: {error}");
        if !std::mem::replace(&mut self.replay.is_open, true) {
            self.replay.pipes = iof::watch_pipes();
            if let Some(Resumption::Replaced(why)) = &resumption {
                let cause = why.split_once("; ").map_or(&**why, |(cause, _)| cause);
                self.output
                    .say(&format!("{cause}, so the program reads this command's input instead"));
            }
            let job = self.snapshots.global();
            job.iter().for_each(|job| self.output.record_in(job, &options.kept_files));
            self.input.track(match job.zip(resumption) {
                _ if options.input == Input::Nobody => Origin::Untracked,
                Some((job, resumption)) => Origin::resume(job, resumption).map_err(system)?,
                None => Origin::of_stdin(job),
            });
        }
        // A descriptor that the snapshot does not list goes back to its offset at our start.
        for ours in &mut self.replay.inherited {
            match position.inherited.iter().find(|saved| saved.number() == ours.number()) {
                Some(saved) if saved.rewind().map_err(system)? => ours.adopt_use(saved),
                _ => drop(ours.rewind().map_err(system)?),
            }
        }
        let (aside, mut has_set_aside) = self.rollbacks.take_aside();
        has_set_aside |= self.output.rewind(position.cut, position.unwritten, &origin, &aside);
        if has_set_aside {
            let aside = aside.display();
            self.output
                .remark(format!("what the job had written since {origin} is set aside in {aside}"));
        }
        self.input.rewind(&position.input)
    }

    /// Tells the nodes of a cut. No rank's program is running at this moment.
    pub(super) fn begin_cut(&mut self, nodes: Vec<u32>, number: u64) {
        self.abandon_cut();
        self.replay.cut = Some(Cut {
            number,
            awaited: nodes.iter().copied().collect(),
            offsets: Vec::new(),
            read_ahead: std::mem::take(&mut self.replay.read_ahead),
            inherited: self.replay.inherited.iter().map(Inherited::now).collect(),
            pipes: self.replay.pipes.iter_mut().filter_map(|pipe| pipe.cut(number)).collect(),
            held: Vec::new(),
            bytes: 0,
        });
        let is_whole = !self.rollbacks.is_named;
        nodes.into_iter().for_each(|node| self.hosts.send(node, Command::Cut { number, is_whole }));
    }

    /// Passes on output or its end, unless it is from after a cut that other nodes have yet to reach.
    pub(super) fn on_output(&mut self, node: u32, event: Event) {
        match self.replay.cut.as_mut().filter(|cut| !cut.awaited.contains(&node)) {
            Some(cut) => {
                if let Event::Output { bytes, .. } = &event {
                    cut.bytes += bytes.len();
                }
                cut.held.push(event);
            }
            None => self.forward(event),
        }
    }

    /// Notes that a node has sent all its output from before a cut. `offsets` says how far each of
    /// its ranks has read the input. After the last node, the streams' position joins the snapshot.
    pub(super) fn on_drained(&mut self, node: u32, number: u64, offsets: Vec<(u32, u64)>) {
        let Some(cut) = self.replay.cut.as_mut().filter(|cut| cut.number == number) else { return };
        cut.awaited.remove(&node);
        cut.offsets.extend(offsets);
        let Some(mut cut) = self.replay.cut.take_if(|cut| cut.awaited.is_empty()) else { return };
        for (rank, offset) in &mut cut.offsets {
            *offset = offset.saturating_sub(cut.read_ahead.get(rank).copied().unwrap_or(0));
        }
        let (unwritten, mut files) = self.output.cut(number);
        let (origin, spool) = self.input.saved();
        files.extend(spool.map(Into::into));
        let input =
            InputMark { origin, offsets: cut.offsets, is_named: !cut.read_ahead.is_empty() };
        let position =
            Position { cut: number, input, unwritten, inherited: cut.inherited, pipes: cut.pipes };
        self.snapshots.add(Box::new(move |sequence| store(&position, &files, sequence)));
        cut.held.into_iter().for_each(|event| self.forward(event));
    }

    /// Gives up the cut under way, if there is one, and passes on the output that it held back.
    pub(super) fn abandon_cut(&mut self) {
        let held = self.replay.cut.take().into_iter().flat_map(|cut| cut.held);
        held.for_each(|event| self.forward(event));
    }

    /// Sends the next piece of input if that is due, after reading more if it `is_ready`.
    pub(super) fn copy_input(&mut self, is_ready: bool) {
        let is_claimed = self.input.watched().is_some_and(|it| self.hosts.may_have_read(it));
        let filled = if is_claimed { self.input.claim() } else { self.input.fill(is_ready) };
        match filled.and_then(|()| self.input.piece()) {
            Ok(None) => {}
            Ok(Some((nodes, bytes))) => nodes
                .into_iter()
                .for_each(|node| self.hosts.send(node, Command::Input(bytes.clone()))),
            Err(error) => {
                self.input.serve([]);
                self.job.interrupt(Failure::new(1, error), self.started.elapsed());
            }
        }
        self.input.take_notices().iter().for_each(|line| self.output.say(line));
    }

    fn forward(&mut self, event: Event) {
        match event {
            Event::Output { rank, stream, bytes } => {
                self.prebuilt.watch(&bytes);
                self.output.push(rank, stream, &bytes)
            }
            Event::Closed { rank, stream } => self.output.close(rank, stream),
            _ => unreachable!("only output is held back"),
        }
    }
}

/// Makes the `files` durable, adds a position to a snapshot, and forgets what no snapshot needs.
fn store(position: &Position, files: &BTreeSet<PathBuf>, sequence: &Path) -> Result<()> {
    for path in files {
        // A file that has been removed, or that we may not read, is no reason to lose a snapshot.
        if let Ok(file) = File::open(path) {
            file.sync_data().map_err(|error| {
                let name = path.read_link().unwrap_or(path.clone());
                error!("cannot sync {}: {error}", name.display())
            })?;
        }
    }
    if let Some(job) = sequence.parent() {
        cut::first(job).into_iter().for_each(|cut| WriteLog::prune(job, cut));
    }
    cut::write_streams(sequence, position)
}
