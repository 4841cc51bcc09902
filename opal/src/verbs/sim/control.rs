//! A test's hold on its fabric: adding adapters, breaking things, and reading what happened.

use super::c::Listing;
use super::model::{self, Kind, Model, Subject};
use super::pairs::PairKey;
use super::{Core, Counters, Faults, Hardware};
use crate::verbs::{Device, Element, EventKind, Id, Verbs};
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

/// The pause before each step of a fabric's thread.
const PAUSE: Duration = Duration::from_micros(300);

/// A network of simulated adapters. Clones are the same network. When the last clone and the last
/// adapter have gone, nothing more can be listed, and only polling carries out work.
#[derive(Clone)]
pub struct Fabric(Arc<Owner>);

struct Owner {
    core: &'static Core,
    listings: Mutex<BTreeMap<Vec<usize>, Listing>>,
    thread: Option<JoinHandle<()>>,
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.core.lock().abandoned = true;
        self.core.work.notify_one();
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

fn serve(core: &Core) {
    loop {
        let waited = core.work.wait_while(core.lock(), |m| !m.abandoned && !m.has_work());
        if waited.unwrap_or_else(PoisonError::into_inner).abandoned {
            return;
        }
        thread::sleep(PAUSE);
        core.lock().step();
    }
}

impl Default for Fabric {
    fn default() -> Self {
        Self::new()
    }
}

impl Fabric {
    /// An empty fabric, which carries out work by itself.
    pub fn new() -> Self {
        Self::start(true)
    }

    /// An empty fabric with no thread: only polls and [`Self::step`] carry out work.
    pub fn manual() -> Self {
        Self::start(false)
    }

    fn start(threaded: bool) -> Self {
        let core: &'static Core = Box::leak(Box::default());
        let thread = threaded.then(|| thread::spawn(|| serve(core)));
        let fabric = Self(Arc::new(Owner { core, listings: Mutex::default(), thread }));
        fabric.set_longest_retry(Duration::from_millis(50));
        fabric.set_longest_destroy(Duration::from_secs(10));
        fabric
    }

    fn change<T>(&self, change: impl FnOnce(&mut Model) -> T) -> T {
        self.0.core.change(change)
    }

    /// Adds an adapter with its ports up. They are named `sim0`, `sim1` and so on.
    pub fn add(&self, hardware: Hardware) -> Adapter {
        let name = self.change(|model| format!("sim{}", model.adapters.len()));
        self.add_named(&name, hardware)
    }

    /// Adds an adapter under a name, which adapters of other hosts may have too.
    pub fn add_named(&self, name: &str, hardware: Hardware) -> Adapter {
        assert!((1..=2).contains(&hardware.ports) && hardware.lmc <= 5, "{hardware:?}");
        assert!([256, 512, 1024, 2048, 4096].contains(&hardware.mtu), "{hardware:?}");
        let adapter = model::Adapter {
            name: name.into(),
            hardware,
            up: [true; 2],
            dead: false,
            deaf: false,
            locked: 0,
            locked_limit: u64::MAX,
            last_pair: 16,
            counters: Counters::default(),
        };
        let index = self.change(|model| {
            model.adapters.push(adapter);
            model.adapters.len() - 1
        });
        Adapter { fabric: self.clone(), index }
    }

    /// The library of a host that has all the adapters added so far.
    pub fn verbs(&self) -> Verbs {
        self.list((0..self.change(|model| model.adapters.len())).collect())
    }

    /// The library of a host that has just these adapters, which may be none.
    pub fn host(&self, adapters: &[&Adapter]) -> Verbs {
        assert!(adapters.iter().all(|a| Arc::ptr_eq(&a.fabric.0, &self.0)), "another fabric's");
        self.list(adapters.iter().map(|adapter| adapter.index).collect())
    }

    fn list(&self, adapters: Vec<usize>) -> Verbs {
        let mut listings = self.0.listings.lock().unwrap_or_else(PoisonError::into_inner);
        let new = |adapters: &Vec<usize>| Listing::new(self.0.core, adapters);
        Verbs::with(listings.entry(adapters).or_insert_with_key(new).api)
    }

    /// Sets the faults of work that starts from now on.
    pub fn set_faults(&self, faults: Faults) {
        self.change(|model| (model.faults, model.random) = (faults, faults.seed));
    }

    /// While the fabric is held it takes no steps, so posted work stays as it is.
    pub fn hold(&self, held: bool) {
        self.change(|model| model.held = held);
    }

    /// Takes one step. With no delay, that carries out all the work that is not stuck.
    pub fn step(&self) {
        self.change(Model::step);
    }

    /// Shortens a queue pair's timeout and retries to this, when its path or its peer is gone.
    /// It is 50 ms at first. A peer that is merely not yet in RTR gets the full time.
    pub fn set_longest_retry(&self, longest: Duration) {
        self.change(|model| model.longest_retry = longest);
    }

    /// How long destroying an object waits for its events to be acknowledged, before that is
    /// misuse. It is 10 s at first; libibverbs would wait for ever.
    pub fn set_longest_destroy(&self, longest: Duration) {
        self.change(|model| model.longest_destroy = longest);
    }

    /// The sums over all adapters.
    pub fn counters(&self) -> Counters {
        self.change(|model| model.counters)
    }

    /// A line for each thing done that no correct program does.
    pub fn misuse(&self) -> Vec<String> {
        self.change(|model| model.misuse.clone())
    }

    /// Panics if there was any misuse.
    #[track_caller]
    pub fn assert_no_misuse(&self) {
        let misuse = self.misuse();
        assert!(misuse.is_empty(), "verbs were misused: {misuse:#?}");
    }

    /// Panics if there was any misuse, or any object has not been destroyed.
    #[track_caller]
    pub fn assert_clean(&self) {
        self.assert_no_misuse();
        let live = self.change(|m| Vec::from_iter(m.objects.values().map(|o| o.kind.name())));
        assert!(live.is_empty(), "verbs objects were leaked: {live:?}");
    }
}

/// One adapter of a fabric. Its ports are numbered from 1.
#[derive(Clone)]
pub struct Adapter {
    fabric: Fabric,
    index: usize,
}

impl Adapter {
    /// The library of a host that has only this adapter.
    pub fn verbs(&self) -> Verbs {
        self.fabric.host(&[self])
    }

    /// Opens it, as another process on its host would.
    pub fn open(&self) -> Arc<Device> {
        self.verbs().list().and_then(|list| list[0].open()).expect("the adapter opens")
    }

    /// What it has done, over all its openings.
    pub fn counters(&self) -> Counters {
        self.fabric.change(|model| model.adapters[self.index].counters)
    }

    /// Takes a port up or down. A change raises `PORT_ACTIVE` or `PORT_ERR`.
    pub fn set_port(&self, port: u8, up: bool) {
        let event = if up { EventKind::PORT_ACTIVE } else { EventKind::PORT_ERR };
        self.fabric.change(|model| {
            let state = &mut model.adapters[self.index].up[usize::from(port - 1)];
            if std::mem::replace(state, up) != up {
                model.broadcast(self.index, event.0, port);
            }
        });
    }

    /// Kills it for good: `DEVICE_FATAL` is raised, all work is flushed, and calls that make,
    /// change or ask about anything fail with EIO. Objects can still be destroyed.
    pub fn kill(&self) {
        self.fabric.change(|model| {
            model.adapters[self.index].dead = true;
            model.broadcast(self.index, EventKind::DEVICE_FATAL.0, 0);
        });
        for number in self.pairs() {
            self.with_pair(number, |model, key| model.fail(key, None));
        }
    }

    /// While this is set, its reliable sends arrive but are never acknowledged, and so time out.
    pub fn lose_acknowledgements(&self, lose: bool) {
        self.fabric.change(|model| model.adapters[self.index].deaf = lose);
    }

    /// Limits the whole pages that may be registered on it. Beyond that the error is ENOMEM.
    pub fn limit_locked_memory(&self, bytes: u64) {
        self.fabric.change(|model| model.adapters[self.index].locked_limit = bytes);
    }

    fn numbers(&self, wanted: impl Fn(&super::pairs::Pair) -> bool) -> Vec<u32> {
        self.fabric.change(|model| {
            let ours =
                model.pairs.iter().filter(|(key, pair)| key.adapter == self.index && wanted(pair));
            ours.map(|(key, _)| key.number).collect()
        })
    }

    /// The numbers of its live queue pairs, oldest first.
    pub fn pairs(&self) -> Vec<u32> {
        self.numbers(|_| true)
    }

    /// The numbers of its queue pairs that are an end of a working connection.
    pub fn connections(&self) -> Vec<u32> {
        self.numbers(|pair| {
            pair.shape.kind != rdma_sys::ibv_qp_type::IBV_QPT_UD && pair.is_receiving()
        })
    }

    fn with_pair<T>(
        &self,
        number: u32,
        change: impl FnOnce(&mut Model, PairKey) -> T,
    ) -> Option<T> {
        let key = PairKey { adapter: self.index, number };
        self.fabric.change(|model| model.pairs.contains_key(&key).then(|| change(model, key)))
    }

    /// Throws a queue pair into error with `QP_FATAL`, and says whether there is such a one.
    pub fn fail_pair(&self, number: u32) -> bool {
        self.with_pair(number, |model, key| model.fail(key, Some(EventKind::QP_FATAL.0))).is_some()
    }

    /// Moves a queue pair to its alternate path with `PATH_MIG`, and its peer too if that is
    /// armed. It says whether the queue pair was armed. One that runs out of retries does this by
    /// itself.
    pub fn migrate(&self, number: u32) -> bool {
        self.with_pair(number, Model::migrate) == Some(true)
    }

    /// How many receives are posted to each of its shared queues, oldest queue first.
    pub fn shared_queues(&self) -> Vec<(Id, usize)> {
        self.fabric.change(|model| {
            let queues = model.find(self.index, |kind| matches!(kind, Kind::Shared));
            let posted = |id| (Id(model.objects[id].address), model.shared[id].posted.len());
            queues.iter().map(posted).collect()
        })
    }

    /// Raises an event and does nothing else. One about the device or a port goes to every opening,
    /// and may have any number that is not for queues. Panics if there is no such queue.
    #[track_caller]
    pub fn raise(&self, kind: EventKind, element: Element) {
        let (subject, address, port) = match element {
            Element::Device => (Subject::Device, None, 0),
            Element::Port(port) => (Subject::Device, None, port),
            Element::CompletionQueue(id) => (Subject::Completions, Some(id.0), 0),
            Element::SharedQueue(id) => (Subject::Shared, Some(id.0), 0),
            Element::QueuePair { id, .. } => (Subject::Pair, Some(id.0), 0),
        };
        assert_eq!(Subject::of(kind.0), subject, "{kind} is not about {element:?}");
        let raised = self.fabric.change(|model| {
            let Some(address) = address else {
                model.broadcast(self.index, kind.0, port);
                return true;
            };
            let found = model.objects.iter().find(|(_, o)| o.address == address).map(|(id, _)| *id);
            found.map(|id| model.raise(id, kind.0, 0)).is_some()
        });
        assert!(raised, "{element:?} does not exist");
    }

    /// Raises an event on every handle of a queue pair, and does nothing else.
    #[track_caller]
    pub fn raise_on_pair(&self, kind: EventKind, number: u32) {
        assert_eq!(Subject::of(kind.0), Subject::Pair, "{kind} is not about a queue pair");
        let raised = self.with_pair(number, |model, key| model.raise_on_pair(key, kind.0));
        assert!(raised.is_some(), "queue pair {number} does not exist");
    }
}
