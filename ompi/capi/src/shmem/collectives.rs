//! Collectives over a team or an active set. Each gives 0, which is what a team's form returns.

use opal::datatype::Primitive;
use opal::op::Op;
use oshmem::engine::{Checked, Misuse, Team};

use super::constants::SHMEM_THREAD_MULTIPLE;
use super::handles::Handle;
use super::state::Shmem;

/// The PEs that make a call.
#[derive(Clone, Copy)]
pub enum Participants {
    Team(Handle),
    /// `PE_start`, `logPE_stride`, `PE_size` and `pSync`.
    Set(i32, i32, i32, *mut i64),
}

impl Participants {
    #[inline(always)]
    fn team(self, shmem: &Shmem) -> Checked<&Team> {
        match self {
            Self::Team(team) => shmem.team("team", team),
            Self::Set(start, log_stride, size, sync) => {
                let (teams, pe) = (&shmem.predefined, &shmem.pe);
                match shmem.thread_level {
                    SHMEM_THREAD_MULTIPLE => {
                        teams.active_set_with(pe, (start, log_stride, size), sync.cast())
                    }
                    _ => teams.active_set(pe, start, log_stride, size),
                }
            }
        }
    }
}

/// The arrays of a call, without their type.
pub struct Data {
    dest: *mut u8,
    source: *const u8,
    width: usize,
    count: usize,
}

impl Data {
    #[inline(always)]
    pub fn of<T>(dest: *mut T, source: *const T, count: usize) -> Self {
        Self { dest: dest.cast(), source: source.cast(), width: size_of::<T>(), count }
    }
}

/// What a reduction's pointers point to.
pub trait Number {
    const PRIMITIVE: Primitive;
}

pub enum LongDouble {}
pub enum ComplexF32 {}
pub enum ComplexF64 {}

macro_rules! numbers {
    ($($number:ty: $primitive:ident),+) => {$(
        impl Number for $number {
            const PRIMITIVE: Primitive = Primitive::$primitive;
        }
    )+};
}

numbers!(i8: I8, i16: I16, i32: I32, i64: I64, u8: U8, u16: U16, u32: U32, u64: U64);
numbers!(f32: F32, f64: F64, LongDouble: LongDouble, ComplexF32: ComplexF32, ComplexF64: ComplexF64);

pub fn sync(shmem: &Shmem, participants: Participants) -> Checked<i32> {
    participants.team(shmem)?.sync(&shmem.pe).map(|()| 0)
}

pub fn barrier(shmem: &Shmem, participants: Participants) -> Checked<i32> {
    participants.team(shmem)?.barrier(&shmem.pe).map(|()| 0)
}

#[inline(never)]
pub unsafe fn broadcast(
    shmem: &Shmem,
    participants: Participants,
    data: Data,
    root: i32,
) -> Checked<i32> {
    let (team, Data { dest, source, width, count }) = (participants.team(shmem)?, data);
    // SAFETY: the program guarantees room for the elements in both arrays.
    unsafe {
        match participants {
            Participants::Team(_) => team.broadcast(&shmem.pe, dest, source, width, count, root)?,
            Participants::Set(..) => {
                team.broadcast_to_others(&shmem.pe, dest, source, width, count, root)?
            }
        }
    }
    Ok(0)
}

#[inline(never)]
pub unsafe fn collect(shmem: &Shmem, participants: Participants, data: Data) -> Checked<i32> {
    let (team, Data { dest, source, width, count }) = (participants.team(shmem)?, data);
    // SAFETY: the program guarantees room for the elements in both arrays.
    unsafe { team.collect(&shmem.pe, dest, source, width, count) }.map(|()| 0)
}

#[inline(never)]
pub unsafe fn fcollect(shmem: &Shmem, participants: Participants, data: Data) -> Checked<i32> {
    let (team, Data { dest, source, width, count }) = (participants.team(shmem)?, data);
    // SAFETY: the program guarantees room for the elements in both arrays.
    unsafe { team.fcollect(&shmem.pe, dest, source, width, count) }.map(|()| 0)
}

#[inline(always)]
pub unsafe fn alltoall(shmem: &Shmem, participants: Participants, data: Data) -> Checked<i32> {
    // SAFETY: the program guarantees room for the elements in both arrays.
    unsafe { alltoalls(shmem, participants, data, 1, 1) }
}

#[inline(never)]
pub unsafe fn alltoalls(
    shmem: &Shmem,
    participants: Participants,
    data: Data,
    dst: isize,
    sst: isize,
) -> Checked<i32> {
    let (team, Data { dest, source, width, count }) = (participants.team(shmem)?, data);
    // SAFETY: the program guarantees room for the elements in both arrays.
    unsafe { team.alltoalls(&shmem.pe, dest, source, [dst, sst], width, count) }.map(|()| 0)
}

#[inline(always)]
pub unsafe fn reduce<T: Number>(
    shmem: &Shmem,
    team: Handle,
    dest: *mut T,
    source: *const T,
    count: usize,
    op: Op,
) -> Checked<i32> {
    // SAFETY: the program guarantees room for the elements in both arrays.
    unsafe {
        combine(shmem, Participants::Team(team), Data::of(dest, source, count), op, T::PRIMITIVE)
    }
}

#[inline(always)]
pub unsafe fn to_all<T: Number>(
    shmem: &Shmem,
    participants: Participants,
    dest: *mut T,
    source: *const T,
    count: i32,
    op: Op,
) -> Checked<i32> {
    let count = usize::try_from(count).map_err(|_| negative(count))?;
    // SAFETY: the program guarantees room for the elements in both arrays.
    unsafe { combine(shmem, participants, Data::of(dest, source, count), op, T::PRIMITIVE) }
}

#[cold]
fn negative(count: i32) -> Box<Misuse> {
    Misuse::new("nreduce", format_args!("is {count}, but must not be negative"))
}

#[inline(never)]
unsafe fn combine(
    shmem: &Shmem,
    participants: Participants,
    data: Data,
    op: Op,
    primitive: Primitive,
) -> Checked<i32> {
    let (team, Data { dest, source, count, .. }) = (participants.team(shmem)?, data);
    // SAFETY: the program guarantees room for the elements in both arrays.
    unsafe { team.reduce(&shmem.pe, dest, source, count, op, primitive) }.map(|()| 0)
}
