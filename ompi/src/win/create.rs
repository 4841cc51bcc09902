//! Making windows, and attaching memory to them.

use std::fs::File;
use std::io;
use std::ptr::NonNull;

use bytemuck::{Pod, Zeroable};
use opal::buffer::Buffer;
use opal::sys::maps::page_size;
use opal::sys::memfd::{self, Mapping};
use opal::sys::registry::Held;

use super::control::CONTROL_LEN;
use super::{Epoch, Flavor, Mapped, Target, Window, WindowId, Windows};
use crate::core::{Core, CoreGuard};
use crate::osc::{self, Region};
use crate::request::CommId;
use crate::rma::{Area, UpdateLock};
use crate::{Error, ErrorClass, Result, coll, comm};

/// From this size on, a part keeps its descriptor open, so that a snapshot can skip unused pages.
const LARGE: usize = 1 << 20;

/// This rank's part of a new window.
pub enum Memory {
    /// Contiguous memory of the program's.
    Given(Buffer),
    /// This many bytes, which the library allocates.
    Allocated(usize),
    /// New bytes in a block that all ranks map.
    Shared {
        /// The number of bytes.
        len: usize,
        /// Whether this rank's bytes may start on a page of their own.
        padded: bool,
    },
    /// Whatever is attached later.
    Dynamic,
}

/// What each rank tells the others of its part of a window.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct PartInfo {
    len: u64,
    unit: u64,
    /// One if the part may be padded to whole pages, and otherwise zero.
    padded: u64,
    /// One if the rank has its memory, and otherwise zero.
    allocated: u64,
}

/// New memory that peers can map, and its length. There is no file if the length is zero.
#[derive(Default)]
struct SharedMemory(Option<(Held<File>, Mapping)>, usize);

impl SharedMemory {
    fn new(len: usize) -> io::Result<Self> {
        if len == 0 { Ok(Self::default()) } else { Self::map(memfd::create(len)?, len) }
    }

    fn map(file: Held<File>, len: usize) -> io::Result<Self> {
        let mapping = Mapping::new(&file, len)?;
        Ok(Self(Some((file, mapping)), len))
    }

    fn file(&self) -> Option<&File> {
        self.0.as_ref().map(|(file, _)| &**file)
    }

    fn at(&self, offset: usize) -> NonNull<u8> {
        self.0.as_ref().map_or(NonNull::dangling(), |(_, mapping)| mapping.range(offset, 0))
    }

    fn buffer(&self) -> Buffer {
        // SAFETY: the window keeps the mapping for as long as anybody may use the buffer.
        unsafe { Buffer::bytes(self.at(0).as_ptr(), self.1) }
    }

    fn keep(self) -> Option<Mapping> {
        self.0.map(|(_, mapping)| mapping)
    }
}

/// Fails on every rank if any has no memory. `ours` is our own failure.
fn check_all_allocated(mut all: impl Iterator<Item = u64>, ours: Option<&io::Error>) -> Result<()> {
    let why = match (ours, all.position(|has| has == 0)) {
        (Some(error), _) => format!("cannot allocate the window's memory: {error}"),
        (None, Some(rank)) => format!("rank {rank} cannot allocate the window's memory"),
        (None, None) => return Ok(()),
    };
    Err(Error::new(ErrorClass::NoMem, why))
}

/// Makes a window whose displacements here count `unit` bytes. It is collective.
pub fn create(
    core: &mut CoreGuard,
    parent: CommId,
    memory: Memory,
    unit: usize,
) -> Result<WindowId> {
    if core.comm(parent)?.is_inter() {
        return Err(Error::new(ErrorClass::Comm, "an intercommunicator can have no window"));
    }
    let comm = comm::dup_locally(core, parent)?;
    match build_window(core, comm, memory, unit) {
        Ok(window) => Ok(WindowId(core.upper.get_mut::<Windows>().insert(window) as u32)),
        Err(error) => core.free_comm(comm).and(Err(error)),
    }
}

fn build_window(core: &mut CoreGuard, comm: CommId, memory: Memory, unit: usize) -> Result<Window> {
    let (flavor, len, padded) = match memory {
        Memory::Given(ref buffer) => (Flavor::Created, buffer.len(), false),
        Memory::Allocated(len) => (Flavor::Allocated, len, false),
        Memory::Shared { len, padded } => (Flavor::Shared, len, padded),
        Memory::Dynamic => (Flavor::Dynamic, 0, false),
    };
    let own = SharedMemory::new(if flavor == Flavor::Allocated { len } else { 0 });
    let made = own.and_then(|own| Ok((own, SharedMemory::new(CONTROL_LEN)?)));
    let (padded, allocated) = (padded.into(), made.is_ok().into());
    let info = PartInfo { len: len as u64, unit: unit as u64, padded, allocated };
    let infos = coll::allgather_value(core, comm, info)?;
    check_all_allocated(infos.iter().map(|info| info.allocated), made.as_ref().err())?;
    let made = made.expect("the ranks have agreed");
    core.uninterrupted(|core| open_window(core, comm, (memory, flavor), made, &infos))
}

/// Opens the window's memory to the other ranks. `own` is this rank's part, if it was allocated,
/// and `block` is its control block.
fn open_window(
    core: &mut CoreGuard,
    comm: CommId,
    (memory, flavor): (Memory, Flavor),
    (mut own, block): (SharedMemory, SharedMemory),
    infos: &[PartInfo],
) -> Result<Window> {
    let control = osc::open_region(core, comm, block.buffer(), block.file())?;
    let mut offsets = Vec::new();
    let data = match memory {
        Memory::Given(buffer) => osc::open_region(core, comm, buffer, None),
        Memory::Shared { .. } => share_block(core, comm, infos, &control).and_then(|shared| {
            (own, offsets) = shared;
            osc::open_region(core, comm, Buffer::EMPTY, None)
        }),
        _ => osc::open_region(core, comm, own.buffer(), own.file()),
    };
    let data = data.inspect_err(|_| osc::close_region(core, &control))?;

    // SAFETY: a control block starts with its update lock, and the window keeps the region.
    let update_lock = |rank| control.mapped(rank).map(|block| unsafe { UpdateLock::new(block) });
    let target = |(rank, info): (u32, &PartInfo)| {
        let start = match flavor {
            Flavor::Dynamic => None,
            Flavor::Shared => Some(own.at(offsets[rank as usize])),
            Flavor::Created | Flavor::Allocated => data.mapped(rank),
        };
        let mapped =
            start.zip(update_lock(rank)).map(|(start, update_lock)| Mapped { start, update_lock });
        let (len, unit) = (info.len as usize, info.unit as usize);
        Target { mapped, len, unit, open: false, held: None, post: None }
    };
    let targets: Box<[_]> = (0..).zip(infos).map(target).collect();
    let (rank, label) = (core.comm(comm)?.rank(), core.comm(comm)?.context().to_bits());
    let area = core.rma.area_mut(data.own_area());
    if flavor == Flavor::Dynamic {
        *area = Area::default();
    }
    (area.update_lock, area.label) = (update_lock(rank), Some(label));
    // No request may come before the area has its update lock.
    coll::barrier(core, comm).inspect_err(|_| {
        [&control, &data].into_iter().for_each(|it| osc::close_region(core, it))
    })?;
    // A snapshot of the whole process asks the file which pages are in use.
    let is_saved = core.client.may_save_whole();
    let is_maker = flavor == Flavor::Allocated || rank == 0;
    let keeps_file = is_saved && is_maker && own.1 >= LARGE;
    let (file, memory) = own.0.unzip();
    Ok(Window {
        all_mapped: targets.iter().all(|target| target.mapped.is_some()),
        targets,
        all_open: false,
        passive: false,
        used: false,
        stored: false,
        credit: 0,
        epoch: Epoch::None,
        exposure: None,
        flavor,
        comm,
        rank,
        label,
        data,
        control,
        _memory: [memory, block.keep()],
        _file: file.filter(|_| keeps_file),
    })
}

/// One block that rank 0 makes and all map, and the offset of each part in it.
fn share_block(
    core: &mut CoreGuard,
    comm: CommId,
    infos: &[PartInfo],
    control: &Region,
) -> Result<(SharedMemory, Vec<usize>)> {
    if !control.all_mapped() {
        let why = "the ranks do not all share memory; split the communicator with \
                   MPI_COMM_TYPE_SHARED, and keep sm in the btl list";
        return Err(Error::new(ErrorClass::RmaShared, why));
    }
    let align = if infos.iter().all(|info| info.padded != 0) { page_size() } else { 1 };
    let mut total = 0usize;
    let mut next_offset = |info: &PartInfo| {
        let end = total.saturating_add((info.len as usize).next_multiple_of(align));
        std::mem::replace(&mut total, end)
    };
    let offsets = infos.iter().map(&mut next_offset).collect();
    let (label, total) = (core.next_context(comm)?.to_bits(), total.max(1));
    let is_root = core.comm(comm)?.rank() == 0;
    let block = if is_root {
        let (block, group) = (SharedMemory::new(total), core.comm(comm)?.group().clone());
        for name in group.names() {
            let file = block.as_ref().ok().and_then(SharedMemory::file);
            if let Some(link) = core.shared_link(name)
                && let Err(error) = core.send_file(link, label, file)
            {
                tracing::info!("cannot pass the window's memory on: {error}");
            }
        }
        block
    } else {
        core.receive_file(label).and_then(|file| SharedMemory::map(file, total))
    };
    let all = coll::allgather_value(core, comm, u64::from(block.is_ok()))?;
    // If rank 0 has no block, another rank's error says only that no file has come.
    let ours = block.as_ref().err().filter(|_| is_root || all[0] != 0);
    check_all_allocated(all.into_iter(), ours)?;
    Ok((block.expect("the ranks have agreed"), offsets))
}

fn attachments(core: &mut Core, id: WindowId) -> Result<&mut Area> {
    let window = super::window(core, id)?;
    if window.flavor != Flavor::Dynamic {
        return Err(Error::new(ErrorClass::RmaFlavor, "the window is not a dynamic one"));
    }
    let area = window.data.own_area();
    Ok(core.rma.area_mut(area))
}

/// Adds contiguous memory to a dynamic window. Origins name it by its addresses.
pub fn attach(core: &mut Core, id: WindowId, memory: Buffer) -> Result<()> {
    let start = memory.contiguous().expect("attached memory is contiguous").addr() as u64;
    let why = "the memory overlaps some that is attached to the window; detach that first";
    let attached = attachments(core, id)?.attach(start, memory);
    if attached { Ok(()) } else { Err(Error::new(ErrorClass::RmaAttach, why)) }
}

/// Takes the memory that starts at `address` out of a dynamic window.
pub fn detach(core: &mut Core, id: WindowId, address: usize) -> Result<()> {
    let why = format_args!("no memory that is attached to the window starts at {address:#x}");
    let detached = attachments(core, id)?.detach(address as u64);
    if detached { Ok(()) } else { Err(Error::new(ErrorClass::Base, why)) }
}
