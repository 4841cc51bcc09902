/* Cartesian and graph topologies against coordinates worked out by hand. */
#include "comm.h"

enum { AXES = 3 };

typedef struct {
    int dims[AXES], periods[AXES], size;
} Grid;

static void coords_of(const Grid *grid, int node, int *coords)
{
    for (int axis = AXES - 1; axis >= 0; node /= grid->dims[axis--])
        coords[axis] = node % grid->dims[axis];
}

static int moved(const Grid *grid, int axis, int distance)
{
    int coords[AXES], node = 0, length = grid->dims[axis];
    coords_of(grid, rank, coords);
    coords[axis] += distance;
    if (grid->periods[axis])
        coords[axis] = (coords[axis] % length + length) % length;
    if (coords[axis] < 0 || coords[axis] >= length)
        return MPI_PROC_NULL;
    for (int i = 0; i < AXES; i++)
        node = node * grid->dims[i] + coords[i];
    return node;
}

static int topology_of(MPI_Comm comm)
{
    int kind;
    OK(MPI_Topo_test(comm, &kind));
    return kind;
}

static void check_grid(MPI_Comm comm, const Grid *grid)
{
    int dims[AXES], periods[AXES], coords[AXES], expected[AXES], value, source, dest;
    CHECK_EQ(topology_of(comm), MPI_CART);
    OK(MPI_Cartdim_get(comm, &value));
    CHECK_EQ(value, AXES);
    OK(MPI_Cart_get(comm, AXES, dims, periods, coords));
    coords_of(grid, rank, expected);
    for (int axis = 0; axis < AXES; axis++) {
        CHECK_EQ(dims[axis], grid->dims[axis]);
        CHECK_EQ(periods[axis], grid->periods[axis]);
        CHECK_EQ(coords[axis], expected[axis]);
        for (int distance = -7; distance <= 7; distance++) {
            OK(MPI_Cart_shift(comm, axis, distance, &source, &dest));
            CHECK_EQ(source, moved(grid, axis, -distance));
            CHECK_EQ(dest, moved(grid, axis, distance));
        }
    }
    for (int node = 0; node < grid->size; node++) {
        OK(MPI_Cart_coords(comm, node, AXES, coords));
        coords_of(grid, node, expected);
        CHECK(memcmp(coords, expected, sizeof coords) == 0);
        for (int axis = 0; axis < AXES; axis++)
            coords[axis] -= 2 * dims[axis] * periods[axis];
        OK(MPI_Cart_rank(comm, coords, &value));
        CHECK_EQ(value, node);
    }
}

static void check_slice(MPI_Comm comm, const Grid *grid, int mask)
{
    int keep[AXES], here[AXES], there[AXES], dims[AXES], periods[AXES], axes, kept = 0;
    List members = {0};
    MPI_Comm slice;
    coords_of(grid, rank, here);
    for (int node = 0; node < grid->size; node++) {
        int inside = 1;
        coords_of(grid, node, there);
        for (int axis = 0; axis < AXES; axis++) {
            keep[axis] = mask >> axis & 1;
            inside &= keep[axis] || here[axis] == there[axis];
        }
        if (inside)
            list_add(&members, node);
    }
    OK(MPI_Cart_sub(comm, keep, &slice));
    check_comm(slice, &members, NULL);
    OK(MPI_Cartdim_get(slice, &axes));
    OK(MPI_Cart_get(slice, AXES, dims, periods, there));
    for (int axis = 0; axis < AXES; axis++)
        if (keep[axis]) {
            CHECK_EQ(dims[kept], grid->dims[axis]);
            CHECK_EQ(periods[kept], grid->periods[axis]);
            CHECK_EQ(there[kept++], here[axis]);
        }
    CHECK_EQ(axes, kept);
    free_comm(&slice);
}

static void cartesian(uint64_t *seed)
{
    Grid grid = {.size = 1};
    MPI_Comm comm, copy;
    int mapped;
    for (int i = 0, first = random_below(seed, AXES); i < AXES; i++) {
        int axis = (first + i) % AXES;
        grid.size *= grid.dims[axis] = 1 + random_below(seed, size / grid.size);
        grid.periods[axis] = random_below(seed, 2);
    }
    List members = list_range(0, grid.size);
    OK(MPI_Cart_map(MPI_COMM_WORLD, AXES, grid.dims, grid.periods, &mapped));
    CHECK_EQ(mapped, list_find(&members, rank));
    OK(MPI_Cart_create(MPI_COMM_WORLD, AXES, grid.dims, grid.periods, 0, &comm));
    check_comm(comm, &members, NULL);
    if (comm == MPI_COMM_NULL)
        return;
    OK(MPI_Comm_dup(comm, &copy));
    free_comm(&comm);
    check_grid(copy, &grid);
    /* MPICH gives MPI_COMM_NULL to all but rank 0 when no axis is kept. */
    for (int mask = !is_skein(); mask < 1 << AXES; mask++)
        check_slice(copy, &grid, mask);
    OK(MPI_Comm_split(copy, 0, 0, &comm));
    CHECK_EQ(topology_of(comm), MPI_UNDEFINED);
    free_comm(&comm);
    free_comm(&copy);
}

static void graph(uint64_t *seed)
{
    int nodes = random_below(seed, size + 1), total = 0, value, edge_count;
    int ends[MAX_RANKS] = {0}, edges[3 * MAX_RANKS] = {0}, found_ends[MAX_RANKS], found[3 * MAX_RANKS];
    List members = list_range(0, nodes);
    MPI_Comm comm;
    for (int node = 0; node < nodes; ends[node++] = total)
        for (int degree = random_below(seed, 4); degree > 0; degree--)
            edges[total++] = random_below(seed, nodes);
    if (nodes > 0 || is_skein()) {
        OK(MPI_Graph_map(MPI_COMM_WORLD, nodes, ends, edges, &value));
        CHECK_EQ(value, list_find(&members, rank));
    }
    OK(MPI_Graph_create(MPI_COMM_WORLD, nodes, ends, edges, 0, &comm));
    check_comm(comm, &members, NULL);
    if (comm == MPI_COMM_NULL)
        return;
    CHECK_EQ(topology_of(comm), MPI_GRAPH);
    OK(MPI_Graphdims_get(comm, &value, &edge_count));
    CHECK(value == nodes && edge_count == total);
    OK(MPI_Graph_get(comm, nodes, total, found_ends, found));
    CHECK(!memcmp(found_ends, ends, nodes * sizeof(int)) && !memcmp(found, edges, total * sizeof(int)));
    for (int node = 0, start = 0; node < nodes; start = ends[node++]) {
        OK(MPI_Graph_neighbors_count(comm, node, &value));
        CHECK_EQ(value, ends[node] - start);
        OK(MPI_Graph_neighbors(comm, node, value, found));
        CHECK(memcmp(found, edges + start, value * sizeof(int)) == 0);
    }
    free_comm(&comm);
}

static void balanced_dimensions(void)
{
    static const int cases[][7] = {
        {1, 0, 0, 0, 1, 1, 1},  {7, 0, 0, 0, 7, 1, 1},   {6, 0, 3, 0, 2, 3, 1},
        {72, 0, 1, 0, 9, 1, 8}, {360, 0, 0, 0, 10, 6, 6}, {4096, 0, 0, 0, 16, 16, 16},
    };
    for (int i = 0; i < LENGTH(cases); i++) {
        int dims[] = {cases[i][1], cases[i][2], cases[i][3]};
        CONTEXT("%d ranks", cases[i][0]);
        OK(MPI_Dims_create(cases[i][0], AXES, dims));
        CHECK(memcmp(dims, &cases[i][4], sizeof dims) == 0);
    }
}

static void invalid_arguments(void)
{
    int zero = 0, one = 1, minus = -1, more = size + 1, dims[] = {0, 3}, value, other;
    MPI_Comm world = MPI_COMM_WORLD, line;
    test_return_errors();
    CHECK_CLASS(MPI_Dims_create(7, 2, dims), MPI_ERR_DIMS);
    CHECK_CLASS(MPI_Dims_create(7, 1, &minus), MPI_ERR_DIMS);
    CHECK_CLASS(MPI_Cartdim_get(world, &value), MPI_ERR_TOPOLOGY);
    CHECK_CLASS(MPI_Cart_create(world, 1, &more, &zero, 0, &line), MPI_ERR_ARG);
    CHECK_CLASS(MPI_Graph_create(world, 1, &one, &more, 0, &line), MPI_ERR_ARG);
    if (is_skein())
        CHECK_CLASS(MPI_Cart_create(world, 1, &minus, &zero, 0, &line), MPI_ERR_DIMS);

    OK(MPI_Cart_create(world, 1, &size, &zero, 0, &line));
    CHECK_CLASS(MPI_Graphdims_get(line, &value, &other), MPI_ERR_TOPOLOGY);
    CHECK_CLASS(MPI_Cart_rank(line, &size, &value), MPI_ERR_ARG);
    CHECK_CLASS(MPI_Cart_coords(line, size, 1, &value), MPI_ERR_RANK);
    CHECK_CLASS(MPI_Cart_coords(line, 0, 0, &value), MPI_ERR_ARG);
    CHECK_CLASS(MPI_Cart_shift(line, 1, 1, &value, &other), MPI_ERR_ARG);
    free_comm(&line);
}

int main(int argc, char **argv)
{
    uint64_t seed = 1;
    test_init(&argc, &argv);
    for (int round = 0; round < 25; round++) {
        CONTEXT("grid %d", round);
        cartesian(&seed);
        CONTEXT("graph %d", round);
        graph(&seed);
    }
    balanced_dimensions();
    invalid_arguments();
    return test_finish();
}
