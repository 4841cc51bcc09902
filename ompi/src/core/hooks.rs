//! How the layers above keep their state in the core, and hear of its events, without the core
//! naming any of them. `engine` implements [`Hooks`], so every call here is a static one.

use opal::btl::LinkId;

use super::{Awaited, Core};
use crate::request::{Context, Envelope};

/// Stands for the layers above the core.
pub(crate) struct Upper;

pub(crate) type ProcessState = States<<Upper as Hooks>::PerProcess>;
pub(crate) type CommState = States<<Upper as Hooks>::PerComm>;
pub(crate) type CallState = States<<Upper as Hooks>::PerCall>;

pub(crate) trait Hooks {
    /// The layers' states, of which there is one for the process, one for each communicator, and
    /// one for each call that is under way.
    type PerProcess: Default;
    type PerComm: Default;
    type PerCall: Default + Copy;

    /// The communicator with this context has been freed.
    fn on_comm_freed(core: &mut Core, context: Context);

    /// The program has been waiting for some time, in a call that sleeps or by polling.
    fn on_long_wait(core: &mut Core);

    /// The sleeper with this key has polled, and its wait is not over.
    fn on_sleeper_polled(core: &mut Core, key: usize);

    /// While flow control holds a sender back, a probe has found nothing.
    fn on_empty_probe(core: &mut Core, pattern: Envelope);

    /// While flow control holds a sender back, a wait begins that may be a poll of a peer's memory.
    fn on_remote_poll(core: &mut Core, awaited: Awaited);

    /// Why a link has failed, if more is known than the transport says.
    fn explain_lost_link(core: &Core, link: LinkId) -> Option<&'static str>;
}

/// Several layers' states. Each is found by its type, so a layer can reach only those that it can name.
#[derive(Clone, Copy, Default)]
pub(crate) struct States<S>(S);

impl<S> States<S> {
    #[inline(always)]
    pub fn get<T>(&self) -> &T
    where
        S: AsRef<T>,
    {
        self.0.as_ref()
    }

    #[inline(always)]
    pub fn get_mut<T>(&mut self) -> &mut T
    where
        S: AsMut<T>,
    {
        self.0.as_mut()
    }
}
