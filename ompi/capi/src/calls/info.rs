//! Info objects. These calls work before MPI_Init and after MPI_Finalize.

use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::sync::OnceLock;

use ompi::info::Info;

use crate::library;
use crate::prelude::*;

/// How the process was started, as far as that is known yet.
pub(super) fn environment() -> Info {
    let mut info = Info::new();
    let mut set = |key, value: &[u8]| {
        // A value that is too long would overrun the buffers that programs size by the limit.
        if value.len() < MPI_MAX_INFO_VAL.of(Abi::Standard) as usize && !value.is_empty() {
            info.set(key, value);
        }
    };
    let mut words = std::env::args_os().map(OsStringExt::into_vec);
    set("command", &words.next().unwrap_or_default());
    set("argv", &words.collect::<Vec<_>>().join(&b' '));
    if let Ok(engine) = library::engine() {
        set("maxprocs", engine.job().size().to_string().as_bytes());
        set("host", engine.job().hostname().as_bytes());
    }
    set("arch", std::env::consts::ARCH.as_bytes());
    set("wdir", std::env::current_dir().unwrap_or_default().as_os_str().as_bytes());
    info
}

/// A copy of an info argument, which may be null.
pub(super) fn hints(info: Option<InfoId>) -> Result<Info> {
    info.map_or(Ok(Info::new()), |info| infos().get(info).cloned())
}

/// The longest key, in both ABIs: the standard ABI's limit counts the terminator and MPICH's does not.
const KEY_LIMIT: usize = MPI_MAX_INFO_KEY.of(Abi::Mpich) as usize;

fn check_key(key: &[u8]) -> Result<()> {
    if key.is_empty() || key.len() > KEY_LIMIT {
        let message = format_args!("argument `key` must have 1 to {KEY_LIMIT} characters");
        return Err(Error::new(ErrorClass::InfoKey, message));
    }
    Ok(())
}

fn look_up(info: InfoId, key: &[u8], flag: Out<bool>) -> Result<Option<Vec<u8>>> {
    check_key(key)?;
    let value = infos().get(info)?.get(key).map(<[u8]>::to_vec);
    flag.set(value.is_some());
    Ok(value)
}

pub fn info_create() -> Result<InfoId> {
    Ok(infos().insert(Info::new()))
}

/// Every call must give the same keys and values, on either side of MPI_Init.
pub fn info_create_env(_argc: i32, _argv: Argv) -> Result<InfoId> {
    static FIRST_ANSWER: OnceLock<Info> = OnceLock::new();
    let started = hints(Some(InfoId::ENV))?;
    let answer =
        FIRST_ANSWER.get_or_init(|| if started.is_empty() { environment() } else { started });
    Ok(infos().insert(answer.clone()))
}

pub fn info_dup(info: InfoId) -> Result<InfoId> {
    let mut infos = infos();
    let copy = infos.get(info)?.clone();
    Ok(infos.insert(copy))
}

pub fn info_free(info: Out<InfoId>) -> Result<()> {
    infos().remove(info.get()?)?;
    info.set_null();
    Ok(())
}

pub fn info_set(abi: Abi, info: InfoId, key: &[u8], value: &[u8]) -> Result<()> {
    check_key(key)?;
    let limit = MPI_MAX_INFO_VAL.of(abi) as usize;
    if value.len() > limit {
        let message = format_args!("argument `value` must have at most {limit} characters");
        return Err(Error::new(ErrorClass::InfoValue, message));
    }
    infos().get_mut(info)?.set(key, value);
    Ok(())
}

pub fn info_delete(info: InfoId, key: &[u8]) -> Result<()> {
    check_key(key)?;
    infos().get_mut(info)?.remove(key).map(drop).ok_or_else(|| {
        let key = String::from_utf8_lossy(key);
        Error::new(ErrorClass::InfoNoKey, format_args!("the key `{key}` is not set"))
    })
}

pub fn info_get(
    info: InfoId,
    key: &[u8],
    valuelen: usize,
    value: Text,
    flag: Out<bool>,
) -> Result<()> {
    if let Some(text) = look_up(info, key, flag)? {
        value.write(&text, valuelen + 1)?;
    }
    Ok(())
}

pub fn info_get_string(
    info: InfoId,
    key: &[u8],
    buflen: Out<i32>,
    value: Text,
    flag: Out<bool>,
) -> Result<()> {
    let capacity = size(Arg { raw: buflen.get()?, name: &"buflen" }, ErrorClass::Arg)?;
    if let Some(text) = look_up(info, key, flag)? {
        value.write(&text, capacity)?;
        buflen.set(text.len() as i32 + 1);
    }
    Ok(())
}

pub fn info_get_valuelen(
    info: InfoId,
    key: &[u8],
    valuelen: Out<i32>,
    flag: Out<bool>,
) -> Result<()> {
    if let Some(text) = look_up(info, key, flag)? {
        valuelen.set(text.len() as i32);
    }
    Ok(())
}

pub fn info_get_nkeys(info: InfoId) -> Result<i32> {
    Ok(infos().get(info)?.len() as i32)
}

pub fn info_get_nthkey(info: InfoId, n: usize, key: Text) -> Result<()> {
    let infos = infos();
    let info = infos.get(info)?;
    let text = info.nth_key(n).ok_or_else(|| {
        let message = format_args!("argument `n` is {n}, but there are {} keys", info.len());
        Error::new(ErrorClass::Arg, message)
    })?;
    key.write(text, KEY_LIMIT + 1).map(drop)
}
