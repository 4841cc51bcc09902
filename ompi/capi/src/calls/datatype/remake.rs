//! Builds a datatype again from its constructor's arguments, with other types for the predefined
//! ones. That is how a type lies in a file whose representation has other sizes: displacements that
//! count elements scale with those sizes, and those that count bytes do not.

use std::iter::zip;
use std::sync::Arc;

use opal::class::FastMap;
use opal::datatype::{self, Datatype, GridAxis, MAX_DEPTH, SubarrayAxis};

use super::array::{distribution, storage_order};
use super::bad_argument;
use crate::prelude::*;

pub(in crate::calls) fn remake(
    abi: Abi,
    type_ref: &TypeRef,
    leaf: &mut dyn FnMut(TypeId) -> Result<Datatype>,
) -> Result<Datatype> {
    Remaking { abi, leaf, made: FastMap::default() }.of(type_ref, 0)
}

struct Remaking<'a> {
    abi: Abi,
    leaf: &'a mut dyn FnMut(TypeId) -> Result<Datatype>,
    /// The datatypes that have been rebuilt already, since one may be used many times in another.
    made: FastMap<*const Contents, Datatype>,
}

impl Remaking<'_> {
    fn of(&mut self, type_ref: &TypeRef, depth: usize) -> Result<Datatype> {
        let contents = match type_ref {
            TypeRef::Predefined(id) => return (self.leaf)(*id),
            TypeRef::Derived(datatype, None) => return Ok(datatype.clone()),
            TypeRef::Derived(..) if depth > MAX_DEPTH => {
                return Err(bad_argument(datatype::Error::TooDeep));
            }
            TypeRef::Derived(_, Some(contents)) => contents,
        };
        if let Some(made) = self.made.get(&Arc::as_ptr(contents)) {
            return Ok(made.clone());
        }
        let mut olds = Vec::new();
        for type_ref in &contents.old_types {
            olds.push(self.of(type_ref, depth + 1)?);
        }
        let made = follow(self.abi, contents, &olds)?;
        self.made.insert(Arc::as_ptr(contents), made.clone());
        Ok(made)
    }
}

/// A datatype's recorded arguments, to be taken in the order in which its constructor gave them.
struct Arguments<'a> {
    integers: &'a [i32],
    addresses: &'a [isize],
    large_counts: &'a [isize],
    wide: bool,
}

fn take<'a, T>(from: &mut &'a [T], count: usize) -> &'a [T] {
    from.split_off(..count).expect("the contents have all the constructor's arguments")
}

impl<'a> Arguments<'a> {
    fn ints(&mut self, count: usize) -> &'a [i32] {
        take(&mut self.integers, count)
    }

    fn strides(&mut self, count: usize) -> Vec<isize> {
        match self.wide {
            true => take(&mut self.large_counts, count).into(),
            false => self.ints(count).iter().map(|&value| value as isize).collect(),
        }
    }

    fn counts(&mut self, count: usize) -> Vec<usize> {
        self.strides(count).into_iter().map(|value| value as usize).collect()
    }

    fn count(&mut self) -> usize {
        self.counts(1)[0]
    }

    fn spans(&mut self, count: usize) -> Vec<isize> {
        take(if self.wide { &mut self.large_counts } else { &mut self.addresses }, count).into()
    }
}

#[inline(never)]
fn follow(abi: Abi, contents: &Contents, olds: &[Datatype]) -> Result<Datatype> {
    let Contents { combiner, integers, addresses, large_counts, .. } = contents;
    let mut it = Arguments { integers, addresses, large_counts, wide: !large_counts.is_empty() };
    let made = match *combiner {
        MPI_COMBINER_CONTIGUOUS => Datatype::contiguous(it.count(), &olds[0]),
        MPI_COMBINER_VECTOR => Datatype::vector(it.count(), it.count(), it.strides(1)[0], &olds[0]),
        MPI_COMBINER_HVECTOR => Datatype::hvector(it.count(), it.count(), it.spans(1)[0], &olds[0]),
        MPI_COMBINER_RESIZED => olds[0].resized(it.spans(1)[0], it.spans(1)[0]),
        MPI_COMBINER_INDEXED => {
            let n = it.count();
            Datatype::indexed(zip(it.counts(n), it.strides(n)), &olds[0])
        }
        MPI_COMBINER_HINDEXED => {
            let n = it.count();
            Datatype::hindexed(zip(it.counts(n), it.spans(n)), &olds[0])
        }
        MPI_COMBINER_INDEXED_BLOCK => {
            let n = it.count();
            Datatype::indexed_block(it.count(), it.strides(n), &olds[0])
        }
        MPI_COMBINER_HINDEXED_BLOCK => {
            let n = it.count();
            Datatype::hindexed_block(it.count(), it.spans(n), &olds[0])
        }
        MPI_COMBINER_STRUCT => {
            let n = it.count();
            let fields = zip(zip(it.counts(n), it.spans(n)), olds);
            Datatype::structure(fields.map(|((length, at), member)| (length, at, member)))
        }
        MPI_COMBINER_SUBARRAY => {
            let n = it.ints(1)[0] as usize;
            let axes = zip(zip(it.counts(n), it.counts(n)), it.counts(n));
            let axes: Vec<_> = axes
                .map(|((size, subsize), start)| SubarrayAxis { size, subsize, start })
                .collect();
            Datatype::subarray(&axes, storage_order(abi, it.ints(1)[0])?, &olds[0])
        }
        MPI_COMBINER_DARRAY => {
            let [size, rank, n] = [(); 3].map(|()| it.ints(1)[0] as usize);
            let (sizes, kinds, lengths, grid) = (it.counts(n), it.ints(n), it.ints(n), it.ints(n));
            let axis = |at: usize| {
                let distribution = distribution(abi, kinds[at], lengths[at])?;
                Ok(GridAxis { size: sizes[at], distribution, processes: grid[at] as usize })
            };
            let axes: Vec<_> = (0..n).map(axis).collect::<Result<_>>()?;
            Datatype::darray(size, rank, &axes, storage_order(abi, it.ints(1)[0])?, &olds[0])
        }
        _ => Ok(olds[0].clone()),
    };
    made.map_err(bad_argument)
}
