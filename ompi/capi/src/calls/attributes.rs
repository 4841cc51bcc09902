//! Attributes of communicators, datatypes and windows, and the predefined attributes.
//!
//! A callback runs outside the engine and may change any object, so nothing is borrowed across one.

use std::sync::atomic::{AtomicI32, Ordering};

use ompi::attr::Keys;

use crate::abi::handles::Handle;
use crate::prelude::*;
use crate::raise;

type Attribute = ompi::attr::Attribute<KeyCallbacks, usize>;

/// A kind of object that holds attributes.
pub trait Holder: Handle {
    fn keys(mpi: &mut Mpi) -> &mut Keys<KeyCallbacks>;
    fn attributes(self, mpi: &mut Mpi) -> Result<&mut Attributes>;
}

impl Holder for CommId {
    fn keys(mpi: &mut Mpi) -> &mut Keys<KeyCallbacks> {
        &mut mpi.objects_mut().comm_keys
    }

    fn attributes(self, mpi: &mut Mpi) -> Result<&mut Attributes> {
        Ok(&mut mpi.comm_record(self)?.attributes)
    }
}

impl Holder for TypeId {
    fn keys(mpi: &mut Mpi) -> &mut Keys<KeyCallbacks> {
        &mut mpi.objects_mut().type_keys
    }

    fn attributes(self, mpi: &mut Mpi) -> Result<&mut Attributes> {
        Ok(&mut mpi.objects_mut().types.get_mut(self)?.attributes)
    }
}

impl Holder for WinId {
    fn keys(mpi: &mut Mpi) -> &mut Keys<KeyCallbacks> {
        &mut mpi.objects_mut().win_keys
    }

    fn attributes(self, mpi: &mut Mpi) -> Result<&mut Attributes> {
        Ok(&mut mpi.win_record(self)?.attributes)
    }
}

fn attach<H: Holder>(mpi: &mut Mpi, object: H, attribute: Attribute) -> Result<()> {
    if !object.attributes(mpi)?.set(attribute) {
        H::keys(mpi).retain(attribute.key);
    }
    Ok(())
}

fn detach<H: Holder>(mpi: &mut Mpi, object: H, key: i32) -> Result<()> {
    if object.attributes(mpi)?.remove(key) {
        H::keys(mpi).release(key);
    }
    Ok(())
}

/// Runs the copy callbacks for a duplicate. If one fails, the duplicate is left with no attributes.
pub(super) fn copy_attributes<H: Holder>(mpi: &mut Mpi, from: H, to: H) -> Result<()> {
    let keys: Vec<_> = from.attributes(mpi)?.all().iter().map(|attribute| attribute.key).collect();
    for key in keys {
        let Some(&Attribute { callbacks, value, .. }) = from.attributes(mpi)?.get(key) else {
            continue;
        };
        match mpi.unlocked(|| callbacks.copy.call(from, key, callbacks.extra, value)) {
            Ok(Some(value)) => attach(mpi, to, Attribute { key, callbacks, value })?,
            Ok(None) => {}
            Err(code) => {
                // The copy's failure is the one to report, whatever the delete callbacks say.
                while let Some(&attribute) = to.attributes(mpi)?.all().last() {
                    let Attribute { key, callbacks, value } = attribute;
                    let _ = mpi.unlocked(|| callbacks.delete.call(to, key, value, callbacks.extra));
                    detach(mpi, to, key)?;
                }
                return Err(raise::callback_failed(code));
            }
        }
    }
    Ok(())
}

/// Deletes an object's attributes, newest first. If a callback fails, its attribute and all older
/// ones stay.
pub(super) fn delete_attributes<H: Holder>(mpi: &mut Mpi, object: H) -> Result<()> {
    while let Some(&attribute) = object.attributes(mpi)?.all().last() {
        discard(mpi, object, attribute)?;
    }
    Ok(())
}

fn discard<H: Holder>(mpi: &mut Mpi, object: H, attribute: Attribute) -> Result<()> {
    let Attribute { key, callbacks, value } = attribute;
    let outcome = mpi.unlocked(|| callbacks.delete.call(object, key, value, callbacks.extra));
    outcome.map_err(raise::callback_failed)?;
    detach(mpi, object, key)
}

fn find<H: Holder>(mpi: &mut Mpi, object: H, key: i32) -> Result<Option<Attribute>> {
    match object.attributes(mpi)?.get(key) {
        Some(&attribute) => Ok(Some(attribute)),
        None => callbacks_of::<H>(mpi, key).map(|_| None),
    }
}

fn callbacks_of<H: Holder>(mpi: &mut Mpi, key: i32) -> Result<KeyCallbacks> {
    let callbacks = H::keys(mpi).get(key).copied();
    callbacks.ok_or_else(|| {
        let why = if predefined(mpi, key).is_some() {
            "is predefined"
        } else {
            "is freed, or was never created"
        };
        Error::new(
            ErrorClass::Keyval,
            format_args!("keyval {key} is not a key of the program's for a {}: it {why}", H::NOUN),
        )
    })
}

pub fn set_attr<H: Holder>(mpi: &mut Mpi, object: H, key: i32, value: usize) -> Result<()> {
    let callbacks = callbacks_of::<H>(mpi, key)?;
    // If the program has freed the key, deleting the old attribute could drop the key's last
    // reference.
    H::keys(mpi).retain(key);
    let outcome = delete_attr(mpi, object, key)
        .and_then(|()| attach(mpi, object, Attribute { key, callbacks, value }));
    H::keys(mpi).release(key);
    outcome
}

pub fn delete_attr<H: Holder>(mpi: &mut Mpi, object: H, key: i32) -> Result<()> {
    find(mpi, object, key)?.map_or(Ok(()), |attribute| discard(mpi, object, attribute))
}

fn answer(found: Option<usize>, value: Out<usize>, flag: Out<bool>) -> Result<()> {
    flag.set(found.is_some());
    if let Some(found) = found {
        value.set(found);
    }
    Ok(())
}

fn free_key<H: Holder>(mpi: &mut Mpi, keyval: Out<i32>) -> Result<()> {
    let key = keyval.get()?;
    callbacks_of::<H>(mpi, key)?;
    H::keys(mpi).free(key);
    keyval.set(MPI_KEYVAL_INVALID.of(mpi.abi));
    Ok(())
}

/// The value of a predefined attribute, which in C is the address of an `int`. Programs ask any
/// communicator for these, not only MPI_COMM_WORLD.
fn predefined(mpi: &Mpi, key: i32) -> Option<usize> {
    const COUNT: usize = 7;
    static CELLS: [[AtomicI32; COUNT]; 2] = [const { [const { AtomicI32::new(0) }; COUNT] }; 2];
    let abi = mpi.abi;
    let values: [_; COUNT] = [
        (MPI_TAG_UB, i32::MAX),
        (MPI_HOST, MPI_PROC_NULL.of(abi)),
        (MPI_IO, MPI_ANY_SOURCE.of(abi)),
        (MPI_WTIME_IS_GLOBAL, 0),
        (MPI_APPNUM, mpi.job().appnum() as i32),
        (MPI_UNIVERSE_SIZE, mpi.job().universe_size() as i32),
        (MPI_LASTUSEDCODE, user_codes().last_class(abi)),
    ];
    let at = values.iter().position(|(name, _)| name.of(abi) == key)?;
    let cell = &CELLS[abi as usize][at];
    cell.store(values[at].1, Ordering::Relaxed);
    Some(cell.as_ptr().expose_provenance())
}

pub fn create_keyval(
    mpi: &mut Mpi,
    copy: CopyFn,
    delete: DeleteFn,
    keyval: Out<i32>,
    extra: usize,
    keys: fn(&mut Mpi) -> &mut Keys<KeyCallbacks>,
) -> Result<()> {
    keyval.set(keys(mpi).create(KeyCallbacks { copy, delete, extra })?);
    Ok(())
}

/// Serves keys of all three kinds, whose numbers differ.
pub fn mpii_keyval_set_proxy(mpi: &mut Mpi, keyval: i32, copy: Proxy, delete: Proxy) -> Result<()> {
    let Objects { comm_keys, type_keys, win_keys, .. } = mpi.objects_mut();
    for callbacks in [comm_keys, type_keys, win_keys].into_iter().flat_map(|k| k.get_mut(keyval)) {
        callbacks.copy.set_proxy(copy);
        callbacks.delete.set_proxy(delete);
    }
    Ok(())
}

pub fn comm_free_keyval(mpi: &mut Mpi, keyval: Out<i32>) -> Result<()> {
    free_key::<CommId>(mpi, keyval)
}

pub fn comm_get_attr(
    mpi: &mut Mpi,
    comm: CommId,
    keyval: i32,
    value: Out<usize>,
    flag: Out<bool>,
) -> Result<()> {
    mpi.comm(comm)?;
    let is_infinite = mpi.job().universe_size() == ompi::dpm::INFINITE_UNIVERSE;
    let found = match predefined(mpi, keyval) {
        Some(_) if keyval == MPI_UNIVERSE_SIZE.of(mpi.abi) && is_infinite => None,
        Some(address) => Some(address),
        None => find(mpi, comm, keyval)?.map(|attribute| attribute.value),
    };
    answer(found, value, flag)
}

pub fn type_free_keyval(mpi: &mut Mpi, keyval: Out<i32>) -> Result<()> {
    free_key::<TypeId>(mpi, keyval)
}

pub fn type_get_attr(
    mpi: &mut Mpi,
    datatype: TypeId,
    keyval: i32,
    value: Out<usize>,
    flag: Out<bool>,
) -> Result<()> {
    answer(find(mpi, datatype, keyval)?.map(|attribute| attribute.value), value, flag)
}

pub fn win_free_keyval(mpi: &mut Mpi, keyval: Out<i32>) -> Result<()> {
    free_key::<WinId>(mpi, keyval)
}

pub fn win_get_attr(
    mpi: &mut Mpi,
    win: WinId,
    keyval: i32,
    value: Out<usize>,
    flag: Out<bool>,
) -> Result<()> {
    let abi = mpi.abi;
    let record = mpi.win_record(win)?;
    // The base is the value itself; the others are addresses of numbers.
    let predefined = [
        (MPI_WIN_BASE, record.base),
        (MPI_WIN_SIZE, record.size.as_ptr().expose_provenance()),
        (MPI_WIN_DISP_UNIT, record.unit.as_ptr().expose_provenance()),
        (MPI_WIN_CREATE_FLAVOR, record.flavor.as_ptr().expose_provenance()),
        (MPI_WIN_MODEL, record.model.as_ptr().expose_provenance()),
    ];
    let found = match predefined.iter().find(|(name, _)| name.of(abi) == keyval) {
        Some(&(_, value)) => Some(value),
        None => find(mpi, win, keyval)?.map(|attribute| attribute.value),
    };
    answer(found, value, flag)
}
