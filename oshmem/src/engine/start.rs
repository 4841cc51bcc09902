//! The start and the end of a PE: agreeing on the settings, and opening symmetric memory to all.

use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use ompi::coll::{self, Root};
use ompi::engine::Engine;
use ompi::osc::{self, Region};
use ompi::request::CommId;
use ompi::{Error, ErrorClass, Result, comm};
use opal::buffer::Buffer;

use super::env::{Environment, describe_size};
use super::memheap::Heap;
use super::segment::{Segment, Segments};
use super::statics::{self, Image, Statics};
use super::{Pe, Traffic};

/// What each PE tells the others at the start.
#[derive(Clone, Copy)]
struct PeInfo {
    environment: Environment,
    program: u64,
    /// How many segments of variables the PE has.
    segments: usize,
}

impl PeInfo {
    fn encode(self) -> [u64; 4] {
        let Environment { symmetric_size, version, info, debug } = self.environment;
        let flags = u64::from(version) | u64::from(info) << 1 | u64::from(debug) << 2;
        [
            symmetric_size.map_or(0, |size| size as u64 + 1),
            flags,
            self.program,
            self.segments as u64,
        ]
    }

    fn decode([size, flags, program, segments]: [u64; 4]) -> Self {
        let [version, info, debug] = [1, 2, 4].map(|bit| flags & bit != 0);
        let symmetric_size = (size as usize).checked_sub(1);
        let environment = Environment { symmetric_size, version, info, debug };
        Self { environment, program, segments: segments as usize }
    }
}

/// The communicator of all PEs, for the exchanges of start-up.
struct Bootstrap {
    engine: &'static Engine,
    world: CommId,
    rank: u32,
    size: u32,
}

impl Bootstrap {
    fn gather<const N: usize>(&self, own: [u64; N]) -> Result<Vec<[u64; N]>> {
        let mut all = vec![own; self.size as usize];
        // SAFETY: the words are left alone until the call returns.
        let buffer = unsafe { Buffer::bytes(all.as_mut_ptr().cast(), size_of_val(&all[..])) };
        coll::allgather(&mut self.engine.enter_as(&"shmem_init"), self.world, None, buffer)?;
        Ok(all)
    }

    /// If any PE has an error, returns the error of the first such PE on all of them. Otherwise
    /// some PEs would go on and wait for one that has given up.
    fn share_error<T>(&self, outcome: Result<T, String>) -> Result<T> {
        let mut text = outcome.as_ref().err().cloned().unwrap_or_default().into_bytes();
        let lengths = self.gather([text.len() as u64])?;
        let Some((first, &[len])) = (0..).zip(&lengths).find(|&(_, &[len])| len != 0) else {
            return outcome.map_err(|text| Error::new(ErrorClass::Other, text));
        };
        text.resize(len as usize, 0);
        // SAFETY: the text is left alone until the call returns.
        let buffer = unsafe { Buffer::bytes(text.as_mut_ptr(), text.len()) };
        let mut core = self.engine.enter_as(&"shmem_init");
        coll::bcast(&mut core, self.world, buffer, Root::Rank(first))?;
        let text = String::from_utf8_lossy(&text);
        Err(match lengths.contains(&[0]) {
            true => Error::new(ErrorClass::Other, format_args!("on PE {first}, {text}")),
            false => Error::new(ErrorClass::Other, text),
        })
    }
}

impl Pe {
    /// Starts OpenSHMEM on every rank of the job. If it fails, it fails on all.
    ///
    /// # Safety
    /// Other PEs may write to symmetric memory at any time, so nothing may hold a reference into
    /// it. With [`Statics::Symmetric`], that includes every static variable of the main program.
    pub unsafe fn start(engine: &'static Engine, statics: Statics) -> Result<Self> {
        let image = Image::main();
        let mut core = engine.enter_as(&"shmem_init");
        core.on_lost_link(ompi::core::OnLostLink::AlwaysEndJob);
        let (variables, constants, shared) = match statics {
            Statics::Private => (Vec::new(), Vec::new(), Ok(())),
            Statics::Symmetric => {
                (image.variables(), image.constants().collect(), statics::share(&image, &core))
            }
        };
        let world = comm::dup_locally(&mut core, CommId::WORLD)?;
        let (rank, size) = (core.comm(world)?.rank(), core.comm(world)?.size());
        let oversubscribed = core.is_oversubscribed();
        drop(core);

        let bootstrap = Bootstrap { engine, world, rank, size };
        let environment = bootstrap.share_error(Environment::load())?;
        let own = PeInfo { environment, program: image.fingerprint(), segments: variables.len() };
        let peers: Vec<_> =
            bootstrap.gather(own.encode())?.into_iter().map(PeInfo::decode).collect();
        let environment = peers.iter().fold(environment, |all, peer| all.merge(peer.environment));
        if bootstrap.rank == 0 {
            _ = std::io::stdout().write_all(environment.banner().as_bytes());
        }
        let heap = bootstrap.share_error(Heap::new(environment.heap_size()).map_err(|error| {
            let size = describe_size(environment.heap_size());
            format!("cannot make a symmetric heap of {size}: {error}; lower SHMEM_SYMMETRIC_SIZE")
        }))?;

        let same = |peer: &PeInfo| (peer.program, peer.segments) == (own.program, own.segments);
        let same_program = peers.iter().map(same).collect();
        let mut pe = Self {
            segments: Segments { constants, same_program, ..Segments::default() },
            traffic: Traffic::default(),
            oversubscribed,
            polls: AtomicU32::new(0),
            random_state: AtomicU32::new(0),
            engine,
            world,
            rank,
            size,
            heap,
            closed: AtomicBool::new(false),
        };
        let region = pe.open(pe.heap.range(), Some(pe.heap.file()))?;
        pe.segments.heap = Segment::new(pe.heap.range(), region, peers.iter().map(|_| true), rank)?;
        for index in 0..peers.iter().map(|peer| peer.segments).max().unwrap_or(0) {
            let (range, pages) =
                variables.get(index).map_or((0..0, 0..0), |v| (v.range.clone(), v.pages()));
            let region = pe.open(pages.clone(), statics::file(&pages))?;
            let segment = Segment::new(range, region, peers.iter().map(same), rank)?;
            match index {
                0 => pe.segments.data = segment,
                _ => pe.segments.more_data.push(segment),
            }
        }
        if environment.debug {
            pe.describe(shared);
        }
        Ok(pe)
    }

    fn open(&self, memory: Range<usize>, file: Option<&File>) -> Result<Region> {
        let start = ptr::with_exposed_provenance_mut(memory.start);
        // SAFETY: the program gives symmetric memory up to other PEs, and it outlives the region.
        let memory = unsafe { Buffer::bytes(start, memory.len()) };
        osc::open_region(&mut self.engine.enter_as(&"shmem_init"), self.world, memory, file)
    }

    fn describe(&self, shared: Result<(), String>) {
        let Segments { heap, data, more_data, .. } = &self.segments;
        let variables = [data].into_iter().chain(more_data).map(|segment| ("variables", segment));
        let lead = format!("Skein MPI: PE {} on {}", self.rank, self.engine.job().hostname());
        for (name, segment) in [("heap", heap)].into_iter().chain(variables) {
            let (range, reach, size) = (segment.range(), segment.mapped_count(), self.size);
            if !range.is_empty() {
                let (len, at) = (describe_size(range.len()), range.start);
                eprintln!("{lead}: {name} of {len} at {at:#x}; maps that of {reach} of {size} PEs");
            }
        }
        if let Err(why) = shared {
            eprintln!("{lead}: other PEs cannot map its variables, since {why}");
        }
    }

    /// Completes all operations, waits for every PE, and closes symmetric memory to the network.
    /// The memory stays until the PE is dropped, and the engine goes on.
    pub fn finalize(&self) -> Result<()> {
        if self.closed.load(Relaxed) {
            return Ok(());
        }
        self.barrier_all()?;
        self.close();
        self.engine.enter().free_comm(self.world)
    }

    /// Marks the PE as closed, so that dropping it in a forked child does not call the engine.
    ///
    /// # Safety
    /// This must be a forked child. In the PE itself, peers could still write to the freed heap.
    pub unsafe fn abandon(&self) {
        self.closed.store(true, Relaxed);
    }

    fn close(&self) {
        if !self.closed.swap(true, Relaxed) {
            let mut core = self.engine.enter_as(&"shmem_finalize");
            self.segments.regions().for_each(|region| osc::close_region(&mut core, region));
        }
    }
}

impl Drop for Pe {
    fn drop(&mut self) {
        self.close();
    }
}
