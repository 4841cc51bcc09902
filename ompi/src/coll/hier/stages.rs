//! The blocking calls whose steps within a host are collectives on a hidden communicator of its
//! ranks, which has a segment if they share memory.
//!
//! An error in one stage skips no later one, as others wait for it.

use opal::buffer::Buffer;

use super::Hosts;
use crate::Result;
use crate::coll::plan::{self, Blocks, Team, across};
use crate::coll::{self, Kind, Reduction, Root, executor, form, members, shm};
use crate::core::CoreGuard;

impl Hosts {
    /// Whether this host has a segment, after making one if it can. That waits for its other ranks.
    fn wants_segment(&self, core: &mut CoreGuard) -> Result<bool> {
        let members = members::members(core, self.here)?;
        Ok(!members.alone() && shm::wants_segment(core, self.here, members)?)
    }

    #[inline(never)]
    pub(super) fn barrier_in_stages(&self, core: &mut CoreGuard) -> Result<()> {
        let arrived = coll::barrier(core, self.here);
        let met = form::run_schedule(core, self.whole, Kind::Barrier, None, |run| {
            if let Some(leaders) = self.position(0).leaders {
                plan::barrier(&mut run.plan, leaders);
            }
        });
        let released = match shm::has_segment(core, self.here) {
            true => shm::bcast_on_segment(core, self.here, &Buffer::EMPTY, 0),
            false => coll::barrier(core, self.here),
        };
        arrived.and(met).and(released)
    }

    #[inline(never)]
    pub(super) fn bcast_in_stages(
        &self,
        core: &mut CoreGuard,
        data: Buffer,
        root: u32,
    ) -> Result<()> {
        let at = self.position(root);
        let crossed = form::run_schedule(core, self.whole, Kind::Bcast, None, |run| {
            if let Some(leaders) = at.leaders {
                let data = run.bind(data.clone());
                plan::bcast(&mut run.plan, leaders, data, leaders.root_host);
            }
        });
        crossed.and(coll::bcast(core, self.here, data, Root::Rank(at.leader)))
    }

    #[inline(never)]
    pub(super) fn reduce_in_stages(
        &self,
        core: &mut CoreGuard,
        send: Option<Buffer>,
        recv: Buffer,
        reduction: &Reduction,
        root: u32,
    ) -> Result<()> {
        let at = self.position(root);
        let len = send.as_ref().unwrap_or(&recv).len();
        let (is_root, alone) = (self.rank == root, at.host.size() == 1);
        let relays = at.leaders.is_some() && !is_root && !alone;
        executor::with_staging(core, if relays { len } else { 0 }, |core, staging| {
            let output = if is_root { recv } else { staging };
            let combined = match alone {
                true => Ok(()),
                false => {
                    let leader = Root::Rank(at.leader);
                    coll::reduce(core, self.here, send.clone(), output.clone(), reduction, leader)
                }
            };
            combined.and(form::run_schedule(
                core,
                self.whole,
                Kind::Reduce,
                Some(reduction),
                |run| {
                    if let Some(leaders) = at.leaders {
                        let (output, op) = (run.bind(output), reduction.operation());
                        let input = run.bind_or(send.filter(|_| alone), output);
                        plan::reduce(&mut run.plan, leaders, input, output, op, leaders.root_host);
                    }
                },
            ))
        })
    }

    #[inline(never)]
    pub(super) fn allreduce_in_stages(
        &self,
        core: &mut CoreGuard,
        send: Option<Buffer>,
        recv: Buffer,
        reduction: &Reduction,
    ) -> Result<()> {
        let at = self.position(0);
        let alone = at.host.size() == 1;
        let combined = match alone {
            true => Ok(true),
            false => shm::reduce_in_segment_order(core, self.here, &send, &recv, reduction, 0),
        };
        let combined = match combined {
            Ok(false) => {
                // Only a reduction's root may work in place.
                let input = send.clone().or_else(|| at.leaders.is_none().then(|| recv.clone()));
                coll::reduce(core, self.here, input, recv.clone(), reduction, Root::Rank(0))
            }
            done => done.map(drop),
        };
        let crossed =
            form::run_schedule(core, self.whole, Kind::Allreduce, Some(reduction), |run| {
                if let Some(leaders) = at.leaders {
                    let output = run.bind(recv.clone());
                    let input = run.bind_or(send.filter(|_| alone), output);
                    plan::allreduce(&mut run.plan, leaders, input, output, reduction.operation());
                }
            });
        combined.and(crossed).and(coll::bcast(core, self.here, recv, Root::Rank(0)))
    }

    #[inline(never)]
    pub(super) fn allgather_in_stages(
        &self,
        core: &mut CoreGuard,
        send: Option<Buffer>,
        recv: Buffer,
    ) -> Result<()> {
        let size = self.placement.size();
        self.wants_segment(core)?;
        let crossed = form::run_schedule(core, self.whole, Kind::Allgather, None, |run| {
            let whole = run.bind(recv.clone());
            let (own, sorted) =
                (run.bind_or(send, self.own_block(whole)), Blocks::even(whole, size));
            across::allgather_to_leaders(&mut run.plan, self.position(0), own, sorted);
        });
        crossed.and(coll::bcast(core, self.here, recv, Root::Rank(0)))
    }

    /// The blocks travel end to end in the order of places, and each rank sorts them out itself.
    #[inline(never)]
    pub(super) fn allgatherv_in_stages(
        &self,
        core: &mut CoreGuard,
        send: Option<Buffer>,
        block: impl Fn(u32) -> Buffer,
    ) -> Result<()> {
        let size = self.placement.size();
        let blocks = (0..size).map(|place| block(self.placement.rank_at(place)));
        let cuts = plan::cuts(blocks.clone().map(|block| block.len()));
        self.wants_segment(core)?;
        executor::with_staging(core, cuts[size as usize], |core, staging| {
            let crossed = form::run_schedule(core, self.whole, Kind::Allgather, None, |run| {
                let own = run.bind(send.unwrap_or_else(|| block(self.rank)));
                let sorted = Blocks::at(run.bind(staging.clone()), &cuts);
                across::allgather_to_leaders(&mut run.plan, self.position(0), own, sorted);
            });
            let shared = coll::bcast(core, self.here, staging.clone(), Root::Rank(0));
            for (block, &start) in blocks.zip(&cuts).filter(|(block, _)| !block.is_empty()) {
                block.copy_from(&staging.window(start, block.len()));
            }
            crossed.and(shared)
        })
    }
}
