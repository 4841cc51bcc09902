//! The MPIX_Checkpoint calls.

use crate::prelude::*;

/// The longest name of a buffer, in bytes.
const LONGEST_NAME: usize = 255;

pub fn mpix_checkpoint_protect(mpi: &mut Mpi, name: &[u8], buffer: Buffer) -> Result<()> {
    let name = str::from_utf8(name).ok().filter(|name| (1..=LONGEST_NAME).contains(&name.len()));
    let name = name.ok_or_else(|| {
        Error::new(ErrorClass::Arg, "argument `name` must be 1 to 255 bytes of UTF-8")
    })?;
    let protected = &mut mpi.objects_mut().protected;
    protected.insert(name.into(), buffer);
    let bytes = protected.values().map(Buffer::len).sum();
    ft::expect_checkpoint(mpi, bytes);
    Ok(())
}

pub fn mpix_checkpoint_restore(mpi: &mut Mpi) -> Result<bool> {
    let mut protected = mpi.objects().protected.clone();
    let done = ft::restore(mpi, |saved| {
        for (name, buffer) in &protected {
            match saved.len(name) {
                Some(len) if len == buffer.len() => {}
                Some(len) => {
                    let ours = buffer.len();
                    return Err(format!(
                        "has {ours} bytes of \"{name}\", but the snapshot has {len}"
                    ));
                }
                None => return Err(format!("protects \"{name}\", which the snapshot lacks")),
            }
        }
        protected.iter_mut().try_for_each(|(name, buffer)| {
            let read = saved.read(name, buffer.as_bytes_mut().unwrap_or_default());
            read.map_err(|error| format!("cannot read \"{name}\": {error}"))
        })
    })?;
    Ok(done.is_some())
}

fn take(mpi: &mut Mpi) -> Result<bool> {
    let protected = mpi.objects().protected.clone();
    let parts = protected.iter().map(|(name, it)| (&**name, it.as_bytes().unwrap_or_default()));
    ft::checkpoint(mpi, &parts.collect::<Vec<_>>())
}

pub fn mpix_checkpoint(mpi: &mut Mpi) -> Result<()> {
    take(mpi).map(drop)
}

pub fn mpix_checkpoint_poll(mpi: &mut Mpi) -> Result<bool> {
    Ok(ft::is_checkpoint_due(mpi)? && take(mpi)?)
}
