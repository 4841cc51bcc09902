//! Distributed graph topologies. The ranks are never reordered.

use ompi::topo::Edge;

use super::communicators::publish_comm_with_info;
use super::groups::unsigned;
use super::info::hints;
use crate::prelude::*;

/// The array of `len` weights, or `None` for MPI_UNWEIGHTED.
fn weight_array(weights: Unsized<i32>, len: usize, name: &str) -> Result<Option<Array<i32>>> {
    if len > 0 && weights.is(MPI_WEIGHTS_EMPTY) {
        let why = format_args!("{name} is MPI_WEIGHTS_EMPTY, but {len} edges need a weight");
        return Err(Error::new(ErrorClass::Arg, why));
    }
    (!weights.is(MPI_UNWEIGHTED)).then(|| weights.with_len(len)).transpose()
}

/// Reads `len` edges. Each array comes with its argument's name, for error messages.
fn read_edges(
    len: usize,
    (ranks, ranks_name): (Unsized<i32>, &str),
    (weights, weights_name): (Unsized<i32>, &str),
) -> Result<Vec<Edge>> {
    let (ranks, weights) = (ranks.with_len(len)?, weight_array(weights, len, weights_name)?);
    let [a_rank, a_weight] = [ranks_name, weights_name].map(|name| format!("an entry of {name}"));
    let edge = |at| {
        let rank = unsigned(ranks.get(at)?, ErrorClass::Rank, &a_rank)?;
        let weight = weights.map_or(Ok(1), |weights| weights.get(at))?;
        Ok(Edge { rank, weight: unsigned(weight, ErrorClass::Arg, &a_weight)? })
    };
    (0..len).map(edge).collect()
}

pub fn dist_graph_create_adjacent(
    mpi: &mut Mpi,
    comm_old: CommId,
    indegree: usize,
    sources: Unsized<i32>,
    sourceweights: Unsized<i32>,
    outdegree: usize,
    destinations: Unsized<i32>,
    destweights: Unsized<i32>,
    info: Option<InfoId>,
    _reorder: bool,
    comm_dist_graph: Out<CommId>,
) -> Result<()> {
    // Programs pass anything for the weights of no edges, so in that case the other array decides
    // whether the graph is weighted.
    let weighted = match [sourceweights, destweights].map(|weights| !weights.is(MPI_UNWEIGHTED)) {
        [incoming, outgoing] if incoming == outgoing || outdegree == 0 => incoming,
        [_, outgoing] if indegree == 0 => outgoing,
        _ => {
            let why = "only one of sourceweights and destweights is MPI_UNWEIGHTED; \
                       pass it for both or for neither";
            return Err(Error::new(ErrorClass::Arg, why));
        }
    };
    let from = read_edges(indegree, (sources, "sources"), (sourceweights, "sourceweights"))?;
    let to = read_edges(outdegree, (destinations, "destinations"), (destweights, "destweights"))?;
    let info = hints(info)?;
    let comm = comm::create_adjacent_graph(mpi, comm_old, from, to, weighted)?;
    publish_comm_with_info(mpi, Some(comm), comm_old, info, comm_dist_graph)
}

pub fn dist_graph_create(
    mpi: &mut Mpi,
    comm_old: CommId,
    n: usize,
    sources: Unsized<i32>,
    degrees: Unsized<i32>,
    destinations: Unsized<i32>,
    weights: Unsized<i32>,
    info: Option<InfoId>,
    _reorder: bool,
    comm_dist_graph: Out<CommId>,
) -> Result<()> {
    let (sources, degrees) = (sources.with_len(n)?, degrees.with_len(n)?);
    let mut starts = Vec::new();
    for at in 0..n {
        let source = unsigned(sources.get(at)?, ErrorClass::Rank, "an entry of sources")?;
        let degree = unsigned(degrees.get(at)?, ErrorClass::Arg, "an entry of degrees")?;
        starts.extend(std::iter::repeat_n(source, degree as usize));
    }
    let ends = read_edges(starts.len(), (destinations, "destinations"), (weights, "weights"))?;
    let edges: Vec<_> = starts.into_iter().zip(ends).collect();
    let info = hints(info)?;
    let comm = comm::create_dist_graph(mpi, comm_old, &edges, !weights.is(MPI_UNWEIGHTED))?;
    publish_comm_with_info(mpi, Some(comm), comm_old, info, comm_dist_graph)
}

pub fn dist_graph_neighbors_count(
    mpi: &mut Mpi,
    comm: CommId,
    indegree: Out<i32>,
    outdegree: Out<i32>,
    weighted: Out<bool>,
) -> Result<()> {
    let graph = comm::dist_graph(mpi, comm)?;
    indegree.set(graph.sources.len() as i32);
    outdegree.set(graph.destinations.len() as i32);
    weighted.set(graph.weighted);
    Ok(())
}

pub fn dist_graph_neighbors(
    mpi: &mut Mpi,
    comm: CommId,
    maxindegree: usize,
    sources: Unsized<i32>,
    sourceweights: Unsized<i32>,
    maxoutdegree: usize,
    destinations: Unsized<i32>,
    destweights: Unsized<i32>,
) -> Result<()> {
    let graph = comm::dist_graph(mpi, comm)?;
    for (edges, room, ranks, weights, name) in [
        (&graph.sources, maxindegree, sources, sourceweights, "sourceweights"),
        (&graph.destinations, maxoutdegree, destinations, destweights, "destweights"),
    ] {
        let len = room.min(edges.len());
        ranks.with_len(len)?.fill(edges.iter().map(|edge| edge.rank as i32));
        if graph.weighted
            && let Some(weights) = weight_array(weights, len, name)?
        {
            weights.fill(edges.iter().map(|edge| edge.weight as i32));
        }
    }
    Ok(())
}
