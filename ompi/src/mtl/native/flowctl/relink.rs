//! Recovery of a link. Its new connection is the alarm at both ends. The fan-in and the fan-out
//! each carry the last number received, from which the other end replays.

use opal::btl::{LinkId, Reconnect, Signal};

use super::recovery::{Place, Recovery, Step};
use crate::mtl::native::{Fault, Mtl};

impl Mtl {
    /// `link` has a new connection, which is paused.
    pub fn on_connected(
        &mut self,
        btl: &mut impl Reconnect,
        link: LinkId,
        epoch: u64,
        leads: bool,
    ) -> Result<(), Fault> {
        let slot = &mut self.machines(link).link;
        slot.get_or_insert_with(|| (Recovery::new(Place::of_pair(leads)), 0)).0.alarm(epoch);
        self.rejoin(btl, link)
    }

    /// `link` has a new connection, which its transport joins. The peer may now need answers.
    pub fn on_met(&mut self, link: LinkId) {
        self.machines(link);
    }

    /// The peer's signal has come: to the root the fan-in, and to its child the fan-out.
    pub fn on_signal(
        &mut self,
        btl: &mut impl Reconnect,
        link: LinkId,
        [epoch, number]: Signal,
    ) -> Result<(), Fault> {
        let Some((recovery, theirs)) = &mut self.machines(link).link else {
            return Err(Fault("a signal before any connection"));
        };
        if epoch == recovery.epoch() {
            *theirs = number;
        }
        recovery.fan_in(0, epoch);
        recovery.fan_out(epoch);
        self.rejoin(btl, link)
    }

    fn rejoin(&mut self, btl: &mut impl Reconnect, link: LinkId) -> Result<(), Fault> {
        let Some((recovery, theirs)) = &mut self.machines(link).link else { return Ok(()) };
        let Some(step) = recovery.step(true) else { return Ok(()) };
        if step == Step::Report || recovery.is_root() {
            let ours = btl.received(link);
            btl.signal(link, [recovery.epoch(), ours]);
        }
        if step == Step::Release && !btl.replay(link, *theirs) {
            return Err(Fault("a request to replay what was never sent"));
        }
        Ok(())
    }
}
