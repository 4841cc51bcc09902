//! Choosing the most nearly cubic grid for a number of ranks.

use crate::{Error, ErrorClass, Result};

/// Fills the zeros of `dims`, largest first, so that the product of all entries is `ranks` and the
/// largest and smallest new entries are as close as can be.
///
/// ```
/// let mut dims = [0; 2];
/// ompi::dims_create(12, &mut dims)?;
/// assert_eq!(dims, [4, 3]);
/// # Ok::<(), ompi::Error>(())
/// ```
pub fn dims_create(ranks: u32, dims: &mut [u32]) -> Result<()> {
    if ranks == 0 {
        return Err(Error::new(ErrorClass::Arg, "a grid needs at least one rank"));
    }
    let free = dims.iter().filter(|&&len| len == 0).count();
    let divide = |rest: u32, &len: &u32| rest.is_multiple_of(len).then(|| rest / len);
    let rest = dims.iter().filter(|&&len| len != 0).try_fold(ranks, divide);
    let Some(rest) = rest.filter(|&rest| free > 0 || rest == 1) else {
        let why = format!("no grid of {ranks} ranks has the dimensions {dims:?}, where 0 is free");
        return Err(Error::new(ErrorClass::Dims, why));
    };
    let mut factors = balanced_factors(rest, free).into_iter();
    for len in dims.iter_mut().filter(|len| **len == 0) {
        *len = factors.next().unwrap_or(1);
    }
    Ok(())
}

/// At most `count` factors of `product` in falling order; the missing ones are 1.
fn balanced_factors(product: u32, count: usize) -> Vec<u32> {
    let small: Vec<_> = (1..=product.isqrt()).filter(|&d| product.is_multiple_of(d)).collect();
    let large = small.iter().rev().map(|d| product / d);
    let mut divisors: Vec<_> = small.iter().copied().chain(large).filter(|&d| d > 1).collect();
    divisors.dedup();
    let mut search =
        Search { divisors, chosen: Vec::new(), best: Vec::new(), best_spread: u32::MAX };
    search.extend(product, count.min(u32::BITS as usize) as u32);
    search.best
}

/// Branch and bound over falling factor lists. Among equal spreads the list with the largest
/// trailing factors wins, as in MPICH and Intel MPI.
struct Search {
    divisors: Vec<u32>,
    chosen: Vec<u32>,
    best: Vec<u32>,
    best_spread: u32,
}

impl Search {
    fn extend(&mut self, rest: u32, slots: u32) {
        if rest == 1 {
            return self.consider(slots);
        }
        let ceiling = self.chosen.last().copied().unwrap_or(rest).min(rest);
        for at in 0..self.divisors.partition_point(|&d| d <= ceiling) {
            let factor = self.divisors[at];
            if !rest.is_multiple_of(factor) || factor.saturating_pow(slots) < rest {
                continue;
            }
            if !self.could_improve(factor, rest / factor, slots - 1) {
                break;
            }
            self.chosen.push(factor);
            self.extend(rest / factor, slots - 1);
            self.chosen.pop();
        }
    }

    /// To match the best list, every remaining factor must be close enough to the largest.
    fn could_improve(&self, next: u32, rest: u32, slots: u32) -> bool {
        let largest = self.chosen.first().copied().unwrap_or(next);
        largest.saturating_sub(self.best_spread).saturating_pow(slots) <= rest
    }

    fn consider(&mut self, unused_slots: u32) {
        let (Some(&largest), Some(&last)) = (self.chosen.first(), self.chosen.last()) else {
            return;
        };
        let spread = largest - if unused_slots > 0 { 1 } else { last };
        // A shorter list ends in more ones.
        let ends_larger = || {
            let lengths = self.chosen.len().cmp(&self.best.len());
            lengths.then_with(|| self.chosen.iter().rev().cmp(self.best.iter().rev())).is_gt()
        };
        if spread < self.best_spread || spread == self.best_spread && ends_larger() {
            self.best_spread = spread;
            self.best.clone_from(&self.chosen);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled(ranks: u32, dims: &[u32]) -> Result<Vec<u32>, ErrorClass> {
        let mut dims = dims.to_vec();
        dims_create(ranks, &mut dims).map(|()| dims).map_err(|error| error.class())
    }

    /// Every falling list of `count` factors, smallest leading factors first.
    fn all_lists(product: u32, count: usize, ceiling: u32) -> Vec<Vec<u32>> {
        if count == 0 {
            return if product == 1 { vec![vec![]] } else { vec![] };
        }
        let firsts = (1..=ceiling.min(product)).filter(|&d| product.is_multiple_of(d));
        let lists = |d| {
            all_lists(product / d, count - 1, d)
                .into_iter()
                .map(move |tail| [vec![d], tail].concat())
        };
        firsts.flat_map(lists).collect()
    }

    #[test]
    fn fixed_entries_stay() {
        assert_eq!(filled(6, &[0, 3, 0]), Ok(vec![2, 3, 1]));
        assert_eq!(filled(6, &[2, 3]), Ok(vec![2, 3]));
        assert_eq!(filled(1, &[]), Ok(vec![]));
        assert_eq!(filled(7, &[0, 3, 0]), Err(ErrorClass::Dims));
        assert_eq!(filled(12, &[2, 3]), Err(ErrorClass::Dims));
        assert_eq!(filled(0, &[0]), Err(ErrorClass::Arg));
    }

    #[test]
    fn the_spread_is_the_least_possible() {
        for ranks in 1..=1500 {
            for count in 1..=5 {
                let best = all_lists(ranks, count, ranks).into_iter().min_by_key(|dims| {
                    let rising: Vec<_> = dims.iter().rev().copied().collect();
                    (dims[0] - dims[count - 1], std::cmp::Reverse(rising))
                });
                assert_eq!(filled(ranks, &vec![0; count]).ok(), best, "{ranks} in {count}");
            }
        }
    }

    #[test]
    fn a_tie_goes_to_the_larger_last_entry() {
        assert_eq!(filled(360, &[0; 3]), Ok(vec![10, 6, 6]));
    }

    #[test]
    fn large_counts_are_factored() {
        for ranks in [2_095_133_040, 2_147_483_647, 1 << 30, 2 * 1_073_741_789] {
            for count in [2, 3, 6, 12, 1000] {
                let dims = filled(ranks, &vec![0; count]).unwrap();
                assert_eq!(dims.iter().product::<u32>(), ranks);
                assert!(dims.is_sorted_by(|a, b| a >= b));
            }
        }
    }
}
