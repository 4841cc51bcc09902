//! Teams and active sets: their members, and the communicators that carry their collectives.
//!
//! A team never changes, so threads share it freely. No lock is held while a call blocks.

use std::collections::HashMap;
use std::sync::{Mutex, OnceLock, PoisonError};

use ompi::comm;
use ompi::core::CoreGuard;
use ompi::group::Group;
use ompi::request::CommId;

use super::{Checked, Misuse, Pe};

/// A salt that keeps the contexts of active sets apart from those of other communicators that
/// derive from the world's.
const ACTIVE_SETS: u64 = 1 << 63;

/// The options with which a program makes a team.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TeamConfig {
    /// How many contexts the program means to make. It is only recorded, as there is no limit.
    pub num_contexts: i32,
}

/// An ordered set of PEs that includes this one.
#[derive(Clone, Debug)]
pub struct Team {
    comm: CommId,
    members: Group,
    my_pe: u32,
    config: TeamConfig,
}

impl Team {
    fn over(core: &CoreGuard, comm: CommId, config: TeamConfig) -> ompi::Result<Self> {
        let record = core.comm(comm)?;
        Ok(Self { comm, members: record.group().clone(), my_pe: record.rank(), config })
    }

    /// The communicator of the team's collectives.
    #[inline(always)]
    pub fn comm(&self) -> CommId {
        self.comm
    }

    /// This PE's number in the team.
    #[inline(always)]
    pub fn my_pe(&self) -> u32 {
        self.my_pe
    }

    /// The number of members.
    #[inline(always)]
    pub fn n_pes(&self) -> u32 {
        self.members.size()
    }

    /// The members. A name's rank is its number in the world team.
    pub fn members(&self) -> &Group {
        &self.members
    }

    /// The options with which the team was made.
    pub fn config(&self) -> TeamConfig {
        self.config
    }

    /// A member's number, if the team has such a member.
    #[inline]
    pub(super) fn member(&self, member: i32) -> Option<u32> {
        u32::try_from(member).ok().filter(|&member| member < self.n_pes())
    }

    /// The number in the world team of a member.
    #[inline]
    pub fn world_pe(&self, member: i32) -> Option<u32> {
        Some(self.members.name(self.member(member)?).rank)
    }

    /// The number in `other` of a member, if it is in both.
    pub fn translate(&self, member: i32, other: &Team) -> Option<u32> {
        other.members.rank_of(self.members.name(self.member(member)?))
    }

    /// Makes the team of the `size` members `start`, `start + stride` and so on. The other members
    /// get `None`.
    ///
    /// All members call it. They all get an error if the numbers are out of range or repeat.
    pub fn split_strided(
        &self,
        pe: &Pe,
        start: i32,
        stride: i32,
        size: i32,
        config: TeamConfig,
    ) -> Checked<Option<Team>> {
        let chosen = Strided::new(start, stride.into(), size, self.n_pes(), TEAM_ARGUMENTS)?;
        self.part(pe, chosen.members(), config)
    }

    /// This PE's row and column, when the members fill rows of `xrange`. All members call it.
    pub fn split_2d(
        &self,
        pe: &Pe,
        xrange: i32,
        row_config: TeamConfig,
        column_config: TeamConfig,
    ) -> Checked<(Team, Team)> {
        let Ok(xrange @ 1..) = u32::try_from(xrange) else {
            return Err(Misuse::new("xrange", format!("is {xrange}; it must be at least 1")));
        };
        let (size, x) = (self.n_pes(), self.my_pe % xrange);
        let first = self.my_pe - x;
        let row = self.part(pe, first..size.min(first + xrange), row_config)?;
        let column = self.part(pe, (x..size).step_by(xrange as usize), column_config)?;
        Ok(row.zip(column).expect("a PE is in its own row and column"))
    }

    /// Frees a team that a split made. It sends nothing.
    pub fn destroy(self, pe: &Pe) -> Checked<()> {
        Ok(pe.engine().enter().free_comm(self.comm)?)
    }

    /// Makes the team of `members`. All members of this team call it, with sets that are equal or
    /// disjoint.
    fn part(
        &self,
        pe: &Pe,
        members: impl Iterator<Item = u32>,
        config: TeamConfig,
    ) -> Checked<Option<Team>> {
        let group = Group::new(members.map(|member| self.members.name(member)).collect());
        let mut core = pe.engine().enter_as(&"shmem_team_split");
        let Some(comm) = comm::create(&mut core, self.comm, &group)? else { return Ok(None) };
        Ok(Some(Team::over(&core, comm, config)?))
    }
}

/// The predefined teams, and those of the active sets that have been used.
#[derive(Debug)]
pub struct Teams {
    world: Team,
    shared: Team,
    /// The active set of all PEs, which is the commonest and is found without taking the lock.
    everyone: OnceLock<&'static Team>,
    /// The active sets, keyed by their members and, where threads make it matter, by their `pSync`.
    /// A program never frees an active set, so these last for ever.
    active: Mutex<HashMap<(Strided, Option<u64>), &'static Team>>,
}

impl Teams {
    /// Makes the predefined teams. All PEs call it.
    pub fn new(pe: &Pe) -> ompi::Result<Self> {
        let job = pe.engine().first_job();
        // A PE that cannot map every PE of its host is a team by itself, so that all members of a
        // team agree on who is in it.
        let color = match job.local_ranks().iter().all(|&rank| pe.is_mapped(rank)) {
            true => job.node_of(pe.rank()),
            false => pe.size() + pe.rank(),
        };
        let mut core = pe.engine().enter_as(&"shmem_init");
        let shared = comm::split(&mut core, pe.world(), Some(color), 0)?.expect("it gave a colour");
        Ok(Self {
            world: Team::over(&core, pe.world(), TeamConfig::default())?,
            shared: Team::over(&core, shared, TeamConfig::default())?,
            everyone: OnceLock::new(),
            active: Mutex::default(),
        })
    }

    /// All PEs.
    #[inline(always)]
    pub fn world(&self) -> &Team {
        &self.world
    }

    /// The PEs whose symmetric memory this one can load from and store to.
    #[inline(always)]
    pub fn shared(&self) -> &Team {
        &self.shared
    }

    /// The team of an active set, which must include this PE. It sends nothing.
    #[inline]
    pub fn active_set(&self, pe: &Pe, start: i32, log_stride: i32, size: i32) -> Checked<&Team> {
        if (start, log_stride, size) == (0, 0, self.world.n_pes() as i32)
            && let Some(team) = self.everyone.get()
        {
            return Ok(team);
        }
        self.find_active_set(pe, (start, log_stride, size), None)
    }

    /// Like [`Teams::active_set`], but with a separate team for each symmetric `pSync` array.
    /// Threads may run collectives over one set at once, and only those arrays tell which calls
    /// match.
    pub fn active_set_with(
        &self,
        pe: &Pe,
        set: (i32, i32, i32),
        sync: *const u8,
    ) -> Checked<&Team> {
        self.find_active_set(pe, set, pe.symmetric_id(sync))
    }

    fn find_active_set(
        &self,
        pe: &Pe,
        (start, log_stride, size): (i32, i32, i32),
        sync: Option<u64>,
    ) -> Checked<&Team> {
        if !(0..32).contains(&log_stride) {
            let problem = format_args!("is {log_stride}; it must be 0 to 31");
            return Err(Misuse::new("logPE_stride", problem));
        }
        let set = Strided::new(start, 1 << log_stride, size, pe.size(), ACTIVE_SET_ARGUMENTS)?;
        let mut active = self.active.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(team) = active.get(&(set, sync)) {
            return Ok(team);
        }
        if !set.members().any(|member| member == pe.rank()) {
            let problem = format!(
                "is {start}, and the active set of {size} PEs, {} apart, leaves this PE out; \
                 only its members may make the call",
                set.stride
            );
            return Err(Misuse::new("PE_start", problem));
        }
        let group = Group::new(set.members().map(|rank| self.world.members.name(rank)).collect());
        let mut core = pe.engine().enter_as(&"shmem_sync");
        let context = [ACTIVE_SETS, set.start.into(), set.stride as u64, set.size.into()]
            .into_iter()
            .chain(sync)
            .fold(core.comm(self.world.comm)?.context(), |context, salt| context.derive(salt));
        let comm = core.add_comm(context, group, None)?;
        let team = &*Box::leak(Box::new(Team::over(&core, comm, TeamConfig::default())?));
        active.insert((set, sync), team);
        if set.size == pe.size() && sync.is_none() {
            self.everyone.get_or_init(|| team);
        }
        Ok(team)
    }
}

const TEAM_ARGUMENTS: [&str; 3] = ["start", "stride", "size"];
const ACTIVE_SET_ARGUMENTS: [&str; 3] = ["PE_start", "logPE_stride", "PE_size"];

/// Distinct members of a team, evenly spaced. Equal sequences have equal fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Strided {
    start: u32,
    stride: i64,
    size: u32,
}

impl Strided {
    /// `of` is the size of the parent team. `names` are what the program's call names `start`,
    /// `stride` and `size`, for error messages.
    fn new(start: i32, stride: i64, size: i32, of: u32, names: [&'static str; 3]) -> Checked<Self> {
        let is_member = |number: i64| (0..i64::from(of)).contains(&number);
        let last = i64::from(start) + stride * (i64::from(size) - 1);
        let (argument, problem) = if !is_member(start.into()) {
            (0, format!("is {start}, but the PEs are 0 to {}", of - 1))
        } else if size < 1 {
            (2, format!("is {size}; it must be at least 1"))
        } else if stride == 0 && size > 1 {
            (1, format!("is 0, which needs a size of 1, not {size}"))
        } else if !is_member(last) {
            (2, format!("is {size}, which reaches PE {last}, but the PEs are 0 to {}", of - 1))
        } else {
            let stride = if size == 1 { 1 } else { stride };
            return Ok(Self { start: start as u32, stride, size: size as u32 });
        };
        Err(Misuse::new(names[argument], problem))
    }

    fn members(self) -> impl Iterator<Item = u32> {
        (0..i64::from(self.size)).map(move |at| (i64::from(self.start) + at * self.stride) as u32)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of_six(start: i32, stride: i64, size: i32) -> Result<Vec<u32>, &'static str> {
        let set = Strided::new(start, stride, size, 6, TEAM_ARGUMENTS);
        set.map(|set| set.members().collect()).map_err(|misuse| misuse.argument)
    }

    #[test]
    fn a_triplet_names_distinct_members() {
        assert_eq!(of_six(1, 2, 3), Ok(vec![1, 3, 5]));
        assert_eq!(of_six(4, -2, 3), Ok(vec![4, 2, 0]));
        assert_eq!(of_six(5, 0, 1), Ok(vec![5]));
        assert_eq!(of_six(5, 0, 2), Err("stride"));
        assert_eq!(of_six(6, -1, 2), Err("start"));
        assert_eq!(of_six(-1, 1, 2), Err("start"));
        assert_eq!(of_six(0, 1, 0), Err("size"));
        assert_eq!(of_six(0, 2, 4), Err("size"));
        assert_eq!(of_six(1, -1, 3), Err("size"));
        assert_eq!(of_six(0, 1 << 31, i32::MAX), Err("size"));
        assert_eq!(of_six(0, 1 << 31, i32::MIN), Err("size"));
    }
}
