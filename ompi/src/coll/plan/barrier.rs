//! Barrier.

use super::schedule::Schedule;
use super::team::{Team, distances};

/// Dissemination: each round doubles the number of members that this one has heard from.
pub(crate) fn barrier(plan: &mut Schedule, team: impl Team) {
    for distance in distances(team.size()) {
        plan.signal(team.address(team.ahead(distance)), team.address(team.behind(distance)));
    }
}
