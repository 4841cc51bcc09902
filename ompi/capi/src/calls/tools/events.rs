//! Events and their sources. The library has none, so no index, name or handle is valid.

use super::*;

/// Serves every call that takes the index or the handle of an event or a source.
pub fn t_refuse(abi: Abi, code: Constant) -> Result<()> {
    check_initialized(abi)?;
    Err(tool_error(abi, code))
}

pub fn t_event_get_num(abi: Abi, num_events: Out<i32>) -> Result<()> {
    give_count(abi, num_events, 0)
}

pub fn t_event_get_index(abi: Abi, _name: &[u8], event_index: Out<i32>) -> Result<()> {
    give_index(abi, event_index, None)
}
