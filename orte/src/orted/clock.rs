//! Estimates how far the head's clock is ahead of ours, so that the records of all hosts can be put
//! in one order.

#[derive(Default)]
pub struct Clock {
    offset: i64,
}

impl Clock {
    /// Updates the estimate from the times at which we asked, the head read its clock, and the
    /// answer came. The estimate moves only as far as these prove it wrong, so a slow answer does
    /// no harm.
    pub fn offset(&mut self, asked: i64, head: i64, answered: i64) -> i64 {
        self.offset = self.offset.clamp(head - answered.max(asked), head - asked);
        self.offset
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_proof_moves_the_estimate() {
        let mut clock = Clock::default();
        assert_eq!(clock.offset(100, 150, 900), 0);
        assert_eq!(clock.offset(1000, 5005, 1010), 3995);
        assert_eq!(clock.offset(2000, 6900, 3000), 3995);
        assert_eq!(clock.offset(4000, 4005, 4010), 5);
    }
}
