//! Info objects, which any thread may use at any time.

use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use ompi::info::Info;

use super::Table;
use crate::abi::handles::InfoId;

/// Locks the table. Hold it briefly, and never across a callback or a wait.
pub fn infos() -> MutexGuard<'static, Table<InfoId, Info>> {
    static INFOS: LazyLock<Mutex<Table<InfoId, Info>>> =
        LazyLock::new(|| Mutex::new(Table::new([Info::new()])));
    INFOS.lock().unwrap_or_else(PoisonError::into_inner)
}
