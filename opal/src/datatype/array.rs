//! Constructors for parts of multidimensional arrays, written in terms of the simpler ones.

use super::{Datatype, Error};

/// Which axis of an array varies fastest in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// The last axis, as in C and Rust.
    C,
    /// The first axis, as in Fortran.
    Fortran,
}

/// One axis of a [subarray](Datatype::subarray).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SubarrayAxis {
    /// The whole array's length along this axis.
    pub size: usize,
    /// The subarray's length.
    pub subsize: usize,
    /// The index at which the subarray starts.
    pub start: usize,
}

/// How one axis of a [distributed array](Datatype::darray) is dealt out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Distribution {
    /// One block to each process; by default, the shortest that covers the axis.
    Block(Option<usize>),
    /// Blocks to each process in turn; by default, of one element.
    Cyclic(Option<usize>),
    /// The axis is not divided.
    None,
}

/// One axis of a [distributed array](Datatype::darray).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GridAxis {
    /// The whole array's length along this axis.
    pub size: usize,
    /// How the axis is dealt out to the processes.
    pub distribution: Distribution,
    /// The length of the process grid along this axis.
    pub processes: usize,
}

/// A selection from the indices `0..size`: blocks of `length`, which start at `first` and then
/// after every `period`.
struct Selection {
    size: usize,
    first: usize,
    length: usize,
    period: usize,
}

impl Datatype {
    /// A rectangular part of an array of `old`. Its extent is the whole array's.
    pub fn subarray(
        axes: &[SubarrayAxis],
        order: Order,
        old: &Datatype,
    ) -> Result<Datatype, Error> {
        let mut selections = Vec::with_capacity(axes.len());
        for (axis, &SubarrayAxis { size, subsize, start }) in axes.iter().enumerate() {
            if subsize > size || start > size - subsize {
                return Err(Error::Invalid(format!(
                    "in dimension {axis}, start {start} plus subsize {subsize} exceeds size {size}"
                )));
            }
            selections.push(Selection { size, first: start, length: subsize, period: size });
        }
        select(selections, order, old)
    }

    /// The part of a distributed array of `old` that `rank` holds, in a grid of `processes`
    /// numbered by rows. Its extent is the whole array's.
    pub fn darray(
        processes: usize,
        rank: usize,
        axes: &[GridAxis],
        order: Order,
        old: &Datatype,
    ) -> Result<Datatype, Error> {
        let grid = axes.iter().fold(1, |grid, axis| axis.processes.saturating_mul(grid));
        if grid != processes {
            return Err(Error::Invalid(format!(
                "the process grid has {grid} places, but size is {processes}; make them equal"
            )));
        }
        if rank >= processes {
            return Err(Error::Invalid(format!("rank {rank} is not below size {processes}")));
        }
        let mut selections = Vec::with_capacity(axes.len());
        let mut ranks_per_step = processes;
        for (index, axis) in axes.iter().enumerate() {
            ranks_per_step /= axis.processes;
            let share = axis.share(rank / ranks_per_step % axis.processes);
            selections
                .push(share.map_err(|why| Error::Invalid(format!("in dimension {index}, {why}")))?);
        }
        select(selections, order, old)
    }
}

impl GridAxis {
    /// The indices held by the process at `coordinate`.
    fn share(&self, coordinate: usize) -> Result<Selection, String> {
        let GridAxis { size, distribution, processes } = *self;
        let length = match distribution {
            Distribution::Block(Some(0)) | Distribution::Cyclic(Some(0)) => {
                return Err("the block length must be positive".into());
            }
            Distribution::Block(Some(length)) if length.saturating_mul(processes) < size => {
                return Err(format!("{processes} blocks of {length} do not cover size {size}"));
            }
            Distribution::None if processes != 1 => {
                return Err(format!("an undistributed axis needs 1 process, not {processes}"));
            }
            Distribution::Block(length) => length.unwrap_or(size.div_ceil(processes)),
            Distribution::Cyclic(length) => length.unwrap_or(1),
            Distribution::None => size,
        };
        let first = length.saturating_mul(coordinate).min(size);
        Ok(Selection { size, first, length, period: length.saturating_mul(processes).min(size) })
    }
}

fn select(mut axes: Vec<Selection>, order: Order, old: &Datatype) -> Result<Datatype, Error> {
    if axes.is_empty() {
        return Err(Error::Invalid("an array needs at least one dimension".into()));
    }
    if order == Order::C {
        axes.reverse();
    }
    axes.iter().try_fold(old.clone(), |inner, axis| axis.of(&inner))
}

impl Selection {
    /// The selected elements of a row of `element`, with the whole row's extent.
    fn of(&self, element: &Datatype) -> Result<Datatype, Error> {
        let Selection { size, first, length, period } = *self;
        let available = size - first;
        let whole = match available.checked_sub(length) {
            Some(beyond) if length > 0 => beyond / period + 1,
            _ => 0,
        };
        let tail_at = first.saturating_add(whole.saturating_mul(period)).min(size);
        let tail = (size - tail_at).min(length);
        let blocks = Datatype::hvector(whole, length, element.extents(period)?, element)?;
        let fields =
            [(1, element.extents(first)?, &blocks), (tail, element.extents(tail_at)?, element)];
        Datatype::structure(fields)?.resized(0, element.extents(size)?)
    }
}
