//! The tool interface, MPI_T. It has a lock of its own, and works with or without MPI.

pub mod categories;
pub mod control;
pub mod events;
pub mod performance;

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::lifecycle::THREAD_LEVELS;
use crate::prelude::*;
use crate::raise::tool_error;

/// An output that the program may leave out.
type OptionalOut<T> = Option<Out<T>>;

struct Tools {
    /// How often MPI_T has been initialised and not finalised.
    users: usize,
    /// Handles of all kinds count up from here, and are never used again.
    last_handle: usize,
    controls: BTreeMap<usize, control::Control>,
    sessions: BTreeMap<usize, BTreeMap<usize, performance::Pvar>>,
}

fn lock() -> MutexGuard<'static, Tools> {
    // The first numbers are the null handles and MPI_T_PVAR_ALL_HANDLES.
    static TOOLS: Mutex<Tools> = Mutex::new(Tools {
        users: 0,
        last_handle: 15,
        controls: BTreeMap::new(),
        sessions: BTreeMap::new(),
    });
    TOOLS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn tools(abi: Abi) -> Result<MutexGuard<'static, Tools>> {
    Some(lock()).filter(|tools| tools.users > 0).or_code(abi, MPI_T_ERR_NOT_INITIALIZED)
}

fn check_initialized(abi: Abi) -> Result<()> {
    tools(abi).map(drop)
}

impl Tools {
    fn new_handle(&mut self) -> usize {
        self.last_handle += 1;
        self.last_handle
    }
}

trait OrCode<T> {
    fn or_code(self, abi: Abi, code: Constant) -> Result<T>;
}

impl<T> OrCode<T> for Option<T> {
    fn or_code(self, abi: Abi, code: Constant) -> Result<T> {
        self.ok_or_else(|| tool_error(abi, code))
    }
}

/// The entry of `list` that the program's `index` names.
fn entry<T>(abi: Abi, list: &[T], index: i32) -> Result<&T> {
    check_initialized(abi)?;
    usize::try_from(index).ok().and_then(|at| list.get(at)).or_code(abi, MPI_T_ERR_INVALID_INDEX)
}

/// Answers a question about the number of something.
fn give_count(abi: Abi, out: Out<i32>, count: usize) -> Result<()> {
    check_initialized(abi).map(|()| out.set(count as i32))
}

/// Answers a search by name.
fn give_index(abi: Abi, out: Out<i32>, index: Option<usize>) -> Result<()> {
    check_initialized(abi)?;
    index.or_code(abi, MPI_T_ERR_INVALID_NAME).map(|index| out.set(index as i32))
}

fn give<T: Encode>(out: OptionalOut<T>, value: T) {
    if let Some(out) = out {
        out.set(value);
    }
}

/// Stores as much of `text` as `length` has room for, and sets `length` to the stored length with
/// the terminator. If there is no room or no buffer, `length` gets the length of the whole text.
fn give_text(buffer: Text, length: OptionalOut<i32>, text: &str) -> Result<()> {
    let Some(length) = length else { return Ok(()) };
    let stored = match usize::try_from(length.get()?) {
        Ok(room @ 1..) => buffer.write(text.as_bytes(), room).ok(),
        _ => None,
    };
    length.set(stored.unwrap_or(text.len()) as i32 + 1);
    Ok(())
}

/// The memory in which a variable's value is passed. `len` must be the size of that value.
fn value_at(abi: Abi, buf: usize, len: usize) -> Result<Buffer> {
    let base = Arg { raw: std::ptr::with_exposed_provenance_mut(buf), name: &"buf" };
    // SAFETY: the program promises room for the count and datatype that it was told.
    unsafe { bytes(abi, base, Arg { raw: len as i64, name: &"count" }) }
}

pub fn t_init_thread(abi: Abi, required: i32, provided: Out<i32>) -> Result<()> {
    let level = THREAD_LEVELS.iter().find(|(level, _)| level.of(abi) == required);
    provided.set(level.or_code(abi, MPI_T_ERR_INVALID)?.0.of(abi));
    lock().users += 1;
    Ok(())
}

pub fn t_finalize(abi: Abi) -> Result<()> {
    let mut tools = tools(abi)?;
    tools.users -= 1;
    if tools.users == 0 {
        tools.controls.clear();
        tools.sessions.clear();
    }
    Ok(())
}
