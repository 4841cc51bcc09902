//! Performance variables, which are the engine's counters.
//!
//! A level or a size is always on, and can only be read. A count starts stopped, at zero.

use ompi::engine::{Counter, Measure};

use super::*;

/// One handle's view of a counter.
pub(super) struct Watch {
    counter: &'static Counter,
    /// What a count had come to when it was last stopped or set.
    total: u64,
    /// The engine's number when a count that is running was last started or set.
    since: Option<u64>,
}

impl Watch {
    fn is_count(&self) -> bool {
        self.counter.measure == Measure::Count
    }

    fn value(&self, now: u64) -> u64 {
        match self.is_count() {
            true => {
                self.total.wrapping_add(self.since.map_or(0, |since| now.saturating_sub(since)))
            }
            false => now,
        }
    }

    fn set(&mut self, now: u64, total: u64) {
        (self.total, self.since) = (total, self.since.map(|_| now));
    }
}

fn class(abi: Abi, counter: &Counter) -> i32 {
    match counter.measure {
        Measure::Level => MPI_T_PVAR_CLASS_LEVEL.of(abi),
        Measure::Size => MPI_T_PVAR_CLASS_SIZE.of(abi),
        Measure::Count => MPI_T_PVAR_CLASS_COUNTER.of(abi),
    }
}

fn now(watch: &Watch) -> u64 {
    crate::engine::live().map_or(0, |engine| engine.read(watch.counter))
}

impl Tools {
    fn session(&mut self, abi: Abi, session: usize) -> Result<&mut BTreeMap<usize, Watch>> {
        self.sessions.get_mut(&session).or_code(abi, MPI_T_ERR_INVALID_SESSION)
    }

    fn watch(&mut self, abi: Abi, session: usize, handle: usize) -> Result<&mut Watch> {
        self.session(abi, session)?.get_mut(&handle).or_code(abi, MPI_T_ERR_INVALID_HANDLE)
    }

    /// A handle that must be a count's, or else gives `refusal`.
    fn count(
        &mut self,
        abi: Abi,
        session: usize,
        handle: usize,
        refusal: Constant,
    ) -> Result<&mut Watch> {
        Some(self.watch(abi, session, handle)?).filter(|it| it.is_count()).or_code(abi, refusal)
    }
}

/// Changes one count, or all of a session's. `change` gets the engine's number.
fn change_counts(
    abi: Abi,
    session: usize,
    handle: usize,
    refusal: Constant,
    change: impl Fn(&mut Watch, u64),
) -> Result<()> {
    let (mut tools, apply) = (tools(abi)?, |watch: &mut Watch| change(watch, now(watch)));
    // The MPICH ABI's variable holds the standard ABI's number.
    match handle == MPI_T_PVAR_ALL_HANDLES.address(Abi::Standard) {
        true => {
            tools.session(abi, session)?.values_mut().filter(|it| it.is_count()).for_each(apply)
        }
        false => apply(tools.count(abi, session, handle, refusal)?),
    }
    Ok(())
}

pub fn t_pvar_get_num(abi: Abi, num_pvar: Out<i32>) -> Result<()> {
    give_count(abi, num_pvar, Counter::ALL.len())
}

pub fn t_pvar_get_index(abi: Abi, name: &[u8], var_class: i32, pvar_index: Out<i32>) -> Result<()> {
    let is_it = |it: &Counter| it.name.as_bytes() == name && class(abi, it) == var_class;
    give_index(abi, pvar_index, Counter::ALL.iter().position(is_it))
}

pub fn t_pvar_get_info(
    abi: Abi,
    pvar_index: i32,
    name: Text,
    name_len: Wanted<i32>,
    verbosity: Wanted<i32>,
    var_class: Wanted<i32>,
    datatype: Wanted<TypeId>,
    enumtype: Wanted<usize>,
    desc: Text,
    desc_len: Wanted<i32>,
    bind: Wanted<i32>,
    readonly: Wanted<i32>,
    continuous: Wanted<i32>,
    atomic: Wanted<i32>,
) -> Result<()> {
    let counter = entry(abi, Counter::ALL, pvar_index)?;
    let is_count = counter.measure == Measure::Count;
    give(verbosity, MPI_T_VERBOSITY_USER_BASIC.of(abi));
    give(var_class, class(abi, counter));
    give_type(abi, datatype, MPI_UNSIGNED_LONG_LONG);
    give(enumtype, 0);
    give(bind, MPI_T_BIND_NO_OBJECT.of(abi));
    give(readonly, (!is_count).into());
    give(continuous, (!is_count).into());
    give(atomic, is_count.into());
    give_text(name, name_len, counter.name)?;
    give_text(desc, desc_len, counter.help)
}

pub fn t_pvar_session_create(abi: Abi, session: Out<usize>) -> Result<()> {
    let mut tools = tools(abi)?;
    let new = tools.new_handle();
    tools.sessions.insert(new, BTreeMap::new());
    session.set(new);
    Ok(())
}

pub fn t_pvar_session_free(abi: Abi, session: Out<usize>) -> Result<()> {
    tools(abi)?.sessions.remove(&session.get()?).or_code(abi, MPI_T_ERR_INVALID_SESSION)?;
    session.set(0);
    Ok(())
}

pub fn t_pvar_handle_alloc(
    abi: Abi,
    session: usize,
    pvar_index: i32,
    _obj_handle: usize,
    handle: Out<usize>,
    count: Out<i32>,
) -> Result<()> {
    let counter = entry(abi, Counter::ALL, pvar_index)?;
    let mut tools = tools(abi)?;
    let new = tools.new_handle();
    tools.session(abi, session)?.insert(new, Watch { counter, total: 0, since: None });
    handle.set(new);
    count.set(1);
    Ok(())
}

pub fn t_pvar_handle_free(abi: Abi, session: usize, handle: Out<usize>) -> Result<()> {
    let removed = tools(abi)?.session(abi, session)?.remove(&handle.get()?);
    removed.or_code(abi, MPI_T_ERR_INVALID_HANDLE).map(|_| handle.set(0))
}

pub fn t_pvar_start(abi: Abi, session: usize, handle: usize) -> Result<()> {
    change_counts(abi, session, handle, MPI_T_ERR_PVAR_NO_STARTSTOP, |watch, now| {
        watch.since.get_or_insert(now);
    })
}

pub fn t_pvar_stop(abi: Abi, session: usize, handle: usize) -> Result<()> {
    change_counts(abi, session, handle, MPI_T_ERR_PVAR_NO_STARTSTOP, |watch, now| {
        (watch.total, watch.since) = (watch.value(now), None);
    })
}

pub fn t_pvar_reset(abi: Abi, session: usize, handle: usize) -> Result<()> {
    change_counts(abi, session, handle, MPI_T_ERR_PVAR_NO_WRITE, |watch, now| watch.set(now, 0))
}

pub fn t_pvar_read(abi: Abi, session: usize, handle: usize, buf: usize) -> Result<()> {
    let mut tools = tools(abi)?;
    let watch = tools.watch(abi, session, handle)?;
    value_at(abi, buf, size_of::<u64>())?.write(0, &watch.value(now(watch)).to_ne_bytes());
    Ok(())
}

pub fn t_pvar_readreset(abi: Abi, session: usize, handle: usize, buf: usize) -> Result<()> {
    let mut tools = tools(abi)?;
    let watch = tools.count(abi, session, handle, MPI_T_ERR_PVAR_NO_WRITE)?;
    let now = now(watch);
    value_at(abi, buf, size_of::<u64>())?.write(0, &watch.value(now).to_ne_bytes());
    watch.set(now, 0);
    Ok(())
}

pub fn t_pvar_write(abi: Abi, session: usize, handle: usize, buf: usize) -> Result<()> {
    let (mut tools, mut total) = (tools(abi)?, [0; 8]);
    let watch = tools.count(abi, session, handle, MPI_T_ERR_PVAR_NO_WRITE)?;
    value_at(abi, buf, total.len())?.read(0, &mut total);
    watch.set(now(watch), u64::from_ne_bytes(total));
    Ok(())
}
