//! Whether a collective access goes through aggregators, and which of them takes which bytes.
//!
//! The file is cut into stripes, which go to the aggregators round-robin; a round is one stripe for
//! each. Every rank computes the plan from the same summaries. Nothing here communicates.

use std::ops::Range;

use super::direct::GAP;

/// Pieces this long are moved faster by their own rank.
const LARGE_PIECE: u64 = 128 << 10;

/// What one rank is about to access.
#[derive(Clone, Debug, Default)]
pub(super) struct Summary {
    /// The part of the file that holds its bytes.
    pub bounds: Range<u64>,
    pub bytes: u64,
    pub pieces: u64,
}

pub(super) struct Plan {
    pub aggregators: Vec<u32>,
    /// The bounds of each rank's access, followed by the bounds of all of them together.
    bounds: Vec<Range<u64>>,
    stripe: u64,
}

impl Plan {
    /// Returns `None` if independent access is faster. `forced` overrules that, unless the pieces
    /// are sparse.
    pub fn new(ranks: &[Summary], stripe: u64, aggregators: &[u32], forced: bool) -> Option<Self> {
        let mut busy: Vec<&Summary> = ranks.iter().filter(|rank| rank.bytes > 0).collect();
        busy.sort_unstable_by_key(|rank| rank.bounds.start);
        let start = busy.first()?.bounds.start;
        let (mut end, mut spanned, mut interleaved) = (start, 0, false);
        let (mut bytes, mut pieces, mut messages) = (0u128, 0u128, 0u128);
        for Summary { bounds, bytes: own_bytes, pieces: own_pieces } in busy {
            interleaved |= bounds.start < end;
            spanned += bounds.end.saturating_sub(bounds.start.max(end));
            end = end.max(bounds.end);
            bytes += u128::from(*own_bytes);
            pieces += u128::from(*own_pieces);
            messages += u128::from((bounds.end - bounds.start) / stripe);
        }
        let is_dense = bytes + pieces * GAP as u128 >= spanned.into();
        let pays = interleaved && bytes / pieces < LARGE_PIECE.into() && messages <= pieces;
        (is_dense && (pays || forced)).then(|| Self {
            aggregators: aggregators.into(),
            bounds: ranks.iter().map(|rank| rank.bounds.clone()).chain(Some(start..end)).collect(),
            stripe,
        })
    }

    fn round_len(&self) -> u64 {
        self.stripe * self.aggregators.len() as u64
    }

    /// The first round from `from` on in which some rank may have bytes.
    pub fn round_from(&self, from: u64) -> Option<u64> {
        let (len, ranks) = (self.round_len(), &self.bounds[..self.bounds.len() - 1]);
        let left = ranks.iter().filter(|it| !it.is_empty() && (it.end - 1) / len >= from);
        left.map(|bounds| from.max(bounds.start / len)).min()
    }

    /// An aggregator's stripe in a round, clipped to the bounds of the access. It may be empty.
    pub fn stripe(&self, round: u64, aggregator: usize) -> Range<u64> {
        let start = round * self.round_len() + aggregator as u64 * self.stripe;
        let all = &self.bounds[self.bounds.len() - 1];
        start.max(all.start)..(start + self.stripe).min(all.end)
    }

    /// Whether a rank's bounds overlap a stripe, so that it sends that aggregator a list of runs.
    pub fn meets(&self, rank: u32, stripe: &Range<u64>) -> bool {
        let bounds = &self.bounds[rank as usize];
        bounds.start.max(stripe.start) < bounds.end.min(stripe.end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STRIPE: u64 = 1 << 20;

    fn strided(start: u64, len: u64, stride: u64, pieces: u64) -> Summary {
        Summary { bounds: start..start + (pieces - 1) * stride + len, bytes: len * pieces, pieces }
    }

    fn plan(ranks: &[Summary]) -> Option<Plan> {
        Plan::new(ranks, STRIPE, &[0, 1], false)
    }

    #[test]
    fn only_small_dense_interleaved_pieces_are_gathered() {
        let pair = |len, stride| [strided(0, len, stride, 1000), strided(len, len, stride, 1000)];
        assert!(plan(&pair(8, 16)).is_some());
        assert!(plan(&pair(32 << 10, 64 << 10)).is_some());
        assert!(plan(&pair(256 << 10, 512 << 10)).is_none());
        assert!(plan(&pair(8, 1 << 30)).is_none());
        assert!(plan(&[Summary::default(), Summary::default()]).is_none());
        let apart = [strided(0, 8, 16, 1000), strided(16000, 8, 16, 1000)];
        assert!(plan(&apart).is_none());
        assert!(Plan::new(&apart, STRIPE, &[0], true).is_some());
    }

    #[test]
    fn rounds_in_which_nobody_has_bytes_are_skipped() {
        let far = 1 << 50;
        let plan = plan(&[0, 8, far, far + 8].map(|start| strided(start, 8, 16, 100))).unwrap();
        let last = far / (2 * STRIPE);
        assert_eq!([0, 1, last + 1].map(|from| plan.round_from(from)), [Some(0), Some(last), None]);
        assert_eq!(plan.stripe(last, 0), far..far + 1600);
        assert!(plan.meets(2, &plan.stripe(last, 0)) && !plan.meets(1, &plan.stripe(last, 0)));
        assert!(!plan.meets(3, &plan.stripe(last, 1)));
    }
}
