//! The printable names of communicators, datatypes and windows.

use crate::prelude::*;

/// A name as the standard keeps it: cut to the limit, and without trailing spaces.
fn kept(abi: Abi, name: &[u8]) -> Vec<u8> {
    let name = &name[..name.len().min(capacity(abi) - 1)];
    let len = name.iter().rposition(|&byte| byte != b' ').map_or(0, |last| last + 1);
    name[..len].to_vec()
}

fn capacity(abi: Abi) -> usize {
    MPI_MAX_OBJECT_NAME.of(abi) as usize
}

pub fn comm_set_name(mpi: &mut Mpi, comm: CommId, comm_name: &[u8]) -> Result<()> {
    let name = kept(mpi.abi, comm_name);
    mpi.comm_mut(comm)?.name = String::from_utf8_lossy(&name).into();
    mpi.comm_record(comm)?.name = name;
    Ok(())
}

pub fn comm_get_name(mpi: &mut Mpi, comm: Option<CommId>, comm_name: Text) -> Result<i32> {
    let capacity = capacity(mpi.abi);
    let name: &[u8] = match comm {
        Some(comm) => &mpi.comm_record(comm)?.name,
        None => b"MPI_COMM_NULL",
    };
    Ok(comm_name.write(name, capacity)? as i32)
}

pub fn type_set_name(mpi: &mut Mpi, datatype: TypeId, type_name: &[u8]) -> Result<()> {
    mpi.objects_mut().types.get_mut(datatype)?.name = kept(mpi.abi, type_name);
    Ok(())
}

pub fn type_get_name(mpi: &mut Mpi, datatype: Option<TypeId>, type_name: Text) -> Result<i32> {
    let name: &[u8] = match datatype {
        Some(datatype) => &mpi.objects().types.get(datatype)?.name,
        None => b"MPI_DATATYPE_NULL",
    };
    Ok(type_name.write(name, capacity(mpi.abi))? as i32)
}

pub fn win_set_name(mpi: &mut Mpi, win: WinId, win_name: &[u8]) -> Result<()> {
    mpi.win_record(win)?.name = kept(mpi.abi, win_name);
    Ok(())
}

pub fn win_get_name(mpi: &mut Mpi, win: Option<WinId>, win_name: Text) -> Result<i32> {
    let capacity = capacity(mpi.abi);
    let name: &[u8] = match win {
        Some(win) => &mpi.win_record(win)?.name,
        None => b"MPI_WIN_NULL",
    };
    Ok(win_name.write(name, capacity)? as i32)
}
