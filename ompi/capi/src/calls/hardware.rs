//! The hardware that a process is bound to, and the splitting of communicators by resource.

use ompi::comm::Resource;
use ompi::info::Info;

use super::communicators::publish_comm_with_info;
use super::info::hints;
use super::sessions::ProcessSet;
use crate::prelude::*;

const RESOURCE_KEY: &str = "mpi_hw_resource_type";

pub fn get_hw_resource_info() -> Result<InfoId> {
    let mut info = Info::new();
    Resource::all().for_each(|kind| info.set(kind.name(), kind.instance().is_some().to_string()));
    Ok(infos().insert(info))
}

/// Splits by the largest resource that divides `comm`, and names that in the program's `info`.
fn split_unguided(
    mpi: &mut Mpi,
    comm: CommId,
    key: i64,
    info: Option<InfoId>,
) -> Result<Option<CommId>> {
    let Some((part, resource)) = comm::split_by_hardware(mpi, comm, key)? else { return Ok(None) };
    if let Some(info) = info.filter(|&info| info != InfoId::ENV) {
        infos().get_mut(info)?.set(RESOURCE_KEY, resource.name());
    }
    Ok(Some(part))
}

pub fn comm_split_type(
    mpi: &mut Mpi,
    comm: CommId,
    split_type: i32,
    key: i32,
    info: Option<InfoId>,
    newcomm: Out<CommId>,
) -> Result<()> {
    let (abi, key, given) = (mpi.abi, key.into(), hints(info)?);
    let is = |kind: Constant| split_type == kind.of(abi);
    let guided = is(MPI_COMM_TYPE_HW_GUIDED) || is(MPI_COMM_TYPE_RESOURCE_GUIDED);
    let resource = given.get(RESOURCE_KEY).and_then(Resource::named).filter(|_| guided);
    let set = given.get("mpi_pset_name").and_then(|name| ProcessSet::named(name).ok());
    let part = if let Some(resource) = resource {
        comm::split_by_resource(mpi, comm, resource, key)?
    } else if let Some(set) = set.filter(|_| is(MPI_COMM_TYPE_RESOURCE_GUIDED)) {
        // The name may stand for a different set in each process. Processes with the same set have
        // the same first member, so that member gives the colour.
        let first = set.group(mpi).name(0);
        comm::split(mpi, comm, Some(first.job.0 as u32 ^ first.rank), key)?
    } else if is(MPI_COMM_TYPE_HW_UNGUIDED) {
        split_unguided(mpi, comm, key, info)?
    } else if guided || is(MPI_COMM_TYPE_SHARED) || is(MPI_UNDEFINED) {
        // The standard answers a request for an unknown resource with MPI_COMM_NULL.
        comm::split_by_host(mpi, comm, is(MPI_COMM_TYPE_SHARED), key)?
    } else {
        return Err(Error::new(
            ErrorClass::Arg,
            format_args!(
                "split_type is {split_type}, which is neither an MPI_COMM_TYPE_* nor MPI_UNDEFINED"
            ),
        ));
    };
    // The hints are read again, because an unguided split has added the resource that it chose.
    publish_comm_with_info(mpi, part, comm, hints(info)?, newcomm)
}

/// Serves the queries for every kind of GPU. Buffers must be memory that the processor can address.
pub fn mpix_query_cuda_support() -> i32 {
    0
}

pub fn mpix_gpu_query_support(_gpu_type: i32) -> Result<bool> {
    Ok(mpix_query_cuda_support() != 0)
}
