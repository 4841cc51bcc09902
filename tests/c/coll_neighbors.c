/* Distributed graphs, and the neighbourhood collectives on every kind of topology. */
#include "coll_call.h"

#define WORLD MPI_COMM_WORLD

enum { MOST = 16, HOLE = -1 };

/* Block `i` comes from `sources[i]`, where it is block `origins[i]`. */
struct hood {
    MPI_Comm comm;
    int rank, in, out, sources[MOST], origins[MOST];
};

enum kind { ALLGATHER, ALLGATHERV, ALLTOALL, ALLTOALLV, ALLTOALLW };

/* The length of block `block` of `from`. Some ragged ones are empty. */
static int length_of(enum kind kind, int count, int from, int block)
{
    return kind == ALLGATHER || kind == ALLTOALL ? count : count * ((from + block + 1) % 3) / 2;
}

/* The blocks of one buffer. Ragged ones lie in reverse order. */
struct side {
    int *data, counts[MOST], displs[MOST];
    MPI_Count wide_counts[MOST];
    MPI_Aint wide_displs[MOST], bytes[MOST];
    MPI_Datatype types[MOST];
};

static void side_block(struct side *side, int i, int place, int length, int count)
{
    side->wide_counts[i] = side->counts[i] = length;
    side->wide_displs[i] = side->displs[i] = place * count;
    side->bytes[i] = side->displs[i] * sizeof(int);
    side->types[i] = MPI_INT;
}

#define EVEN(s) s.data, s.counts[0], MPI_INT
#define RAGGED(s) s.data, s.counts, s.displs, MPI_INT
#define RAGGED_C(s) s.data, s.wide_counts, s.wide_displs, MPI_INT
#define MIXED(s, counts) s.data, s.counts, s.bytes, s.types

static void run(MPI_Comm comm, enum kind kind, struct call call, struct side out, struct side in)
{
    if (kind == ALLGATHER)
        RUN(Neighbor_allgather, Ineighbor_allgather, EVEN(out), EVEN(in), comm);
    else if (kind == ALLGATHERV && call.wide)
        RUN_C(Neighbor_allgatherv, Ineighbor_allgatherv, EVEN(out), RAGGED_C(in), comm);
    else if (kind == ALLGATHERV)
        RUN(Neighbor_allgatherv, Ineighbor_allgatherv, EVEN(out), RAGGED(in), comm);
    else if (kind == ALLTOALL)
        RUN(Neighbor_alltoall, Ineighbor_alltoall, EVEN(out), EVEN(in), comm);
    else if (kind == ALLTOALLV && call.wide)
        RUN_C(Neighbor_alltoallv, Ineighbor_alltoallv, RAGGED_C(out), RAGGED_C(in), comm);
    else if (kind == ALLTOALLV)
        RUN(Neighbor_alltoallv, Ineighbor_alltoallv, RAGGED(out), RAGGED(in), comm);
    else if (call.wide)
        RUN_C(Neighbor_alltoallw, Ineighbor_alltoallw, MIXED(out, wide_counts), MIXED(in, wide_counts), comm);
    else
        RUN(Neighbor_alltoallw, Ineighbor_alltoallw, MIXED(out, counts), MIXED(in, counts), comm);
}

static int element(int from, int block, int at)
{
    return (from * MOST + block) * 100000 + at;
}

static void check_call(const struct hood *hood, enum kind kind, struct call call)
{
    int count = call.count, gathers = kind <= ALLGATHERV, ragged = kind != ALLGATHER && kind != ALLTOALL;
    int blocks = gathers ? 1 : hood->out, total = (hood->in + 1) * count;
    struct side out = {.data = test_alloc(blocks * count * sizeof(int)), .counts = {count}};
    struct side in = {.data = test_alloc(total * sizeof(int)), .counts = {count}};
    int *model = test_alloc(total * sizeof(int));
    for (int at = 0; at < total; at++)
        model[at] = in.data[at] = HOLE;
    for (int i = 0; i < blocks; i++) {
        side_block(&out, i, ragged ? blocks - 1 - i : i, length_of(kind, count, hood->rank, i), count);
        for (int at = 0; at < out.counts[i]; at++)
            out.data[out.displs[i] + at] = element(hood->rank, i, at);
    }
    for (int i = 0; i < hood->in; i++) {
        int from = hood->sources[i], block = gathers ? 0 : hood->origins[i], absent = from == MPI_PROC_NULL;
        side_block(&in, i, ragged ? hood->in - 1 - i : i, absent ? count : length_of(kind, count, from, block), count);
        for (int at = 0; !absent && at < in.counts[i]; at++)
            model[in.displs[i] + at] = element(from, block, at);
    }
    run(hood->comm, kind, call, out, in);
    for (int at = 0; at < total; at++)
        CHECK_EQ(in.data[at], model[at]);
    free(out.data);
    free(in.data);
    free(model);
}

/* Runs every call in every form, on a duplicate, and frees the communicator. */
static void check_hood(struct hood hood, const char *name)
{
    MPI_Comm original = hood.comm;
    OK(MPI_Comm_dup(original, &hood.comm));
    OK(MPI_Comm_free(&original));
    OK(MPI_Comm_rank(hood.comm, &hood.rank));
    for (int turn = 0; turn < 15; turn++) {
        struct call call = {.form = turn % 3, .wide = turn % 2, .count = turn == 7 ? 20000 : turn == 5 ? 0 : 4};
        CONTEXT("%s, kind %d, form %d", name, turn % 5, turn % 3);
        check_call(&hood, turn % 5, call);
    }
    OK(MPI_Comm_free(&hood.comm));
}

/* What a rank sends ahead arrives from behind, even if both neighbours are one rank. */
static void grid(int ndims, const int *dims, const int *periods)
{
    struct hood hood = {.in = 2 * ndims, .out = 2 * ndims};
    OK(MPI_Cart_create(WORLD, ndims, dims, periods, 0, &hood.comm));
    if (hood.comm == MPI_COMM_NULL)
        return;
    for (int i = 0; i < hood.in; i += 2) {
        OK(MPI_Cart_shift(hood.comm, i / 2, 1, &hood.sources[i], &hood.sources[i + 1]));
        hood.origins[i] = i + 1;
        hood.origins[i + 1] = i;
    }
    check_hood(hood, "grid");
}

/* Every rank has an edge to every rank, itself too, in falling order. */
static void graph(void)
{
    struct hood hood = {.in = size, .out = size};
    int index[size], edges[size * size];
    for (int i = 0; i < size * size; i++)
        edges[i] = size - 1 - i % size;
    for (int i = 0; i < size; i++) {
        index[i] = (i + 1) * size;
        hood.sources[i] = edges[i];
        hood.origins[i] = size - 1 - rank;
    }
    OK(MPI_Graph_create(WORLD, size, index, edges, 0, &hood.comm));
    check_hood(hood, "graph");
}

static void check_degrees(MPI_Comm comm, int in, int out, int weighted)
{
    int kind, got[3];
    OK(MPI_Topo_test(comm, &kind));
    CHECK_EQ(kind, MPI_DIST_GRAPH);
    OK(MPI_Dist_graph_neighbors_count(comm, &got[0], &got[1], &got[2]));
    CHECK(got[0] == in && got[1] == out && got[2] == weighted);
}

/* A ring with two edges to the next rank, and between them a loop. */
static void repeated_edges(void)
{
    int before = (rank + size - 1) % size, to[] = {(rank + 1) % size, rank, (rank + 1) % size};
    int from[3], got[3], untouched[3] = {HOLE};
    struct hood hood = {.in = 3, .out = 3, .sources = {before, rank, before}, .origins = {0, 1, 2}};
    CONTEXT("repeated edges");
    OK(MPI_Dist_graph_create_adjacent(WORLD, 3, hood.sources, MPI_UNWEIGHTED, 3, to, MPI_UNWEIGHTED,
                                      MPI_INFO_NULL, 0, &hood.comm));
    check_degrees(hood.comm, 3, 3, 0);
    OK(MPI_Dist_graph_neighbors(hood.comm, 3, from, MPI_UNWEIGHTED, 3, got, untouched));
    CHECK(!memcmp(from, hood.sources, sizeof from) && !memcmp(got, to, sizeof to) && untouched[0] == HOLE);
    check_hood(hood, "repeated edges");
}

/* Rank 0 has an edge to each other rank, so every rank has a side with none. */
static void star(void)
{
    struct hood hood = {.in = rank > 0, .out = rank ? 0 : size - 1, .origins = {rank - 1}};
    int to[MOST], weights[MOST], from = HOLE, weight = HOLE;
    CONTEXT("star");
    for (int i = 0; i < MOST; i++)
        to[i] = i + 1, weights[i] = 11 + i;
    OK(MPI_Dist_graph_create_adjacent(WORLD, hood.in, hood.sources, hood.in ? (int[]){10 + rank} : MPI_WEIGHTS_EMPTY,
                                      hood.out, to, hood.out ? weights : MPI_WEIGHTS_EMPTY, MPI_INFO_NULL, 0, &hood.comm));
    check_degrees(hood.comm, hood.in, hood.out, 1);
    to[0] = to[1] = weights[0] = HOLE;
    if (is_skein()) {
        OK(MPI_Dist_graph_neighbors(hood.comm, 1, &from, &weight, 1, to, weights));
        CHECK(hood.in ? from == 0 && weight == 10 + rank : from == HOLE && weight == HOLE);
        CHECK(to[1] == HOLE && (hood.out ? to[0] == 1 && weights[0] == 11 : to[0] == HOLE));
    }
    check_hood(hood, "star");
}

/* The last rank gives an edge from each rank to each lower one, and rank 0 the loops. */
static void edges_given_by_others(int weighted)
{
    int n = 0, total = 0, starts[2 * size], degrees[2 * size], ends[size * size], weights[size * size];
    int from[MOST], to[MOST], from_weights[MOST], to_weights[MOST], seen[2] = {0};
    MPI_Comm comm;
    CONTEXT("edges given by others, weighted %d", weighted);
    for (int start = 0; start < size; start++) {
        int first = rank == size - 1 ? 0 : start, end = start + (rank == 0);
        if (first == end)
            continue;
        starts[n] = start;
        degrees[n++] = end - first;
        for (int i = first; i < end; i++, total++)
            ends[total] = i, weights[total] = 10 * start + i;
    }
    OK(MPI_Dist_graph_create(WORLD, n, starts, degrees, ends, !weighted ? MPI_UNWEIGHTED : n ? weights : MPI_WEIGHTS_EMPTY,
                             MPI_INFO_NULL, 0, &comm));
    int in = size - rank, out = rank + 1, got[MOST];
    check_degrees(comm, in, out, weighted);
    OK(MPI_Dist_graph_neighbors(comm, in, from, from_weights, out, to, to_weights));
    OK(MPI_Neighbor_alltoall(to, 1, MPI_INT, got, 1, MPI_INT, comm));
    for (int i = 0; i < in; i++) {
        CHECK(got[i] == rank && (!weighted || from_weights[i] == 10 * from[i] + rank));
        seen[0] |= 1 << from[i];
    }
    for (int i = 0; i < out; i++) {
        CHECK(!weighted || to_weights[i] == 10 * rank + to[i]);
        seen[1] |= 1 << to[i];
    }
    CHECK(seen[0] == (1 << size) - (1 << rank) && seen[1] == (1 << out) - 1);
    OK(MPI_Comm_free(&comm));
}

#define ADJACENT(end, source_weights, weights) \
    MPI_Dist_graph_create_adjacent(WORLD, 1, &rank, source_weights, 1, &end, weights, MPI_INFO_NULL, 0, &comm)

static void errors(void)
{
    MPI_Comm comm;
    int one = 1, negative = -1, got[2];
    CONTEXT("errors");
    test_return_errors();
    CHECK_CLASS(MPI_Neighbor_allgather(&one, 1, MPI_INT, got, 1, MPI_INT, WORLD), MPI_ERR_TOPOLOGY);
    CHECK_CLASS(MPI_Dist_graph_neighbors_count(WORLD, got, got, got), MPI_ERR_TOPOLOGY);
    CHECK_CLASS(ADJACENT(size, &one, &one), MPI_ERR_RANK);
    CHECK_CLASS(ADJACENT(rank, &one, &negative), MPI_ERR_ARG);
    CHECK_CLASS(ADJACENT(rank, &one, MPI_UNWEIGHTED), MPI_ERR_ARG);
    CHECK_CLASS(ADJACENT(rank, &one, MPI_WEIGHTS_EMPTY), MPI_ERR_ARG);
    CHECK_CLASS(MPI_Dist_graph_create(WORLD, 1, &size, &one, &rank, &one, MPI_INFO_NULL, 0, &comm), MPI_ERR_RANK);
    CHECK_CLASS(MPI_Dist_graph_create(WORLD, 1, &rank, &negative, &rank, &one, MPI_INFO_NULL, 0, &comm), MPI_ERR_ARG);
    OK(ADJACENT(rank, &one, &one));
    CHECK_CLASS(MPI_Neighbor_alltoall(MPI_IN_PLACE, 1, MPI_INT, got, 1, MPI_INT, comm), MPI_ERR_BUFFER);
    OK(MPI_Comm_free(&comm));
}

int main(int argc, char **argv)
{
    test_init(&argc, &argv);
    CHECK(size <= MOST);
    grid(2, (int[]){size, 1}, (int[]){0, 1});
    grid(3, (int[]){1, size, 1}, (int[]){1, 1, 0});
    if (size >= 4)
        grid(2, (int[]){2, 2}, (int[]){1, 1});
    grid(0, (int[]){0}, (int[]){0});
    graph();
    repeated_edges();
    star();
    edges_given_by_others(0);
    edges_given_by_others(1);
    if (is_skein())
        errors();
    return test_finish();
}
