//! Makes a datatype again from its recipe, with other types for the predefined ones. That is how a
//! type lies in a file whose representation has other sizes: counts scale, and bytes do not.

use std::iter::zip;
use std::sync::Arc;

use opal::class::FastMap;
use opal::datatype::{self, Datatype, GridAxis, MAX_DEPTH, SubarrayAxis};

use super::array::{distribution, storage_order};
use super::bad_argument;
use crate::prelude::*;

pub(in crate::calls) fn remake(
    abi: Abi,
    ingredient: &Ingredient,
    leaf: &mut dyn FnMut(TypeId) -> Result<Datatype>,
) -> Result<Datatype> {
    Remaking { abi, leaf, made: FastMap::default() }.of(ingredient, 0)
}

struct Remaking<'a> {
    abi: Abi,
    leaf: &'a mut dyn FnMut(TypeId) -> Result<Datatype>,
    /// By recipe, since one may be an ingredient many times over.
    made: FastMap<*const Recipe, Datatype>,
}

impl Remaking<'_> {
    fn of(&mut self, ingredient: &Ingredient, depth: usize) -> Result<Datatype> {
        let recipe = match ingredient {
            Ingredient::Predefined(id) => return (self.leaf)(*id),
            Ingredient::Derived(datatype, None) => return Ok(datatype.clone()),
            Ingredient::Derived(..) if depth > MAX_DEPTH => {
                return Err(bad_argument(datatype::Error::TooDeep));
            }
            Ingredient::Derived(_, Some(recipe)) => recipe,
        };
        if let Some(made) = self.made.get(&Arc::as_ptr(recipe)) {
            return Ok(made.clone());
        }
        let mut olds = Vec::new();
        for ingredient in &recipe.ingredients {
            olds.push(self.of(ingredient, depth + 1)?);
        }
        let made = follow(self.abi, recipe, &olds)?;
        self.made.insert(Arc::as_ptr(recipe), made.clone());
        Ok(made)
    }
}

/// A recipe's arguments, to be taken in the order in which its constructor gave them.
struct Arguments<'a> {
    integers: &'a [i32],
    addresses: &'a [isize],
    large_counts: &'a [isize],
    wide: bool,
}

fn take<'a, T>(from: &mut &'a [T], count: usize) -> &'a [T] {
    from.split_off(..count).expect("a recipe has all its constructor's arguments")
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
fn follow(abi: Abi, recipe: &Recipe, olds: &[Datatype]) -> Result<Datatype> {
    let Recipe { combiner, integers, addresses, large_counts, .. } = recipe;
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
