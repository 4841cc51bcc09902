//! Lets the budget grow for a receiver that never waits for long, because other messages keep
//! coming, while it asks in vain for a later message of a sender that it holds up. No survey can
//! find that stall, since the job's traffic never stops.

use std::time::{Duration, Instant};

use super::partners::{self, Partners};
use super::{EXAMINE_EVERY, watch};
use crate::core::Core;
use crate::mtl::{FlowControl, Waiting};

/// The unit of the times below is `mtl_flowctl_stall`, but at least this.
const SHORTEST_UNIT: Duration = Duration::from_secs(1);

/// How long the receiver must ask for a held-up sender by name, or else for any sender, before its
/// budget grows.
const UNITS_BY_NAME: u32 = 10;
const UNITS_BY_WILDCARD: u32 = 120;

/// When a sender has been held up this long for whatever reason, the user is told.
const UNITS_TO_NOTICE: u32 = 600;

/// A stretch of time in which no sender that we hold up has got any further.
pub(super) struct HoldUp {
    /// The count of deferred payloads, which changes when such a sender does get further.
    mark: u64,
    looked: Instant,
    /// The time that the program has spent waiting, and the parts of it spent asking in each way.
    waited: Duration,
    by_name: Duration,
    by_wildcard: Duration,
}

/// Notes that the program waits, in a wait that has `lasted` so long.
pub(super) fn watch_for_livelock(core: &mut Core, lasted: Duration, now: Instant) {
    if core.mtl.oldest_deferred_link().is_none() {
        return;
    }
    let unit = core.mtl.limits().stall.max(SHORTEST_UNIT);
    let mark = core.mtl.deferred_so_far();
    let Some(hold_up) = watch(core).hold_up.as_mut().filter(|it| it.mark == mark) else {
        let [waited, by_name, by_wildcard] = [Duration::ZERO; 3];
        watch(core).hold_up = Some(HoldUp { mark, looked: now, waited, by_name, by_wildcard });
        return;
    };
    // Most of a longer gap was spent computing.
    let gap = (now - hold_up.looked).min(SHORTEST_UNIT);
    if gap < EXAMINE_EVERY {
        return;
    }
    hold_up.looked = now;
    // A long wait is left to the survey.
    let partners =
        if lasted < unit { partners::current_partners(core) } else { Partners::default() };
    let is_named = super::holds_up_one_of(core, &partners);
    let Some(hold_up) = &mut watch(core).hold_up else { return };
    hold_up.waited += gap;
    hold_up.by_name += gap * u32::from(is_named);
    hold_up.by_wildcard += gap * u32::from(partners.anybody);
    if hold_up.by_name >= unit * UNITS_BY_NAME || hold_up.by_wildcard >= unit * UNITS_BY_WILDCARD {
        watch(core).hold_up = None;
        super::grow_budget(core, Waiting::Uncertain);
    } else if hold_up.waited >= unit * UNITS_TO_NOTICE
        && watch(core).told.is_none()
        && let Some(flood) = super::describe_flood(core)
    {
        super::warn(core, None, &flood, "unless a rank is only late, raise mtl_flowctl_budget");
    }
}
