//! Control variables, which are the parameters, and the enumerations of those that are booleans.

use opal::mca::{Parameter, Settings};

use super::*;

/// The least room that a program must give a text.
const TEXT_ROOM: usize = 2048;

/// What an integer or boolean parameter reads as when it has no value.
const UNSET: i32 = -1;

/// The name and the items of each enumeration, whose handle is its index plus 1. An item's value is
/// its index, except that `unset` is [`UNSET`].
const ENUMERATIONS: [(&str, &[&str]); 2] =
    [("boolean", &["false", "true"]), ("optional_boolean", &["false", "true", "unset"])];

#[derive(Clone, Copy)]
pub(super) struct Control {
    parameter: &'static Parameter,
    count: usize,
}

/// How a parameter's value is passed.
#[derive(PartialEq)]
enum Form {
    Int,
    Size,
    Text,
}

fn form(parameter: &Parameter) -> Form {
    match parameter.kind {
        "boolean" | "integer" => Form::Int,
        "size" => Form::Size,
        _ => Form::Text,
    }
}

/// The settings of the engine, or else those that it would start with.
fn with_settings<T>(abi: Abi, read: impl FnOnce(&Settings) -> T) -> Result<T> {
    match crate::engine::live() {
        Some(engine) => Ok(read(&engine.settings)),
        None => Settings::load().ok().as_ref().map(read).or_code(abi, MPI_T_ERR_NOT_ACCESSIBLE),
    }
}

fn control(abi: Abi, handle: usize) -> Result<Control> {
    tools(abi)?.controls.get(&handle).copied().or_code(abi, MPI_T_ERR_INVALID_HANDLE)
}

pub fn t_cvar_get_num(abi: Abi, num_cvar: Out<i32>) -> Result<()> {
    give_count(abi, num_cvar, Parameter::all().len())
}

pub fn t_cvar_get_index(abi: Abi, name: &[u8], cvar_index: Out<i32>) -> Result<()> {
    let name = str::from_utf8(name).ok().and_then(Parameter::named).map(|found| found.name);
    give_index(abi, cvar_index, Parameter::all().iter().position(|one| Some(one.name) == name))
}

pub fn t_cvar_get_info(
    abi: Abi,
    cvar_index: i32,
    name: Text,
    name_len: OptionalOut<i32>,
    verbosity: OptionalOut<i32>,
    datatype: OptionalOut<TypeId>,
    enumtype: OptionalOut<usize>,
    desc: Text,
    desc_len: OptionalOut<i32>,
    bind: OptionalOut<i32>,
    scope: OptionalOut<i32>,
) -> Result<()> {
    let parameter = entry(abi, Parameter::all(), cvar_index)?;
    let passed_as = match form(parameter) {
        Form::Int => MPI_INT,
        Form::Size => MPI_UNSIGNED_LONG,
        Form::Text => MPI_CHAR,
    };
    let optional = usize::from(parameter.default.is_empty());
    let reach = if parameter.is_for_ranks() { MPI_T_SCOPE_ALL_EQ } else { MPI_T_SCOPE_READONLY };
    give(verbosity, MPI_T_VERBOSITY_USER_BASIC.of(abi));
    give(datatype, TypeId::named(passed_as));
    give(enumtype, if parameter.kind == "boolean" { 1 + optional } else { 0 });
    give(bind, MPI_T_BIND_NO_OBJECT.of(abi));
    give(scope, reach.of(abi));
    give_text(name, name_len, parameter.name)?;
    give_text(desc, desc_len, parameter.help)
}

pub fn t_cvar_handle_alloc(
    abi: Abi,
    cvar_index: i32,
    _obj_handle: usize,
    handle: Out<usize>,
    count: Out<i32>,
) -> Result<()> {
    let parameter = entry(abi, Parameter::all(), cvar_index)?;
    let elements = match form(parameter) {
        Form::Text => TEXT_ROOM.max(with_settings(abi, |all| all.text(parameter).len())? + 1),
        Form::Int | Form::Size => 1,
    };
    let mut tools = tools(abi)?;
    let new = tools.new_handle();
    tools.controls.insert(new, Control { parameter, count: elements });
    handle.set(new);
    count.set(elements as i32);
    Ok(())
}

pub fn t_cvar_handle_free(abi: Abi, handle: Out<usize>) -> Result<()> {
    tools(abi)?.controls.remove(&handle.get()?).or_code(abi, MPI_T_ERR_INVALID_HANDLE)?;
    handle.set(0);
    Ok(())
}

pub fn t_cvar_read(abi: Abi, handle: usize, buf: usize) -> Result<()> {
    let Control { parameter, count } = control(abi, handle)?;
    let value = with_settings(abi, |settings| {
        let number = settings.number(parameter).unwrap_or(UNSET.into());
        match form(parameter) {
            Form::Int => i32::try_from(number).unwrap_or(i32::MAX).to_ne_bytes().to_vec(),
            Form::Size => (number as u64).to_ne_bytes().to_vec(),
            Form::Text => settings.text(parameter).bytes().take(count - 1).chain([0]).collect(),
        }
    })?;
    value_at(abi, buf, value.len())?.write(0, &value);
    Ok(())
}

/// The value at `buf`, as a user would write it.
fn written(abi: Abi, Control { parameter, count }: Control, buf: usize) -> Result<String> {
    let (mut int, mut size) = ([0; 4], [0; 8]);
    match form(parameter) {
        Form::Int => {
            value_at(abi, buf, int.len())?.read(0, &mut int);
            let number = i32::from_ne_bytes(int);
            let unset = number == UNSET && parameter.default.is_empty();
            Ok(if unset { String::new() } else { number.to_string() })
        }
        Form::Size => {
            value_at(abi, buf, size.len())?.read(0, &mut size);
            Ok(u64::from_ne_bytes(size).to_string())
        }
        Form::Text => {
            let start = Arg { raw: std::ptr::with_exposed_provenance_mut(buf), name: &"buf" };
            // SAFETY: the program promises a string.
            let text = str::from_utf8(unsafe { string(start) }?).ok();
            text.filter(|text| text.len() < count).map(String::from).or_code(abi, MPI_T_ERR_INVALID)
        }
    }
}

pub fn t_cvar_write(abi: Abi, handle: usize, buf: usize) -> Result<()> {
    let control = control(abi, handle)?;
    let parameter = control.parameter;
    if !parameter.is_for_ranks() || with_settings(abi, |settings| settings.fixes(parameter))? {
        return Err(tool_error(abi, MPI_T_ERR_CVAR_SET_NEVER));
    }
    if crate::engine::live().is_some() {
        return Err(tool_error(abi, MPI_T_ERR_CVAR_SET_NOT_NOW));
    }
    parameter.choose(&written(abi, control, buf)?).ok().or_code(abi, MPI_T_ERR_INVALID)
}

fn enumeration(abi: Abi, handle: usize) -> Result<(&'static str, &'static [&'static str])> {
    check_initialized(abi)?;
    ENUMERATIONS.get(handle.wrapping_sub(1)).copied().or_code(abi, MPI_T_ERR_INVALID_HANDLE)
}

pub fn t_enum_get_info(
    abi: Abi,
    enumtype: usize,
    num: OptionalOut<i32>,
    name: Text,
    name_len: OptionalOut<i32>,
) -> Result<()> {
    let (title, items) = enumeration(abi, enumtype)?;
    give(num, items.len() as i32);
    give_text(name, name_len, title)
}

pub fn t_enum_get_item(
    abi: Abi,
    enumtype: usize,
    index: i32,
    value: OptionalOut<i32>,
    name: Text,
    name_len: OptionalOut<i32>,
) -> Result<()> {
    let item = *entry(abi, enumeration(abi, enumtype)?.1, index)?;
    give(value, if item == "unset" { UNSET } else { index });
    give_text(name, name_len, item)
}
