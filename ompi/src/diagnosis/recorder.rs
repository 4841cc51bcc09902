//! The totals of each call for `--profile`, and the calls themselves for `--timeline`.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Instant, SystemTime, UNIX_EPOCH};

use opal::class::FastMap;
use opal::mca::Settings;
use orte::proto::note::{Note, Profile, Span, Totals};

use crate::core::{CallName, Core};
use crate::mtl::Mtl;

/// How many calls of the timeline go to `mpirun` at once.
const BATCH: usize = 4096;

static THREADS: AtomicU32 = AtomicU32::new(0);

thread_local! {
    static THREAD: u32 = THREADS.fetch_add(1, Relaxed);
}

pub(super) struct Recorder {
    started: Instant,
    /// The time of `started`, in nanoseconds since 1970.
    origin: u64,
    calls: Vec<(String, Totals)>,
    /// Maps the address of a call's name to its index in `calls`.
    indices: FastMap<usize, u32>,
    spans: Vec<Span>,
    /// How many more calls the timeline takes, if there is one.
    spans_left: Option<u32>,
    left_out: u64,
}

impl Recorder {
    /// Returns `None` if the parameters ask for neither a profile nor a timeline.
    pub fn new(settings: &Settings) -> Option<Self> {
        let spans_left = settings.mpi_timeline.is_some().then_some(settings.mpi_timeline_limit);
        let origin = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        (settings.mpi_profile || spans_left.is_some()).then(|| Self {
            started: Instant::now(),
            origin: origin.as_nanos() as u64,
            calls: Vec::new(),
            indices: FastMap::default(),
            spans: Vec::new(),
            spans_left,
            left_out: 0,
        })
    }

    /// Records a call that ends now. Returns a batch of the timeline if one is full.
    pub fn add(&mut self, name: CallName, began: Instant, bytes: usize) -> Option<Note> {
        let (time, bytes) = (began.elapsed(), bytes as u64);
        let call = *self.indices.entry(std::ptr::from_ref(name).addr()).or_insert_with(|| {
            self.calls.push(((*name).into(), Totals::default()));
            self.calls.len() as u32 - 1
        });
        let totals = &mut self.calls[call as usize].1;
        totals.count += 1;
        totals.bytes = totals.bytes.saturating_add(bytes);
        totals.time += time;

        let spans_left = self.spans_left.as_mut()?;
        let Some(less) = spans_left.checked_sub(1) else {
            self.left_out += 1;
            return None;
        };
        *spans_left = less;
        let start = self.origin + (began - self.started).as_nanos() as u64;
        let (thread, length) = (THREAD.try_with(|it| *it).unwrap_or(0), time.as_nanos() as u64);
        self.spans.push(Span { call, thread, start, length, bytes });
        (self.spans.len() == BATCH).then(|| self.take_spans())
    }

    fn take_spans(&mut self) -> Note {
        let names = self.calls.iter().map(|call| call.0.clone()).collect();
        Note::Timeline(names, std::mem::take(&mut self.spans))
    }

    /// Returns the notes that are still to be sent to `mpirun`.
    pub fn finish(mut self, routes: Vec<(String, Vec<u32>)>) -> impl Iterator<Item = Note> {
        let spans = self.spans_left.is_some().then(|| self.take_spans());
        let (lasted, left_out) = (self.started.elapsed(), self.left_out);
        let profile = Profile { lasted, calls: self.calls, routes, left_out };
        spans.into_iter().chain([Note::Profile(profile)])
    }
}

/// Each transport, with the other ranks of this job for which it has been chosen.
pub(super) fn routes(core: &mut Core) -> Vec<(String, Vec<u32>)> {
    let (me, mut routes) = (core.job().name(), BTreeMap::<_, Vec<_>>::new());
    for link in Vec::from_iter(core.mtl.used_links()) {
        let peer = core.peer_of(link);
        if peer.job == me.job && peer != me {
            routes.entry(core.transports.name_of(link).into()).or_default().push(peer.rank);
        }
    }
    routes.into_iter().collect()
}
