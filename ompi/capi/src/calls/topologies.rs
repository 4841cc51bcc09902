//! Cartesian and graph topologies. The ranks are never reordered, since `reorder` only permits
//! that.

use ompi::topo::{self, Axis, Cartesian, Graph, Topology};

use super::communicators::publish_comm;
use super::groups::{rank_or_undefined, unsigned};
use crate::prelude::*;

fn all_unsigned(values: &[i32], class: ErrorClass, name: &str) -> Result<Vec<u32>> {
    values.iter().map(|&value| unsigned(value, class, name)).collect()
}

fn signed(values: &[u32]) -> impl Iterator<Item = i32> {
    values.iter().map(|&value| value as i32)
}

fn grid_from(dims: &[i32], periods: &[bool]) -> Result<Topology> {
    let dims = all_unsigned(dims, ErrorClass::Dims, "an entry of dims")?;
    let axes =
        dims.iter().zip(periods).map(|(&len, &periodic)| Axis { len: len as usize, periodic });
    Cartesian::new(axes.collect()).map(Topology::Cartesian)
}

fn graph_from(index: &[i32], edges: Unsized<i32>) -> Result<Topology> {
    let ends = all_unsigned(index, ErrorClass::Arg, "an entry of index")?;
    let edges = edges.with_len(ends.last().map_or(0, |&end| end as usize))?.to_vec()?;
    Graph::new(ends, all_unsigned(&edges, ErrorClass::Arg, "an entry of edges")?)
        .map(Topology::Graph)
}

fn write_coords(grid: &Cartesian, rank: u32, coords: Array<i32>) -> Result<()> {
    let (room, needed) = (coords.len(), grid.axes().len());
    if room < needed {
        return Err(Error::new(
            ErrorClass::Arg,
            format_args!("maxdims is {room}, but the grid has {needed} dimensions"),
        ));
    }
    coords.fill(grid.coords(rank)?.into_iter().map(|coord| coord as i32));
    Ok(())
}

pub fn dims_create(nnodes: usize, dims: Array<i32>) -> Result<()> {
    let mut lens = all_unsigned(&dims.to_vec()?, ErrorClass::Dims, "an entry of dims")?;
    topo::dims_create(nnodes as u32, &mut lens)?;
    dims.fill(signed(&lens));
    Ok(())
}

pub fn topo_test(mpi: &mut Mpi, comm: CommId) -> Result<i32> {
    let kind = match mpi.comm(comm)?.topology.as_deref() {
        Some(Topology::Cartesian(_)) => MPI_CART,
        Some(Topology::Graph(_)) => MPI_GRAPH,
        Some(Topology::Distributed(_)) => MPI_DIST_GRAPH,
        None => MPI_UNDEFINED,
    };
    Ok(kind.of(mpi.abi))
}

pub fn cart_create(
    mpi: &mut Mpi,
    comm_old: CommId,
    dims: &[i32],
    periods: &[bool],
    _reorder: bool,
    comm_cart: Out<CommId>,
) -> Result<()> {
    let comm = comm::create_topology(mpi, comm_old, grid_from(dims, periods)?)?;
    publish_comm(mpi, comm, comm_old, comm_cart)
}

pub fn cart_map(mpi: &mut Mpi, comm: CommId, dims: &[i32], periods: &[bool]) -> Result<i32> {
    let rank = comm::rank_in_topology(mpi, comm, &grid_from(dims, periods)?)?;
    Ok(rank_or_undefined(mpi.abi, rank))
}

pub fn cart_sub(
    mpi: &mut Mpi,
    comm: CommId,
    remain_dims: Unsized<bool>,
    newcomm: Out<CommId>,
) -> Result<()> {
    let keep = remain_dims.with_len(comm::cartesian(mpi, comm)?.axes().len())?.to_vec()?;
    let slice = comm::slice_cartesian(mpi, comm, &keep)?;
    publish_comm(mpi, Some(slice), comm, newcomm)
}

pub fn cartdim_get(mpi: &mut Mpi, comm: CommId) -> Result<i32> {
    Ok(comm::cartesian(mpi, comm)?.axes().len() as i32)
}

pub fn cart_get(
    mpi: &mut Mpi,
    comm: CommId,
    dims: Array<i32>,
    periods: Array<bool>,
    coords: Array<i32>,
) -> Result<()> {
    let grid = comm::cartesian(mpi, comm)?;
    write_coords(grid, mpi.comm(comm)?.rank(), coords)?;
    dims.fill(grid.axes().iter().map(|axis| axis.len as i32));
    periods.fill(grid.axes().iter().map(|axis| axis.periodic));
    Ok(())
}

pub fn cart_coords(mpi: &mut Mpi, comm: CommId, rank: i32, coords: Array<i32>) -> Result<()> {
    write_coords(comm::cartesian(mpi, comm)?, unsigned(rank, ErrorClass::Rank, "rank")?, coords)
}

pub fn cart_rank(mpi: &mut Mpi, comm: CommId, coords: Unsized<i32>) -> Result<i32> {
    let grid = comm::cartesian(mpi, comm)?;
    let coords: Vec<_> =
        coords.with_len(grid.axes().len())?.to_vec()?.into_iter().map(i64::from).collect();
    Ok(grid.rank(&coords)? as i32)
}

pub fn cart_shift(
    mpi: &mut Mpi,
    comm: CommId,
    direction: i32,
    disp: i32,
    rank_source: Out<Peer>,
    rank_dest: Out<Peer>,
) -> Result<()> {
    let axis = unsigned(direction, ErrorClass::Arg, "direction")? as usize;
    let (source, dest) = comm::cartesian(mpi, comm)?.shift(mpi.comm(comm)?.rank(), axis, disp)?;
    rank_source.set(source.map_or(Peer::Null, Peer::Rank));
    rank_dest.set(dest.map_or(Peer::Null, Peer::Rank));
    Ok(())
}

pub fn graph_create(
    mpi: &mut Mpi,
    comm_old: CommId,
    index: &[i32],
    edges: Unsized<i32>,
    _reorder: bool,
    comm_graph: Out<CommId>,
) -> Result<()> {
    let comm = comm::create_topology(mpi, comm_old, graph_from(index, edges)?)?;
    publish_comm(mpi, comm, comm_old, comm_graph)
}

pub fn graph_map(mpi: &mut Mpi, comm: CommId, index: &[i32], edges: Unsized<i32>) -> Result<i32> {
    let rank = comm::rank_in_topology(mpi, comm, &graph_from(index, edges)?)?;
    Ok(rank_or_undefined(mpi.abi, rank))
}

pub fn graphdims_get(
    mpi: &mut Mpi,
    comm: CommId,
    nnodes: Out<i32>,
    nedges: Out<i32>,
) -> Result<()> {
    let graph = comm::graph(mpi, comm)?;
    nnodes.set(graph.size() as i32);
    nedges.set(graph.edges().len() as i32);
    Ok(())
}

pub fn graph_get(mpi: &mut Mpi, comm: CommId, index: Array<i32>, edges: Array<i32>) -> Result<()> {
    let graph = comm::graph(mpi, comm)?;
    index.fill(signed(graph.ends()));
    edges.fill(signed(graph.edges()));
    Ok(())
}

fn neighbors_of(mpi: &Mpi, comm: CommId, rank: i32) -> Result<&[u32]> {
    comm::graph(mpi, comm)?.neighbors(unsigned(rank, ErrorClass::Rank, "rank")?)
}

pub fn graph_neighbors_count(mpi: &mut Mpi, comm: CommId, rank: i32) -> Result<i32> {
    Ok(neighbors_of(mpi, comm, rank)?.len() as i32)
}

pub fn graph_neighbors(
    mpi: &mut Mpi,
    comm: CommId,
    rank: i32,
    neighbors: Array<i32>,
) -> Result<()> {
    neighbors.fill(signed(neighbors_of(mpi, comm, rank)?));
    Ok(())
}
