//! Events and their sources. The library has none, so no index, name or handle is valid.

use super::*;

fn refuse(abi: Abi, code: Constant) -> Result<()> {
    check_initialized(abi)?;
    Err(tool_error(abi, code))
}

pub fn t_event_get_num(abi: Abi, num_events: Out<i32>) -> Result<()> {
    give_count(abi, num_events, 0)
}

pub fn t_source_get_num(abi: Abi, num_sources: Out<i32>) -> Result<()> {
    give_count(abi, num_sources, 0)
}

pub fn t_event_get_index(abi: Abi, _name: &[u8], event_index: Out<i32>) -> Result<()> {
    give_index(abi, event_index, None)
}

pub fn t_event_callback_get_info(
    abi: Abi,
    _event_registration: usize,
    _cb_safety: usize,
    _info_used: Out<InfoId>,
) -> Result<()> {
    refuse(abi, MPI_T_ERR_INVALID_HANDLE)
}

pub fn t_event_callback_set_info(
    abi: Abi,
    _event_registration: usize,
    _cb_safety: usize,
    _info: Option<InfoId>,
) -> Result<()> {
    refuse(abi, MPI_T_ERR_INVALID_HANDLE)
}

pub fn t_event_copy(abi: Abi, _event_instance: usize, _buffer: usize) -> Result<()> {
    refuse(abi, MPI_T_ERR_INVALID_HANDLE)
}

pub fn t_event_get_info(
    abi: Abi,
    _event_index: i32,
    _name: Text,
    _name_len: OptionalOut<i32>,
    _verbosity: OptionalOut<i32>,
    _array_of_datatypes: Unsized<TypeId>,
    _array_of_displacements: Unsized<isize>,
    _num_elements: OptionalOut<i32>,
    _enumtype: OptionalOut<usize>,
    _info: OptionalOut<InfoId>,
    _desc: Text,
    _desc_len: OptionalOut<i32>,
    _bind: OptionalOut<i32>,
) -> Result<()> {
    refuse(abi, MPI_T_ERR_INVALID_INDEX)
}

pub fn t_event_get_source(abi: Abi, _event_instance: usize, _source_index: Out<i32>) -> Result<()> {
    refuse(abi, MPI_T_ERR_INVALID_HANDLE)
}

pub fn t_event_get_timestamp(
    abi: Abi,
    _event_instance: usize,
    _event_timestamp: Out<usize>,
) -> Result<()> {
    refuse(abi, MPI_T_ERR_INVALID_HANDLE)
}

pub fn t_event_handle_alloc(
    abi: Abi,
    _event_index: i32,
    _obj_handle: usize,
    _info: Option<InfoId>,
    _event_registration: Out<usize>,
) -> Result<()> {
    refuse(abi, MPI_T_ERR_INVALID_INDEX)
}

pub fn t_event_handle_free(
    abi: Abi,
    _event_registration: usize,
    _user_data: usize,
    _free_cb_function: EventFn,
) -> Result<()> {
    refuse(abi, MPI_T_ERR_INVALID_HANDLE)
}

pub fn t_event_handle_get_info(
    abi: Abi,
    _event_registration: usize,
    _info_used: Out<InfoId>,
) -> Result<()> {
    refuse(abi, MPI_T_ERR_INVALID_HANDLE)
}

pub fn t_event_handle_set_info(
    abi: Abi,
    _event_registration: usize,
    _info: Option<InfoId>,
) -> Result<()> {
    refuse(abi, MPI_T_ERR_INVALID_HANDLE)
}

pub fn t_event_read(
    abi: Abi,
    _event_instance: usize,
    _element_index: i32,
    _buffer: usize,
) -> Result<()> {
    refuse(abi, MPI_T_ERR_INVALID_HANDLE)
}

pub fn t_event_register_callback(
    abi: Abi,
    _event_registration: usize,
    _cb_safety: usize,
    _info: Option<InfoId>,
    _user_data: usize,
    _event_cb_function: EventFn,
) -> Result<()> {
    refuse(abi, MPI_T_ERR_INVALID_HANDLE)
}

pub fn t_event_set_dropped_handler(
    abi: Abi,
    _event_registration: usize,
    _dropped_cb_function: EventFn,
) -> Result<()> {
    refuse(abi, MPI_T_ERR_INVALID_HANDLE)
}

pub fn t_source_get_info(
    abi: Abi,
    _source_index: i32,
    _name: Text,
    _name_len: OptionalOut<i32>,
    _desc: Text,
    _desc_len: OptionalOut<i32>,
    _ordering: OptionalOut<usize>,
    _ticks_per_second: OptionalOut<usize>,
    _max_ticks: OptionalOut<usize>,
    _info: OptionalOut<InfoId>,
) -> Result<()> {
    refuse(abi, MPI_T_ERR_INVALID_INDEX)
}

pub fn t_source_get_timestamp(abi: Abi, _source_index: i32, _timestamp: Out<usize>) -> Result<()> {
    refuse(abi, MPI_T_ERR_INVALID_INDEX)
}
