//! Performance variables, which are the engine's counters.
//!
//! A level or a size is always on, and can only be read. A count starts stopped, at zero.

use ompi::engine::{Counter, Measure};

use super::*;

/// One handle's view of a counter.
pub(super) struct Pvar {
    counter: &'static Counter,
    /// What a count had come to when it was last stopped or set.
    total: u64,
    /// The engine's counter when a count that is running was last started or set.
    since: Option<u64>,
}

impl Pvar {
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

fn now(pvar: &Pvar) -> u64 {
    crate::engine::live().map_or(0, |engine| engine.read(pvar.counter))
}

impl Tools {
    fn session(&mut self, abi: Abi, session: usize) -> Result<&mut BTreeMap<usize, Pvar>> {
        self.sessions.get_mut(&session).or_code(abi, MPI_T_ERR_INVALID_SESSION)
    }

    fn pvar(&mut self, abi: Abi, session: usize, handle: usize) -> Result<&mut Pvar> {
        self.session(abi, session)?.get_mut(&handle).or_code(abi, MPI_T_ERR_INVALID_HANDLE)
    }

    /// Looks up the handle of a count. The handle of a level or a size fails with the code
    /// `refusal`.
    fn count(
        &mut self,
        abi: Abi,
        session: usize,
        handle: usize,
        refusal: Constant,
    ) -> Result<&mut Pvar> {
        Some(self.pvar(abi, session, handle)?).filter(|it| it.is_count()).or_code(abi, refusal)
    }
}

/// Changes one count, or all of a session's. `change` also gets the present value of the engine's
/// counter.
fn change_counts(
    abi: Abi,
    session: usize,
    handle: usize,
    refusal: Constant,
    change: impl Fn(&mut Pvar, u64),
) -> Result<()> {
    let (mut tools, apply) = (tools(abi)?, |pvar: &mut Pvar| change(pvar, now(pvar)));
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
    name_len: OptionalOut<i32>,
    verbosity: OptionalOut<i32>,
    var_class: OptionalOut<i32>,
    datatype: OptionalOut<TypeId>,
    enumtype: OptionalOut<usize>,
    desc: Text,
    desc_len: OptionalOut<i32>,
    bind: OptionalOut<i32>,
    readonly: OptionalOut<i32>,
    continuous: OptionalOut<i32>,
    atomic: OptionalOut<i32>,
) -> Result<()> {
    let counter = entry(abi, Counter::ALL, pvar_index)?;
    let is_count = counter.measure == Measure::Count;
    give(verbosity, MPI_T_VERBOSITY_USER_BASIC.of(abi));
    give(var_class, class(abi, counter));
    give(datatype, TypeId::named(MPI_UNSIGNED_LONG_LONG));
    give(enumtype, 0);
    give(bind, MPI_T_BIND_NO_OBJECT.of(abi));
    give(readonly, (!is_count).into());
    give(continuous, (!is_count).into());
    give(atomic, is_count.into());
    give_text(name, name_len, counter.name)?;
    give_text(desc, desc_len, counter.help)
}

pub fn t_pvar_session_create(abi: Abi) -> Result<usize> {
    let mut tools = tools(abi)?;
    let new = tools.new_handle();
    tools.sessions.insert(new, BTreeMap::new());
    Ok(new)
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
    tools.session(abi, session)?.insert(new, Pvar { counter, total: 0, since: None });
    handle.set(new);
    count.set(1);
    Ok(())
}

pub fn t_pvar_handle_free(abi: Abi, session: usize, handle: Out<usize>) -> Result<()> {
    let removed = tools(abi)?.session(abi, session)?.remove(&handle.get()?);
    removed.or_code(abi, MPI_T_ERR_INVALID_HANDLE).map(|_| handle.set(0))
}

pub fn t_pvar_start(abi: Abi, session: usize, handle: usize) -> Result<()> {
    change_counts(abi, session, handle, MPI_T_ERR_PVAR_NO_STARTSTOP, |pvar, now| {
        pvar.since.get_or_insert(now);
    })
}

pub fn t_pvar_stop(abi: Abi, session: usize, handle: usize) -> Result<()> {
    change_counts(abi, session, handle, MPI_T_ERR_PVAR_NO_STARTSTOP, |pvar, now| {
        (pvar.total, pvar.since) = (pvar.value(now), None);
    })
}

pub fn t_pvar_reset(abi: Abi, session: usize, handle: usize) -> Result<()> {
    change_counts(abi, session, handle, MPI_T_ERR_PVAR_NO_WRITE, |pvar, now| pvar.set(now, 0))
}

pub fn t_pvar_read(abi: Abi, session: usize, handle: usize, buf: usize) -> Result<()> {
    let mut tools = tools(abi)?;
    let pvar = tools.pvar(abi, session, handle)?;
    value_at(abi, buf, size_of::<u64>())?.write(0, &pvar.value(now(pvar)).to_ne_bytes());
    Ok(())
}

pub fn t_pvar_readreset(abi: Abi, session: usize, handle: usize, buf: usize) -> Result<()> {
    let mut tools = tools(abi)?;
    let pvar = tools.count(abi, session, handle, MPI_T_ERR_PVAR_NO_WRITE)?;
    let now = now(pvar);
    value_at(abi, buf, size_of::<u64>())?.write(0, &pvar.value(now).to_ne_bytes());
    pvar.set(now, 0);
    Ok(())
}

pub fn t_pvar_write(abi: Abi, session: usize, handle: usize, buf: usize) -> Result<()> {
    let (mut tools, mut total) = (tools(abi)?, [0; 8]);
    let pvar = tools.count(abi, session, handle, MPI_T_ERR_PVAR_NO_WRITE)?;
    value_at(abi, buf, total.len())?.read(0, &mut total);
    pvar.set(now(pvar), u64::from_ne_bytes(total));
    Ok(())
}
