//! Making, querying and destroying teams.

use oshmem::engine::{self, Checked, Misuse, Team};

use super::constants::SHMEM_TEAM_NUM_CONTEXTS;
use super::handles::{Handle, INVALID, SLOTS, TEAM_SHARED, TEAM_WORLD};
use super::state::{self, Shmem};
use super::{contexts, required};

/// `shmem_team_config_t`.
#[repr(C)]
pub struct TeamConfig {
    num_contexts: i32,
}

/// A new team's configuration, the mask of the fields that count, and the place for its handle.
type NewTeam = (*const TeamConfig, i64, *mut Handle);

impl Shmem {
    #[inline(always)]
    pub fn team(&self, argument: &'static str, team: Handle) -> Checked<&Team> {
        match team {
            TEAM_WORLD => Ok(self.predefined.world()),
            TEAM_SHARED => Ok(self.predefined.shared()),
            _ => self.teams.get(team).ok_or_else(|| no_team(argument, team)),
        }
    }

    /// Looks up a team, and gives `None` for `SHMEM_TEAM_INVALID`, which some calls allow.
    pub fn team_or_none(&self, argument: &'static str, team: Handle) -> Checked<Option<&Team>> {
        (team != INVALID).then(|| self.team(argument, team)).transpose()
    }

    fn adopt(&self, team: Team) -> Checked<Handle> {
        let full = || Misuse::new("", format_args!("this PE has {SLOTS} teams; destroy some"));
        self.teams.insert(team).ok_or_else(full)
    }
}

#[cold]
#[inline(never)]
fn no_team(argument: &'static str, team: Handle) -> Box<Misuse> {
    match team {
        INVALID => Misuse::new(argument, "is SHMEM_TEAM_INVALID; only members may make this call"),
        TEAM_WORLD | TEAM_SHARED => Misuse::new(argument, "is predefined, and cannot be destroyed"),
        Handle(value) => {
            Misuse::new(argument, format_args!("({value:#x}) is no team, or was destroyed"))
        }
    }
}

pub fn my_pe(shmem: &Shmem, team: Handle) -> Checked<i32> {
    Ok(shmem.team_or_none("team", team)?.map_or(-1, |team| team.my_pe() as i32))
}

pub fn n_pes(shmem: &Shmem, team: Handle) -> Checked<i32> {
    Ok(shmem.team_or_none("team", team)?.map_or(-1, |team| team.n_pes() as i32))
}

pub fn translate_pe(shmem: &Shmem, from: Handle, pe: i32, to: Handle) -> Checked<i32> {
    let teams = shmem.team_or_none("src_team", from)?.zip(shmem.team_or_none("dest_team", to)?);
    Ok(teams.and_then(|(from, to)| from.translate(pe, to)).map_or(-1, |pe| pe as i32))
}

pub unsafe fn get_config(
    shmem: &Shmem,
    team: Handle,
    mask: i64,
    config: *mut TeamConfig,
) -> Checked<i32> {
    let Some(team) = shmem.team_or_none("team", team)? else { return Ok(1) };
    if mask & SHMEM_TEAM_NUM_CONTEXTS != 0 {
        let num_contexts = team.config().num_contexts;
        // SAFETY: the program guarantees that its pointers and handles are valid.
        unsafe { required("config", config)?.write(TeamConfig { num_contexts }) };
    }
    Ok(0)
}

/// Reads the configuration, and makes the handle invalid until there is a team.
unsafe fn begin(
    names: [&'static str; 2],
    (config, mask, team): NewTeam,
) -> Checked<engine::TeamConfig> {
    // SAFETY: the program guarantees that its pointers and handles are valid.
    unsafe {
        required(names[1], team)?.write(INVALID);
        let num_contexts = match mask & SHMEM_TEAM_NUM_CONTEXTS {
            0 => 0,
            _ => required(names[0], config.cast_mut())?.read().num_contexts,
        };
        Ok(engine::TeamConfig { num_contexts })
    }
}

/// Turns a split's bad argument into `None`. Such a split fails on all PEs alike, so the program
/// can handle it and the job need not end.
fn or_failure<T>(split: Checked<T>) -> Checked<Option<T>> {
    match split {
        Err(misuse) if !misuse.argument.is_empty() => Ok(None),
        outcome => outcome.map(Some),
    }
}

pub unsafe fn split_strided(
    shmem: &Shmem,
    parent: Handle,
    (start, stride, size): (i32, i32, i32),
    new: NewTeam,
) -> Checked<i32> {
    // SAFETY: the program guarantees that its pointers and handles are valid.
    let config = unsafe { begin(["config", "new_team"], new)? };
    let Some(parent) = shmem.team_or_none("parent_team", parent)? else { return Ok(1) };
    let split = parent.split_strided(&shmem.pe, start, stride, size, config);
    let Some(ours) = or_failure(split)? else { return Ok(1) };
    if let Some(team) = ours {
        // SAFETY: `begin` has checked this pointer, and written through it.
        unsafe { new.2.write(shmem.adopt(team)?) };
    }
    Ok(0)
}

pub unsafe fn split_2d(
    shmem: &Shmem,
    parent: Handle,
    xrange: i32,
    x: NewTeam,
    y: NewTeam,
) -> Checked<i32> {
    // SAFETY: the program guarantees that its pointers and handles are valid.
    let (x_config, y_config) = unsafe {
        (begin(["xaxis_config", "xaxis_team"], x)?, begin(["yaxis_config", "yaxis_team"], y)?)
    };
    let Some(parent) = shmem.team_or_none("parent_team", parent)? else { return Ok(1) };
    let split = parent.split_2d(&shmem.pe, xrange, x_config, y_config);
    let Some((row, column)) = or_failure(split)? else { return Ok(1) };
    // SAFETY: `begin` has checked both pointers, and written through them.
    unsafe {
        x.2.write(shmem.adopt(row)?);
        y.2.write(shmem.adopt(column)?);
    }
    Ok(0)
}

pub unsafe fn destroy(handle: Handle) -> Checked<()> {
    state::release(|shmem| {
        if handle == INVALID {
            return Ok(());
        }
        // SAFETY: the program guarantees that its pointers and handles are valid.
        unsafe {
            let team = shmem.teams.remove(handle).ok_or_else(|| no_team("team", handle))?;
            contexts::destroy_shareable(shmem, handle)?;
            team.destroy(&shmem.pe)
        }
    })
}
