//! The list of the layers' states, and which layer hears of each event of the core.

use opal::btl::LinkId;

use crate::core::hooks::{Hooks, Upper};
use crate::core::{Awaited, Core};
use crate::request::{Context, Envelope};
use crate::{coll, comm, diagnosis, dpm, interjob, io, pt2pt, stall, win};

/// Declares a struct each of whose fields is found by its type.
macro_rules! states {
    ($(#[$attribute:meta])* $name:ident { $($field:ident: $type:ty),+ $(,)? }) => {
        #[derive(Default)]
        $(#[$attribute])*
        pub(crate) struct $name { $($field: $type,)+ }
        $(impl AsRef<$type> for $name {
            #[inline(always)]
            fn as_ref(&self) -> &$type { &self.$field }
        }
        impl AsMut<$type> for $name {
            #[inline(always)]
            fn as_mut(&mut self) -> &mut $type { &mut self.$field }
        })+
    };
}

states!(PerProcess {
    buffers: pt2pt::Buffers,
    pairings: pt2pt::Pairings,
    executors: coll::ExecutorPool,
    segments: coll::CollSegments,
    checks: coll::check::PendingChecks,
    other_jobs: interjob::OtherJobs,
    history: comm::History,
    windows: win::Windows,
    outputs: io::Outputs,
    dpm: dpm::Dpm,
    observer: diagnosis::Observer,
    stall: stall::StallWatch,
});

states!(PerComm { tags: coll::TagCounts, segment: coll::SegmentState, hierarchy: coll::Hierarchy });

states!(
    #[derive(Clone, Copy)]
    PerCall { check: coll::check::CheckDue, start: diagnosis::CallStart }
);

impl Hooks for Upper {
    type PerProcess = PerProcess;
    type PerComm = PerComm;
    type PerCall = PerCall;

    fn on_comm_freed(core: &mut Core, context: Context) {
        core.upper.get_mut::<pt2pt::Buffers>().forget(context);
        core.upper.get_mut::<pt2pt::Pairings>().forget(context);
    }

    fn on_long_wait(core: &mut Core) {
        stall::on_long_wait(core);
    }

    fn on_sleeper_polled(core: &mut Core, key: usize) {
        diagnosis::on_sleeper_polled(core, key);
    }

    fn on_empty_probe(core: &mut Core, pattern: Envelope) {
        stall::on_empty_probe(core, pattern);
    }

    fn on_remote_poll(core: &mut Core, awaited: Awaited) {
        stall::on_remote_poll(core, awaited);
    }

    fn explain_lost_link(core: &Core, link: LinkId) -> Option<&'static str> {
        interjob::explain_lost_link(core, link)
    }
}
