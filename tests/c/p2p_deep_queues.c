/* Very many operations outstanding at once, matched in the worst order. */
#include "p2p.h"

static int count, *values;
static MPI_Request *requests;

/* A library that stops a sender's envelopes until the receiver catches up deadlocks here. */
static void last_send_first(void)
{
    CONTEXT("sends received last first");
    for (int i = 0; i < count; i++) {
        values[i] = i * size + rank;
        OK(MPI_Isend(&values[i], 1, MPI_INT, NEXT, i, WORLD, &requests[i]));
    }
    for (int i = count - 1; i >= 0; i--) {
        int value, source = i % 3 ? PREVIOUS : MPI_ANY_SOURCE;
        OK(MPI_Recv(&value, 1, MPI_INT, source, i, WORLD, MPI_STATUS_IGNORE));
        CHECK_EQ(value, i * size + PREVIOUS);
    }
    OK(MPI_Waitall(count, requests, MPI_STATUSES_IGNORE));
}

static void last_receive_first(void)
{
    CONTEXT("receives matched last first");
    for (int i = 0; i < count; i++) {
        int source = i % 3 ? PREVIOUS : MPI_ANY_SOURCE;
        OK(MPI_Irecv(&values[i], 1, MPI_INT, source, i, WORLD, &requests[i]));
    }
    OK(MPI_Barrier(WORLD));
    for (int i = count - 1; i >= 0; i--)
        OK(MPI_Send(&(int){-i}, 1, MPI_INT, NEXT, i, WORLD));
    OK(MPI_Waitall(count, requests, MPI_STATUSES_IGNORE));
    for (int i = 0; i < count; i++)
        CHECK_EQ(values[i], -i);
}

int main(int argc, char **argv)
{
    test_init(&argc, &argv);
    /* Other libraries take quadratic time. */
    count = is_skein() ? 100000 : 3000;
    values = test_alloc(count * sizeof *values);
    requests = test_alloc(count * sizeof *requests);
    last_send_first();
    last_receive_first();
    return test_finish();
}
