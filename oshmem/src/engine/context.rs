//! Communication contexts. All contexts share the PE's connections, so a context only translates
//! its team's PE numbers to the world's.

use std::sync::Arc;

use super::{Checked, Misuse};

/// A context. Fence and quiet on any context are those of the [`Pe`](super::Pe).
#[derive(Clone, Debug, Default)]
pub struct Context {
    /// The world number of each PE of the team, or `None` for the world team.
    members: Option<Arc<[u32]>>,
}

impl Context {
    /// A context of the world team.
    pub const WORLD: Self = Self { members: None };

    /// A context of the team that has these PEs of the world.
    pub fn of_team(members: impl Into<Arc<[u32]>>) -> Self {
        Self { members: Some(members.into()) }
    }

    /// The number in the world of the team's PE `pe`.
    #[inline(always)]
    pub fn world_pe(&self, pe: i32) -> Checked<i32> {
        #[cold]
        fn refuse(pe: i32, size: usize) -> Box<Misuse> {
            let last = size.saturating_sub(1);
            Misuse::new("pe", format_args!("is {pe}, but the context's team has PEs 0 to {last}"))
        }
        let Some(members) = &self.members else { return Ok(pe) };
        match members.get(pe as usize) {
            Some(&member) => Ok(member as i32),
            None => Err(refuse(pe, members.len())),
        }
    }
}
