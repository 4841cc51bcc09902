//! Prefix reductions.

use super::fold::Partial;
use super::schedule::Schedule;
use super::span::Span;
use super::team::{Team, distances};

pub(crate) fn scan(plan: &mut Schedule, team: impl Team, input: Span, output: Span) {
    scan_from(plan, team, 0, input, output);
}

/// Shifts each input to the next member, and scans what arrived. Member 0's output is not touched.
pub(crate) fn exscan(plan: &mut Schedule, team: impl Team, input: Span, output: Span) {
    let me = team.me();
    if me + 1 < team.size() {
        plan.send(team.address(me + 1), input);
    }
    if me == 0 {
        return plan.wait();
    }
    let shifted = if input == output { plan.scratch(input.len) } else { output };
    plan.recv(team.address(me - 1), shifted);
    plan.wait();
    scan_from(plan, team, 1, shifted, output);
}

/// A scan over the members from `first` on. Each round doubles the run that a result covers.
fn scan_from(plan: &mut Schedule, team: impl Team, first: u32, input: Span, output: Span) {
    let me = team.me();
    let mut partial = Partial::new(input, output);
    for distance in distances(team.size() - first) {
        if me + distance < team.size() {
            plan.send(team.address(me + distance), partial.now());
        }
        if me >= first + distance {
            partial.combine_all(plan, team.address(me - distance), true);
        }
    }
    plan.copy(partial.now(), output);
    plan.wait();
}
