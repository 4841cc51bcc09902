//! Partitioned sends and receives.

use super::groups::unsigned;
use super::info::hints;
use crate::prelude::*;
use crate::raise;

pub fn psend_init(
    mpi: &mut Mpi,
    buf: Data,
    partitions: usize,
    dest: Peer,
    tag: Tag,
    comm: CommId,
    info: Option<InfoId>,
) -> Result<RequestId> {
    hints(info)?;
    let buffer = buf.repeated(mpi, partitions)?;
    pt2pt::psend_init(mpi, comm, dest, tag, buffer, partitions)
}

pub fn precv_init(
    mpi: &mut Mpi,
    buf: Data,
    partitions: usize,
    source: Peer,
    tag: Tag,
    comm: CommId,
    info: Option<InfoId>,
) -> Result<RequestId> {
    hints(info)?;
    let buffer = buf.repeated(mpi, partitions)?;
    pt2pt::precv_init(mpi, comm, source, tag, buffer, partitions)
}

fn index(partition: i32) -> Result<usize> {
    unsigned(partition, ErrorClass::Arg, "a partition").map(|partition| partition as usize)
}

/// Runs a call whose errors belong to the communicator of `request`.
fn on<T>(mpi: &mut Mpi, request: RequestId, call: impl FnOnce(&mut Mpi) -> Result<T>) -> Result<T> {
    let comm = mpi.request_state(request).map(|_| mpi.request_comm(request))?;
    call(mpi).inspect_err(|_| raise::route_to(comm))
}

pub fn pready(mpi: &mut Mpi, partition: i32, request: RequestId) -> Result<()> {
    pready_range(mpi, partition, partition, request)
}

pub fn pready_range(mpi: &mut Mpi, low: i32, high: i32, request: RequestId) -> Result<()> {
    on(mpi, request, |mpi| {
        if low > high {
            let text = format_args!("partition_low is {low}, above partition_high, {high}");
            return Err(Error::new(ErrorClass::Arg, text));
        }
        pt2pt::pready(mpi, request, index(low)?..=index(high)?)
    })
}

pub fn pready_list(mpi: &mut Mpi, partitions: &[i32], request: RequestId) -> Result<()> {
    on(mpi, request, |mpi| {
        let partitions = partitions.iter().copied().map(index).collect::<Result<Vec<_>>>()?;
        pt2pt::pready(mpi, request, partitions.iter().copied())
    })
}

pub fn parrived(mpi: &mut Mpi, request: Option<RequestId>, partition: i32) -> Result<bool> {
    Ok(match request {
        Some(request) => on(mpi, request, |mpi| pt2pt::parrived(mpi, request, index(partition)?))?,
        None => true,
    })
}
