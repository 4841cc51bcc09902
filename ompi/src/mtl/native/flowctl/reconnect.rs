//! Recovery of a link that has broken. Its new connection is the alarm at both ends. The fan-in and
//! the fan-out each carry the last sequence number received, from which the other end replays.

use opal::btl::{LinkEvent, LinkId, Reconnect};
use opal::class::FastMap;

use super::recovery::{Place, Recovery, Step};
use crate::mtl::Fault;

/// For each link that has had a connection, its machine and the last number that the peer received.
#[derive(Default)]
pub(crate) struct Reconnects(FastMap<u32, (Recovery, u64)>);

impl Reconnects {
    /// Takes the next step if `event` is a new connection or the peer's signal, and ignores others.
    pub fn on_link_event(
        &mut self,
        btl: &mut impl Reconnect,
        link: LinkId,
        event: &LinkEvent,
    ) -> Result<(), Fault> {
        let (recovery, theirs) = match *event {
            LinkEvent::Connected { epoch, leads } => {
                let new = || (Recovery::new(Place::of_pair(leads)), 0);
                let (recovery, theirs) = self.0.entry(link.0).or_insert_with(new);
                recovery.alarm(epoch);
                (recovery, *theirs)
            }
            // To the root the signal is the fan-in, and to its child the fan-out.
            LinkEvent::Signal([epoch, number]) => {
                let known = self.0.get_mut(&link.0);
                let (recovery, theirs) = known.ok_or(Fault("a signal before any connection"))?;
                if epoch == recovery.epoch() {
                    *theirs = number;
                }
                recovery.fan_in(0, epoch);
                recovery.fan_out(epoch);
                (recovery, *theirs)
            }
            _ => return Ok(()),
        };
        let Some(step) = recovery.step(true) else { return Ok(()) };
        if step == Step::Report || recovery.is_root() {
            let ours = btl.received(link);
            btl.signal(link, [recovery.epoch(), ours]);
        }
        if step == Step::Release && !btl.replay(link, theirs) {
            return Err(Fault("a request to replay what was never sent"));
        }
        Ok(())
    }
}
