/* Non-blocking and persistent collectives: their results, and the life of their requests. */
#include "coll_move.h"
#include "coll_reduce.h"

#define WORLD MPI_COMM_WORLD

static int triangle(int n)
{
    return n * (n - 1) / 2;
}

static void every_call(struct team team, int turns)
{
    static const int counts[] = {12, 0, 66, 72000, 2400}, kinds[] = {SUM, MAP, MAXLOC, SPARSE_MAP, USER_SUM};
    int first_side = team.side ? team.peers : team.size, ranks = team.size + (team.inter ? team.peers : 0);
    for (int turn = 0; turn < turns; turn++) {
        int root = turn % ranks;
        struct call call = {
            .form = turn & 1 ? PERSISTENT : IMMEDIATE, .count = counts[turn % 5],
            .ragged = turn >> 1 & 1, .in_place = turn >> 2 & 1, .wide = turn >> 3 & 1,
            .root = root, .root_side = root >= first_side,
            .send = &layouts[(rank + turn) % 3], .recv = &layouts[turn % 3],
            .reduction = &reductions[kinds[turn / 3 % 5]]};
        check_all_moving(&team, call);
        call.count /= 12;
        check_all_reducing(&team, call);
    }
}

/* MPI forbids this order, but mpi4py's suite has it. */
static void a_barrier_may_pass_a_start(void)
{
    int sum;
    MPI_Request request;
    if (rank != 0)
        OK(MPI_Barrier(WORLD));
    OK(MPI_Iallreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, WORLD, &request));
    if (rank == 0)
        OK(MPI_Barrier(WORLD));
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    CHECK_EQ(sum, triangle(size));
}

/* Rank 0 joins only after it has heard from all the others, so no start may wait for it. */
static void starts_wait_for_nobody(void)
{
    MPI_Comm comm, copy;
    MPI_Request requests[3];
    int sum, done;
    CONTEXT("starts");
    OK(MPI_Comm_dup(WORLD, &comm));
    for (int i = 1; rank == 0 && i < size; i++)
        OK(MPI_Recv(NULL, 0, MPI_INT, i, 0, WORLD, MPI_STATUS_IGNORE));
    OK(MPI_Ibarrier(comm, &requests[0]));
    OK(MPI_Comm_idup(comm, &copy, &requests[1]));
    OK(MPI_Iallreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, comm, &requests[2]));
    if (rank > 0) {
        OK(MPI_Test(&requests[0], &done, MPI_STATUS_IGNORE));
        CHECK(!done);
        OK(MPI_Send(NULL, 0, MPI_INT, 0, 0, WORLD));
    }
    do
        OK(MPI_Testall(3, requests, &done, MPI_STATUSES_IGNORE));
    while (!done);
    CHECK_EQ(sum, triangle(size));
    OK(MPI_Barrier(copy));
    OK(MPI_Comm_free(&copy));
    OK(MPI_Comm_free(&comm));
}

/* The last rank's result needs the others, which wait for its message. */
static void other_waits_make_progress(void)
{
    MPI_Request request;
    int sum, last = size - 1;
    CONTEXT("progress");
    OK(MPI_Iallreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, WORLD, &request));
    if (rank < last)
        OK(MPI_Recv(NULL, 0, MPI_INT, last, 0, WORLD, MPI_STATUS_IGNORE));
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    for (int i = 0; rank == last && i < last; i++)
        OK(MPI_Send(NULL, 0, MPI_INT, i, 0, WORLD));
    CHECK_EQ(sum, triangle(size));

    OK(MPI_Iallreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, WORLD, &request));
    if (rank == last)
        OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    OK(MPI_Barrier(WORLD));
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    CHECK_EQ(sum, size * triangle(size));
}

/* The communicator is new, so its board and its leaders are found while requests are pending. */
static void many_among_blocking_ones(void)
{
    enum { MANY = 150 };
    MPI_Request requests[MANY];
    MPI_Comm comm;
    int values[MANY], value, at;
    CONTEXT("many");
    OK(MPI_Comm_dup(WORLD, &comm));
    for (int i = 0; i < MANY; i++) {
        values[i] = i + rank;
        if (i % 2)
            OK(MPI_Ibcast(&values[i], 1, MPI_INT, i % size, comm, &requests[i]));
        else
            OK(MPI_Iallreduce(MPI_IN_PLACE, &values[i], 1, MPI_INT, MPI_SUM, comm, &requests[i]));
        if (i % 40 == 39) {
            OK(MPI_Allreduce(&rank, &value, 1, MPI_INT, MPI_SUM, comm));
            CHECK_EQ(value, triangle(size));
            OK(MPI_Scan(&rank, &value, 1, MPI_INT, MPI_SUM, comm));
            CHECK_EQ(value, triangle(rank + 1));
        }
    }
    for (int i = 0; i < MANY; i++) {
        OK(MPI_Waitany(MANY, requests, &at, MPI_STATUS_IGNORE));
        CHECK_EQ(values[at], at % 2 ? at + at % size : at * size + triangle(size));
    }
    OK(MPI_Comm_free(&comm));
}

static void persistent_ones_in_any_order(MPI_Comm comm)
{
    enum { KEPT = 4 };
    struct team team = team_of(comm, 0);
    MPI_Request requests[KEPT];
    int in[KEPT], out[KEPT], most;
    CONTEXT("persistent");
    for (int i = 0; i < KEPT; i++)
        OK(MPI_Allreduce_init(&in[i], &out[i], 1, MPI_INT, MPI_SUM, comm, MPI_INFO_NULL, &requests[i]));
    OK(MPI_Waitall(KEPT, requests, MPI_STATUSES_IGNORE));
    for (int round = 0; round < 6; round++) {
        for (int i = 0; i < KEPT; i++)
            in[i] = 100 * round + 10 * i + team.rank;
        for (int i = 0; round % 3 && i < KEPT; i++)
            OK(MPI_Start(&requests[(i + rank * round) % KEPT]));
        if (round % 3 == 0)
            OK(MPI_Startall(KEPT, requests));
        OK(MPI_Allreduce(&team.rank, &most, 1, MPI_INT, MPI_MAX, comm));
        CHECK_EQ(most, team.peers - 1);
        OK(MPI_Waitall(KEPT, requests, MPI_STATUSES_IGNORE));
        for (int i = 0; i < KEPT; i++)
            CHECK_EQ(out[i], (100 * round + 10 * i) * team.peers + triangle(team.peers));
    }
    for (int i = 0; i < KEPT; i++)
        OK(MPI_Request_free(&requests[i]));
}

static void add_ends(void *in, void *inout, int *count, MPI_Datatype *type)
{
    int bytes;
    OK(MPI_Type_size(*type, &bytes));
    CHECK_EQ(bytes, 2 * sizeof(int));
    apply_strided(in, inout, count, type);
}

/* Frees `comm`. The objects made next take the places of the freed ones. */
static void objects_may_be_freed(MPI_Comm comm)
{
    int peers = team_of(comm, 0).peers;
    MPI_Request requests[2];
    MPI_Datatype ends, other_type;
    MPI_Op op = user_op(add_ends, 0), other_op;
    strided in = {1, 0, 2}, out[2] = {{0, 7, 0}, {0, 7, 0}};
    CONTEXT("freed objects");
    OK(MPI_Type_vector(2, 1, 2, MPI_INT, &ends));
    OK(MPI_Type_commit(&ends));
    OK(MPI_Allreduce_init(&in, &out[0], 1, ends, op, comm, MPI_INFO_NULL, &requests[0]));
    OK(MPI_Iallreduce(&in, &out[1], 1, ends, op, comm, &requests[1]));
    OK(MPI_Comm_free(&comm));
    OK(MPI_Type_free(&ends));
    OK(MPI_Op_free(&op));
    OK(MPI_Comm_dup(MPI_COMM_SELF, &comm));
    OK(MPI_Type_contiguous(9, MPI_INT, &other_type));
    other_op = user_op(apply_map, 0);
    for (int round = 0; round < 2; round++) {
        out[0].first = 0;
        OK(MPI_Start(&requests[0]));
        OK(MPI_Waitall(2, requests, MPI_STATUSES_IGNORE));
        for (int i = 0; i < 2; i++)
            CHECK(out[i].first == peers && out[i].hole == 7 && out[i].second == 2 * peers);
    }
    OK(MPI_Request_free(&requests[0]));
    OK(MPI_Comm_free(&comm));
    OK(MPI_Type_free(&other_type));
    OK(MPI_Op_free(&other_op));
}

/* Counts that disagree fail the request, and each round of a persistent one anew. */
static void errors(void)
{
    MPI_Request request;
    int in[2] = {0}, out[size];
    CONTEXT("errors");
    test_return_errors();
    CHECK_CLASS(MPI_Ibcast(in, 1, MPI_INT, size, WORLD, &request), MPI_ERR_ROOT);
    CHECK_CLASS(MPI_Scan_init(in, out, -1, MPI_INT, MPI_SUM, WORLD, MPI_INFO_NULL, &request), MPI_ERR_COUNT);
    if (!is_skein())
        return;
    int expected = rank == 0 ? MPI_ERR_TRUNCATE : MPI_SUCCESS, counts[size], displs[size];
    for (int i = 0; i < size; i++)
        counts[i] = 1, displs[i] = i;
    int sent = rank == size - 1 ? 2 : 1;
    OK(MPI_Igatherv(in, sent, MPI_INT, out, counts, displs, MPI_INT, 0, WORLD, &request));
    CHECK_CLASS(MPI_Wait(&request, MPI_STATUS_IGNORE), expected);
    OK(MPI_Gatherv_init(in, sent, MPI_INT, out, counts, displs, MPI_INT, 0, WORLD, MPI_INFO_NULL, &request));
    for (int round = 0; round < 2; round++) {
        OK(MPI_Start(&request));
        CHECK_CLASS(MPI_Start(&request), MPI_ERR_REQUEST);
        CHECK_CLASS(MPI_Wait(&request, MPI_STATUS_IGNORE), expected);
    }
    OK(MPI_Request_free(&request));
}

int main(int argc, char **argv)
{
    MPI_Comm comm;
    test_init(&argc, &argv);
    layouts_init();
    reductions_init();
    every_call(team_of(WORLD, 0), 16);
    starts_wait_for_nobody();
    a_barrier_may_pass_a_start();
    other_waits_make_progress();
    many_among_blocking_ones();

    /* Across hosts, this order puts ranks of one host apart. */
    OK(MPI_Comm_split(WORLD, 0, rank % 2, &comm));
    every_call(team_of(comm, 0), 8);
    persistent_ones_in_any_order(comm);
    objects_may_be_freed(comm);
    if (size > 1) {
        struct team team = team_between(size / 2);
        every_call(team, 10);
        persistent_ones_in_any_order(team.comm);
        objects_may_be_freed(team.comm);
    }
    errors();
    return test_finish();
}
