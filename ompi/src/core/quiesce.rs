//! Quiescing: waiting until nothing that any rank of the job has sent is still on its way.

use orte::proto::name::Name;

use super::{Awaited, Core, CoreGuard};
use crate::Result;
use crate::mtl::{Mtl, Quiesce, Tree, neighbours};
use crate::request::CommId;

impl Core {
    /// The links to this rank's neighbours in the tree along which the job quiesces.
    pub(crate) fn quiesce_tree(&mut self) -> Result<Tree> {
        let me = self.job().name();
        let (parent, children) = neighbours(me.rank, self.job().size());
        let mut link = |rank| self.link_to(Name { rank, ..me });
        let parent = parent.map(&mut link).transpose()?;
        Ok(Tree { parent, children: children.map(link).collect::<Result<_>>()? })
    }

    /// Counts the frames that have arrived, other than those that only serve to quiesce.
    pub(crate) fn frames_received(&self) -> u64 {
        self.arrivals.wrapping_sub(self.mtl.quiesce_frames())
    }
}

impl CoreGuard<'_> {
    /// Waits until nothing that any rank has sent is on its way. It is collective.
    pub(crate) fn quiesce(&mut self) -> Result<()> {
        let (tree, mut is_quiet) = (self.quiesce_tree()?, false);
        self.wait_until(Awaited::Collective(CommId::WORLD), |core| {
            is_quiet = is_quiet || core.mtl.quiesce(&tree);
            core.mtl.flush(&mut core.transports);
            is_quiet && core.mtl.is_flushed()
        })?;
        self.transports.network.flush();
        Ok(())
    }
}
