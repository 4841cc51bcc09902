//! Communication contexts. All contexts share the PE's connections, so a context only decides how
//! the PEs are numbered.

use oshmem::engine::{Checked, Context, Misuse, Pe};

use super::constants::*;
use super::handles::{CTX_DEFAULT, Handle, INVALID, TEAM_WORLD};
use super::required;
use super::state::{self, Shmem};

const OPTIONS: i64 = SHMEM_CTX_SERIALIZED | SHMEM_CTX_PRIVATE | SHMEM_CTX_NOSTORE;

pub struct Ctx {
    numbering: Context,
    team: Handle,
    is_private: bool,
}

/// The PE, as a call with some context sees it.
#[derive(Clone, Copy)]
pub struct ContextView<'a> {
    pub pe: &'a Pe,
    numbering: Option<&'a Context>,
}

impl ContextView<'_> {
    /// The number in the world of the context's PE `pe`.
    #[inline(always)]
    pub fn target(self, pe: i32) -> Checked<i32> {
        match self.numbering {
            Some(numbering) => numbering.world_pe(pe),
            None => Ok(pe),
        }
    }
}

impl Shmem {
    #[inline(always)]
    pub fn view(&self, ctx: Handle) -> Checked<ContextView<'_>> {
        let numbering = if ctx == CTX_DEFAULT { None } else { Some(&self.ctx(ctx)?.numbering) };
        Ok(ContextView { pe: &self.pe, numbering })
    }

    #[inline(always)]
    fn ctx(&self, ctx: Handle) -> Checked<&Ctx> {
        self.contexts.get(ctx).ok_or_else(|| no_context(ctx))
    }
}

#[cold]
#[inline(never)]
fn no_context(ctx: Handle) -> Box<Misuse> {
    match ctx {
        INVALID => Misuse::new("ctx", "is SHMEM_CTX_INVALID"),
        CTX_DEFAULT => Misuse::new("ctx", "is SHMEM_CTX_DEFAULT, which cannot be destroyed"),
        Handle(value) => Misuse::new(
            "ctx",
            format_args!("({value:#x}) is no context, or was destroyed by itself or with its team"),
        ),
    }
}

pub unsafe fn create(shmem: &Shmem, team: Handle, options: i64, ctx: *mut Handle) -> Checked<i32> {
    let out = required("ctx", ctx)?;
    let members = shmem.team_or_none("team", team)?.filter(|_| options & !OPTIONS == 0);
    let created = members.and_then(|members| {
        let world_pes = (0..members.n_pes() as i32).filter_map(|member| members.world_pe(member));
        let numbering = match team {
            TEAM_WORLD => Context::WORLD,
            _ => Context::of_team(world_pes.collect::<Vec<_>>()),
        };
        shmem.contexts.insert(Ctx { numbering, team, is_private: options & SHMEM_CTX_PRIVATE != 0 })
    });
    // SAFETY: the program guarantees that its pointers and handles are valid.
    unsafe { out.write(created.unwrap_or(INVALID)) };
    Ok(created.is_none().into())
}

pub unsafe fn destroy(ctx: Handle) -> Checked<()> {
    // SAFETY: the program guarantees that its pointers and handles are valid.
    state::release(|shmem| unsafe { remove(shmem, ctx) })
}

unsafe fn remove(shmem: &Shmem, ctx: Handle) -> Checked<()> {
    if ctx != INVALID {
        // SAFETY: the program guarantees that its pointers and handles are valid.
        unsafe { shmem.contexts.remove(ctx) }.ok_or_else(|| no_context(ctx))?;
        shmem.pe.quiet();
    }
    Ok(())
}

/// Destroys the contexts that go with their team.
pub unsafe fn destroy_shareable(shmem: &Shmem, team: Handle) -> Checked<()> {
    let shareable = shmem.contexts.find(|ctx| ctx.team == team && !ctx.is_private);
    // SAFETY: the program guarantees that its pointers and handles are valid.
    shareable.into_iter().try_for_each(|ctx| unsafe { remove(shmem, ctx) })
}

pub unsafe fn get_team(shmem: &Shmem, ctx: Handle, team: *mut Handle) -> Checked<i32> {
    let found = match ctx {
        INVALID => INVALID,
        CTX_DEFAULT => TEAM_WORLD,
        _ => shmem.ctx(ctx)?.team,
    };
    // SAFETY: the program guarantees that its pointers and handles are valid.
    unsafe { required("team", team)?.write(found) };
    Ok((found == INVALID).into())
}
