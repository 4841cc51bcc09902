//! Memory that the ranks of a communicator open to each other, and the exchange of its addresses.

use std::fs::File;
use std::ptr::NonNull;

use bytemuck::{Pod, Zeroable};
use opal::btl::{LinkId, MemoryHandle, RdmaOps, RemoteKey};
use opal::buffer::Buffer;
use opal::sys::incarnation;
use opal::sys::memfd::Mapping;
use orte::proto::name::Name;

use crate::core::{Core, CoreGuard};
use crate::request::CommId;
use crate::rma::Area;
use crate::{Result, coll};

/// What each rank tells the others of its part.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct PartInfo {
    /// The number by which requests name the part.
    area: u64,
    address: u64,
    len: u64,
    /// The length of the file that the part maps, or zero if there is none.
    file_len: u64,
    /// The endpoint that has the remote key (1 or 2), or zero if the part is not registered.
    endpoint: u64,
    key: [u64; 2],
    /// The incarnation of the process in which the key was made.
    incarnation: u64,
}

struct Part {
    owner: Name,
    area: u64,
    address: u64,
    len: usize,
    /// The memory handle, and whether it belongs to the owner's second endpoint.
    handle: Option<(MemoryHandle, bool)>,
    /// The part's address in this process, if it is mapped here.
    here: Option<NonNull<u8>>,
    _mapping: Option<Mapping>,
}

/// Each rank's part of some memory, and the routes to it.
pub struct Region {
    parts: Box<[Part]>,
    own_area: u64,
    /// The number with which our part is deregistered from the RDMA devices.
    registration: Option<u32>,
    /// The incarnation of the process in which the registration and the parts' remote keys are
    /// valid.
    incarnation: u32,
    all_mapped: bool,
}

// SAFETY: a region only hands out addresses.
unsafe impl Send for Region {}
// SAFETY: a region only hands out addresses, and never accesses the memory itself.
unsafe impl Sync for Region {}

/// The location of a byte in a rank's part, with all that is needed to reach it.
#[derive(Clone, Copy, Debug)]
pub struct Location {
    pub(super) owner: Name,
    pub(super) area: u64,
    pub(super) offset: u64,
    pub(super) address: Option<u64>,
    pub(super) handle: Option<(MemoryHandle, bool)>,
    /// The incarnation of the process in which `handle` is valid.
    pub(super) incarnation: u32,
}

impl Location {
    /// The location `by` bytes further on.
    pub(crate) fn moved(self, by: isize) -> Self {
        let moved = |at: u64| at.wrapping_add(by as u64);
        let handle = self
            .handle
            .map(|(it, second)| (MemoryHandle { address: moved(it.address), ..it }, second));
        Self { offset: moved(self.offset), address: self.address.map(moved), handle, ..self }
    }

    /// The same location, restricted so that only requests to its owner reach it.
    pub(crate) fn by_request(self) -> Self {
        Self { address: None, handle: None, ..self }
    }

    /// The start of an area that belongs to no region, and that only requests reach.
    pub(crate) fn of_area(owner: Name, area: u64) -> Self {
        Self { owner, area, offset: 0, address: None, handle: None, incarnation: 0 }
    }
}

impl Region {
    /// The number under which requests find our part.
    pub(crate) fn own_area(&self) -> u64 {
        self.own_area
    }

    /// Where a rank's part lies in this process, if loads and stores reach it. Our own always does.
    #[inline(always)]
    pub fn mapped(&self, rank: u32) -> Option<NonNull<u8>> {
        self.parts[rank as usize].here
    }

    /// The bytes in a rank's part.
    #[inline(always)]
    pub fn len(&self, rank: u32) -> usize {
        self.parts[rank as usize].len
    }

    /// The byte at `offset` of a rank's part. Operations there must stay inside the part.
    pub fn location(&self, rank: u32, offset: usize) -> Location {
        let (part, offset) = (&self.parts[rank as usize], offset as u64);
        let address = part.address.wrapping_add(offset);
        let handle =
            part.handle.map(|(handle, second)| (MemoryHandle { address, ..handle }, second));
        let (owner, area, incarnation) = (part.owner, part.area, self.incarnation);
        Location { owner, area, offset, address: Some(address), handle, incarnation }
    }

    /// Whether every rank has every part mapped.
    #[inline(always)]
    pub fn all_mapped(&self) -> bool {
        self.all_mapped
    }
}

/// Opens each rank's contiguous `memory` to the others. It is collective.
///
/// If the memory is a shared mapping of `file` from its start, the ranks that we share memory with
/// map it too. A rank that cannot map it uses RDMA or requests instead.
pub fn open_region(
    core: &mut CoreGuard,
    comm: CommId,
    memory: Buffer,
    file: Option<&File>,
) -> Result<Region> {
    let (me, size) = (core.comm(comm)?.rank(), core.comm(comm)?.size());
    let start = memory.contiguous().expect("a region's memory is contiguous");
    let file_len = file.and_then(|file| file.metadata().ok()).map_or(0, |about| about.len());
    let (rma, mut paths) = core.rma_with_paths();
    let access = RdmaOps::PUT | RdmaOps::GET | RdmaOps::ATOMICS;
    let registration =
        (!memory.is_empty()).then(|| paths.rdma().register(&memory, access)).flatten();
    let own_area = rma.open_area(Area::of(memory.clone()));
    let key = registration.map_or([0; 2], |(_, handle)| handle.key.to_words());
    let (address, len) = (start.expose_provenance() as u64, memory.len() as u64);
    let endpoint = registration.map_or(0, |_| 1 + u64::from(core.rdma_endpoint.is_some()));
    let incarnation = incarnation::count();
    let own = PartInfo {
        area: own_area,
        address,
        len,
        file_len,
        endpoint,
        key,
        incarnation: incarnation.into(),
    };
    let mut region = Region {
        parts: Box::default(),
        own_area,
        registration: registration.map(|(number, _)| number),
        incarnation,
        all_mapped: false,
    };
    let infos = coll::allgather_value(core, comm, own);
    let gathered = core.uninterrupted(|core| {
        let infos = infos?;
        let mut mappings = exchange_files(core, comm, &infos, file)?;
        let group = core.comm(comm)?.group();
        let part = |rank: u32| {
            let PartInfo { area, address, len, endpoint, key, incarnation: theirs, .. } =
                infos[rank as usize];
            let (len, mapping) = (len as usize, mappings[rank as usize].take());
            let here = match &mapping {
                _ if rank == me => NonNull::new(start).or(Some(NonNull::dangling())),
                Some(mapping) => Some(mapping.range(0, len)),
                None => (len == 0).then(NonNull::dangling),
            };
            let handle = (endpoint != 0 && theirs == u64::from(incarnation)).then(|| {
                (MemoryHandle { address, key: RemoteKey::from_words(key) }, endpoint == 2)
            });
            Part { owner: group.name(rank), area, address, len, handle, here, _mapping: mapping }
        };
        region.parts = (0..size).map(part).collect();
        let mapped = region.parts.iter().all(|part| part.here.is_some());
        Ok(coll::allgather_value(core, comm, u8::from(mapped))?.iter().all(|&yes| yes != 0))
    });
    region.all_mapped = gathered.inspect_err(|_| close_region(core, &region))?;
    Ok(region)
}

/// Closes our part. No operation of any rank may still be under way there.
pub fn close_region(core: &mut Core, region: &Region) {
    let (rma, mut paths) = core.rma_with_paths();
    rma.close_area(region.own_area);
    let registration = region.registration.filter(|_| region.incarnation == incarnation::count());
    registration.into_iter().for_each(|number| paths.rdma().deregister(number));
}

/// Passes our file to the ranks that we share memory with, and maps theirs. Each rank starts with
/// the next higher rank, so that they do not all send to the same rank first.
fn exchange_files(
    core: &mut CoreGuard,
    comm: CommId,
    infos: &[PartInfo],
    file: Option<&File>,
) -> Result<Vec<Option<Mapping>>> {
    let (me, labels) = (core.comm(comm)?.rank(), core.next_context(comm)?);
    let label = |rank: u32| labels.derive(rank.into()).to_bits();
    let file_len = |rank: u32| infos[rank as usize].file_len as usize;
    let mut neighbours: Vec<(u32, LinkId)> = Vec::new();
    for rank in (me + 1..infos.len() as u32).chain(0..me) {
        let name = core.comm(comm)?.group().name(rank);
        neighbours.extend(core.shared_link(name).map(|link| (rank, link)));
    }
    let mut mappings: Vec<_> = infos.iter().map(|_| None).collect();
    for (&(_, to), &(from, _)) in neighbours.iter().zip(neighbours.iter().rev()) {
        if file_len(me) != 0
            && let Err(error) = core.send_file(to, label(me), file)
        {
            tracing::info!("cannot pass our memory on: {error}");
        }
        if file_len(from) != 0 {
            let mapping =
                core.receive_file(label(from)).and_then(|file| Mapping::new(&file, file_len(from)));
            let log = |error: &_| tracing::info!("cannot map the memory of rank {from}: {error}");
            mappings[from as usize] = mapping.inspect_err(log).ok();
        }
    }
    Ok(mappings)
}
