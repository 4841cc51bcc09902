//! Error handlers.
//!
//! A handler is mostly just its function, and a program has few of those. So each function gets one
//! handle for the life of the process. Only a handler with an extra state is ever removed, since
//! that must be released.

use std::sync::{Mutex, MutexGuard, PoisonError};

use ompi::core::{Core, OnLostLink};
use slab::Slab;

use super::table::stale;
use super::*;
use crate::abi::handles::Handle;

#[derive(Clone, Copy)]
pub enum Errhandler {
    /// MPI_ERRORS_ARE_FATAL or MPI_ERRORS_ABORT: a job cannot lose only some of its ranks.
    Fatal,
    Return,
    User(ErrorFn),
}

struct Record {
    function: ErrorFn,
    state: Option<ExtraState>,
    /// How many handles the program has been given and has not freed.
    handles: usize,
}

fn records() -> MutexGuard<'static, Slab<Record>> {
    static RECORDS: Mutex<Slab<Record>> = Mutex::new(Slab::new());
    RECORDS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn id_of(key: usize) -> ErrhandlerId {
    ErrhandlerId::from_index((ErrhandlerId::PREDEFINED.len() + key) as u32)
}

/// Applies `work` to the record of a handler, and gives `None` for a predefined one.
fn with_record<T>(id: ErrhandlerId, work: impl FnOnce(&mut Record) -> T) -> Result<Option<T>> {
    let key = (id.index() as usize).checked_sub(ErrhandlerId::PREDEFINED.len());
    key.map(|key| records().get_mut(key).map(work).ok_or_else(stale::<ErrhandlerId>)).transpose()
}

impl Errhandler {
    pub fn register(function: ErrorFn, state: Option<ExtraState>) -> ErrhandlerId {
        let mut records = records();
        let is_same = |known: &Record| {
            state.is_none() && known.state.is_none() && known.function.is_same_function(function)
        };
        let known = records.iter().find_map(|(key, known)| is_same(known).then_some(key));
        id_of(known.unwrap_or_else(|| records.insert(Record { function, state, handles: 1 })))
    }

    pub fn set_proxy(id: ErrhandlerId, proxy: Proxy) -> Result<()> {
        with_record(id, |record| record.function.set_proxy(proxy)).map(drop)
    }

    pub fn get(id: ErrhandlerId) -> Result<Self> {
        Ok(match with_record(id, |record| record.function)? {
            Some(function) => Self::User(function),
            None if matches!(id, ErrhandlerId::RETURN | ErrhandlerId::THROW) => Self::Return,
            None => Self::Fatal,
        })
    }

    /// Checks a handler that is being set on a communicator or a window. Once one is not fatal, a lost
    /// link becomes an error of the calls that need it.
    pub fn install(core: &mut Core, id: ErrhandlerId) -> Result<()> {
        if !matches!(Self::get(id)?, Self::Fatal) {
            core.on_lost_link(OnLostLink::ReturnErrors);
        }
        Ok(())
    }

    /// The handler of a communicator, whose handle was checked when it was set.
    pub fn of(id: ErrhandlerId) -> Self {
        Self::get(id).unwrap_or(Self::Fatal)
    }

    /// Counts another handle of a handler, which the program is about to get.
    pub fn hand_out(id: ErrhandlerId) -> Result<ErrhandlerId> {
        with_record(id, |record| record.handles += 1).map(|_| id)
    }

    /// Takes a handle back from the program.
    pub fn take_back(id: ErrhandlerId) -> Result<()> {
        with_record(id, |record| record.handles = record.handles.saturating_sub(1)).map(drop)
    }

    /// The handlers that have an extra state, and of which the program holds no handle.
    pub fn abandoned() -> Vec<ErrhandlerId> {
        let records = records();
        let abandoned = records.iter().filter(|(_, it)| it.state.is_some() && it.handles == 0);
        abandoned.map(|(key, _)| id_of(key)).collect()
    }

    /// Removes an abandoned handler that no object has, and gives its extra state.
    pub fn remove(id: ErrhandlerId) -> Option<ExtraState> {
        let (mut records, key) = (records(), id.index() as usize - ErrhandlerId::PREDEFINED.len());
        // Another thread may have removed it, and the key may have been used again since.
        records.get(key).filter(|it| it.state.is_some() && it.handles == 0)?;
        records.remove(key).state
    }
}
