//! Error handlers.
//!
//! A handler is only its function, and a program has few of those. So each function gets one handle for
//! good, and nothing counts references.

use std::sync::{Mutex, MutexGuard, PoisonError};

use super::table::stale;
use crate::abi::handles::Handle;
use crate::prelude::*;

#[derive(Clone, Copy)]
pub enum Errhandler {
    /// MPI_ERRORS_ARE_FATAL or MPI_ERRORS_ABORT: a job cannot lose only some of its ranks.
    Fatal,
    Return,
    User(ErrorFn),
}

fn functions() -> MutexGuard<'static, Vec<ErrorFn>> {
    static FUNCTIONS: Mutex<Vec<ErrorFn>> = Mutex::new(Vec::new());
    FUNCTIONS.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Errhandler {
    pub fn register(function: ErrorFn) -> ErrhandlerId {
        let mut functions = functions();
        let index = functions.iter().position(|&known| known == function).unwrap_or_else(|| {
            functions.push(function);
            functions.len() - 1
        });
        ErrhandlerId::from_index((ErrhandlerId::PREDEFINED.len() + index) as u32)
    }

    pub fn get(id: ErrhandlerId) -> Result<Self> {
        match (id.index() as usize).checked_sub(ErrhandlerId::PREDEFINED.len()) {
            None if id == ErrhandlerId::RETURN => Ok(Self::Return),
            None => Ok(Self::Fatal),
            Some(index) => {
                functions().get(index).copied().map(Self::User).ok_or_else(stale::<ErrhandlerId>)
            }
        }
    }

    /// The handler of a communicator, whose handle was checked when it was set.
    pub fn of(id: ErrhandlerId) -> Self {
        Self::get(id).unwrap_or(Self::Fatal)
    }
}
