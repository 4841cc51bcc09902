/* Invalid arguments to collectives give the right error class, overrun nothing, and leave the
 * communicator usable. */
#include "coll_move.h"
#include "coll_reduce.h"

#define WORLD MPI_COMM_WORLD

static int in[4 * MAX_RANKS], out[4 * MAX_RANKS], ones[MAX_RANKS], negative[MAX_RANKS], places[MAX_RANKS];

static void bad_roots(void)
{
    int roots[] = {size, -77, MPI_ROOT, MPI_PROC_NULL};
    for (int i = 0; i < LENGTH(roots); i++) {
        int root = roots[i];
        CONTEXT("root %d", root);
        CHECK_CLASS(MPI_Bcast(in, 1, MPI_INT, root, WORLD), MPI_ERR_ROOT);
        CHECK_CLASS(MPI_Gather(in, 1, MPI_INT, out, 1, MPI_INT, root, WORLD), MPI_ERR_ROOT);
        CHECK_CLASS(MPI_Gatherv(in, 1, MPI_INT, out, ones, places, MPI_INT, root, WORLD), MPI_ERR_ROOT);
        CHECK_CLASS(MPI_Scatter(in, 1, MPI_INT, out, 1, MPI_INT, root, WORLD), MPI_ERR_ROOT);
        CHECK_CLASS(MPI_Scatterv(in, ones, places, MPI_INT, out, 1, MPI_INT, root, WORLD), MPI_ERR_ROOT);
        CHECK_CLASS(MPI_Reduce(in, out, 1, MPI_INT, MPI_SUM, root, WORLD), MPI_ERR_ROOT);
    }
}

static void bad_arguments(void)
{
    MPI_Datatype uncommitted;
    CONTEXT("arguments");
    CHECK_CLASS(MPI_Barrier(MPI_COMM_NULL), MPI_ERR_COMM);
    CHECK_CLASS(MPI_Allreduce(in, out, 1, MPI_INT, MPI_SUM, MPI_COMM_NULL), MPI_ERR_COMM);

    CHECK_CLASS(MPI_Bcast(in, -1, MPI_INT, 0, WORLD), MPI_ERR_COUNT);
    CHECK_CLASS(MPI_Allreduce(in, out, -1, MPI_INT, MPI_SUM, WORLD), MPI_ERR_COUNT);
    CHECK_CLASS(MPI_Allgather(in, 1, MPI_INT, out, -1, MPI_INT, WORLD), MPI_ERR_COUNT);
    CHECK_CLASS(MPI_Alltoallv(in, negative, places, MPI_INT, out, ones, places, MPI_INT, WORLD), MPI_ERR_COUNT);
    CHECK_CLASS(MPI_Reduce_scatter(in, out, negative, MPI_INT, MPI_SUM, WORLD), MPI_ERR_COUNT);

    OK(MPI_Type_contiguous(2, MPI_INT, &uncommitted));
    CHECK_CLASS(MPI_Bcast(in, 1, uncommitted, 0, WORLD), MPI_ERR_TYPE);
    CHECK_CLASS(MPI_Alltoall(in, 1, MPI_DATATYPE_NULL, out, 1, MPI_INT, WORLD), MPI_ERR_TYPE);
    OK(MPI_Type_free(&uncommitted));

    CHECK_CLASS(MPI_Bcast(NULL, 1, MPI_INT, 0, WORLD), MPI_ERR_BUFFER);
    CHECK_CLASS(MPI_Allreduce(in, NULL, 1, MPI_INT, MPI_SUM, WORLD), MPI_ERR_BUFFER);
    CHECK_CLASS(MPI_Allreduce(in, MPI_IN_PLACE, 1, MPI_INT, MPI_SUM, WORLD), MPI_ERR_BUFFER);
    CHECK_CLASS(MPI_Reduce_local(MPI_IN_PLACE, out, 1, MPI_INT, MPI_SUM), MPI_ERR_BUFFER);

    CHECK_CLASS(MPI_Allreduce(in, out, 1, MPI_INT, MPI_OP_NULL, WORLD), MPI_ERR_OP);
    CHECK_CLASS(MPI_Allreduce(in, out, 1, MPI_INT, MPI_REPLACE, WORLD), MPI_ERR_OP);
    CHECK_CLASS(MPI_Allreduce(in, out, 1, MPI_DOUBLE, MPI_BAND, WORLD), MPI_ERR_OP);
    CHECK_CLASS(MPI_Scan(in, out, 1, MPI_INT, MPI_MAXLOC, WORLD), MPI_ERR_OP);
    CHECK_CLASS(MPI_Reduce(in, out, 1, reductions[SPARSE_MAP].type, MPI_SUM, 0, WORLD), MPI_ERR_OP);
}

static void misplaced_in_place(void)
{
    int other = (rank + 1) % size;
    CONTEXT("in place away from the root");
    CHECK_CLASS(MPI_Reduce(MPI_IN_PLACE, out, 1, MPI_INT, MPI_SUM, other, WORLD), MPI_ERR_BUFFER);
    CHECK_CLASS(MPI_Gather(MPI_IN_PLACE, 1, MPI_INT, out, 1, MPI_INT, other, WORLD), MPI_ERR_BUFFER);
    CHECK_CLASS(MPI_Scatter(in, 1, MPI_INT, MPI_IN_PLACE, 1, MPI_INT, other, WORLD), MPI_ERR_BUFFER);

    struct team team = team_between(1);
    CONTEXT("intercommunicator");
    OK(MPI_Comm_set_errhandler(team.comm, MPI_ERRORS_RETURN));
    CHECK_CLASS(MPI_Allreduce(MPI_IN_PLACE, out, 1, MPI_INT, MPI_SUM, team.comm), MPI_ERR_BUFFER);
    CHECK_CLASS(MPI_Alltoall(MPI_IN_PLACE, 1, MPI_INT, out, 1, MPI_INT, team.comm), MPI_ERR_BUFFER);
    CHECK_CLASS(MPI_Bcast(in, 1, MPI_INT, team.peers, team.comm), MPI_ERR_ROOT);
    CHECK_CLASS(MPI_Scan(in, out, 1, MPI_INT, MPI_SUM, team.comm), MPI_ERR_COMM);
    CHECK_CLASS(MPI_Exscan(in, out, 1, MPI_INT, MPI_SUM, team.comm), MPI_ERR_COMM);
    OK(MPI_Comm_free(&team.comm));
}

/* Nothing past the first `used` ints of the receive buffer has changed. */
static void check_no_overrun(int used)
{
    for (int i = used; i < LENGTH(out); i++)
        CHECK_EQ(out[i], 0);
    memset(out, 0, sizeof out);
}

static void counts_that_disagree(void)
{
    int last = rank == size - 1;
    CONTEXT("counts that disagree");
    memset(out, 0, sizeof out);
    CHECK_CLASS(MPI_Allgather(in, 2, MPI_INT, out, 1, MPI_INT, WORLD), MPI_ERR_TRUNCATE);
    check_no_overrun(size);
    CHECK_CLASS(MPI_Alltoall(in, 2, MPI_INT, out, 1, MPI_INT, WORLD), MPI_ERR_TRUNCATE);
    check_no_overrun(size);
    CHECK_CLASS(MPI_Alltoallv(in, ones, places, MPI_INT, out, ones, places, MPI_SHORT, WORLD), MPI_ERR_TRUNCATE);
    check_no_overrun((size + 1) / 2);
    CHECK_CLASS(MPI_Gatherv(in, last ? 2 : 1, MPI_INT, out, ones, places, MPI_INT, 0, WORLD),
                rank == 0 ? MPI_ERR_TRUNCATE : MPI_SUCCESS);
    check_no_overrun(rank == 0 ? size : 0);
    CHECK_CLASS(MPI_Gather(in, 2, MPI_INT, out, 1, MPI_INT, 0, WORLD), rank == 0 ? MPI_ERR_TRUNCATE : MPI_SUCCESS);
    check_no_overrun(rank == 0 ? size : 0);
    CHECK_CLASS(MPI_Scatterv(in, ones, places, MPI_INT, out, last ? 1 : 2, MPI_SHORT, 0, WORLD),
                last ? MPI_ERR_TRUNCATE : MPI_SUCCESS);
    check_no_overrun(1);
    /* The last rank passes the data on to nobody, so only it sees the mismatch. */
    CHECK_CLASS(MPI_Bcast(rank ? out : in, last ? 1 : 2, MPI_INT, 0, WORLD),
                last && size > 1 ? MPI_ERR_TRUNCATE : MPI_SUCCESS);
    check_no_overrun(last ? 1 : 2);
}

int main(int argc, char **argv)
{
    test_init(&argc, &argv);
    test_return_errors();
    layouts_init();
    reductions_init();
    CHECK(size <= MAX_RANKS);
    memset(in, 1, sizeof in);
    for (int i = 0; i < size; i++)
        ones[i] = 1, negative[i] = -1, places[i] = i;

    bad_roots();
    bad_arguments();
    /* Other libraries need not notice these. */
    if (is_skein()) {
        if (size > 1)
            misplaced_in_place();
        counts_that_disagree();
    }

    struct team world = team_of(WORLD, 0);
    struct call call = {.count = 12, .send = PLAIN, .recv = PLAIN, .reduction = &reductions[SUM]};
    check_all_moving(&world, call);
    check_all_reducing(&world, call);
    return test_finish();
}
