//! Follows one name or file through the logs of all hosts, to tell if somebody else has changed it.

/// Records of two hosts that are closer than this, in nanoseconds, may be in the wrong order. That
/// holds across a cut too, since one host's ranks go on before another host has ended its log.
const SLACK: i64 = 1_000_000_000;

/// Where and when a record was written.
#[derive(Debug, Clone, Copy)]
pub struct Moment {
    /// The index of the record's log. `host` is the index of the first log of the same host.
    pub log: usize,
    pub host: usize,
    pub epoch: u64,
    pub time: i64,
}

#[derive(Debug)]
pub struct Provenance<T> {
    /// The changes that have been announced, and whose outcome has not been recorded.
    open: Vec<Moment>,
    /// The last state that each log which took part in the latest changes has seen.
    outcomes: Vec<(Moment, T)>,
    /// The epoch and the time up to which the job may have made changes whose outcome is unknown.
    unknown_until: Option<(u64, i64)>,
    /// Whether somebody else made a change: one of the job's began from a state that it had not left.
    pub changed_by_others: bool,
}

impl<T> Default for Provenance<T> {
    fn default() -> Self {
        Self {
            open: Vec::new(),
            outcomes: Vec::new(),
            unknown_until: None,
            changed_by_others: false,
        }
    }
}

impl<T: PartialEq> Provenance<T> {
    pub fn begin(&mut self, at: Moment, before: &T) {
        let is_near =
            |(other, _): &(Moment, T)| other.host != at.host && at.time - other.time < SLACK;
        if self.open.is_empty() && !self.outcomes.iter().any(is_near) {
            self.changed_by_others |= self.unknown_until.is_none() && !self.has_left(before);
            self.outcomes.clear();
        }
        // What was unknown in an earlier epoch has now been observed.
        self.unknown_until.take_if(|(epoch, _)| *epoch < at.epoch);
        self.open.retain(|other| other.epoch == at.epoch && other.log != at.log);
        self.open.push(at);
    }

    pub fn end(&mut self, at: Moment, after: T) {
        self.open.retain(|other| other.log != at.log);
        self.outcomes.retain(|(other, _)| other.log != at.log);
        self.outcomes.push((at, after));
    }

    pub fn is_open_in(&self, log: usize) -> bool {
        self.open.iter().any(|it| it.log == log)
    }

    /// Notes that a log of this epoch has ended without the outcome of changes made up to `until`.
    pub fn lose_outcome(&mut self, epoch: u64, until: i64) {
        self.unknown_until = self.unknown_until.max(Some((epoch, until)));
    }

    fn has_left(&self, state: &T) -> bool {
        self.outcomes.is_empty() || self.outcomes.iter().any(|(_, outcome)| outcome == state)
    }

    /// Whether the job's changes alone explain the state `now`, which arose at the time `changed`.
    pub fn explains(&self, now: &T, changed: i64) -> bool {
        let is_known = self.outcomes.iter().any(|(_, outcome)| outcome == now);
        !self.changed_by_others
            && self.unknown_until.map_or(self.has_left(now), |it| is_known || changed <= it.1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(log: usize, epoch: u64, seconds: i64) -> Moment {
        Moment { log, host: log, epoch, time: seconds * SLACK }
    }

    #[test]
    fn a_change_between_two_of_ours_is_noticed() {
        for (between, is_ours) in [('b', true), ('x', false)] {
            let mut provenance = Provenance::default();
            provenance.begin(at(0, 1, 0), &'a');
            provenance.end(at(0, 1, 1), 'b');
            provenance.begin(at(1, 1, 5), &between);
            provenance.end(at(1, 1, 6), 'c');
            assert_eq!(provenance.explains(&'c', 0), is_ours);
            assert!(!provenance.explains(&'b', 0));
        }
    }

    #[test]
    fn hosts_that_change_it_together_see_each_other() {
        let mut provenance = Provenance::default();
        provenance.begin(at(0, 1, 0), &'a');
        provenance.begin(at(1, 1, 3), &'b');
        provenance.end(at(1, 1, 4), 'd');
        provenance.end(at(0, 1, 4), 'c');
        assert!(provenance.explains(&'d', 0) && !provenance.explains(&'x', 0));
    }

    #[test]
    fn a_host_that_is_late_for_a_cut_sees_the_next_epoch_s_change() {
        let mut provenance = Provenance::default();
        provenance.begin(at(0, 1, 0), &'a');
        provenance.end(at(0, 1, 6), 'c');
        provenance.begin(at(1, 2, 5), &'b');
        provenance.end(at(1, 2, 7), 'c');
        assert!(provenance.explains(&'c', 0));
    }

    #[test]
    fn a_lost_host_explains_only_what_is_older_than_its_loss() {
        let mut provenance = Provenance::default();
        provenance.begin(at(0, 1, 0), &'a');
        provenance.lose_outcome(1, 10);
        assert!(provenance.explains(&'b', 10) && !provenance.explains(&'b', 11));
        provenance.begin(at(1, 2, 20), &'b');
        provenance.end(at(1, 2, 21), 'a');
        assert!(provenance.explains(&'a', 0) && !provenance.explains(&'b', 0));
    }
}
