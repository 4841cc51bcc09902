/* Wildcards, MPI_PROC_NULL, the largest tag, and the walls between communicators. */
#include "p2p.h"

#define CHECK_FROM_NOBODY(status) CHECK_STATUS(status, MPI_PROC_NULL, MPI_ANY_TAG, 0)

static void null_process(void)
{
    MPI_Request request;
    MPI_Message message;
    MPI_Status status[6];
    int value = 5, found = 0;

    CONTEXT("MPI_PROC_NULL");
    memset(status, 1, sizeof status);
    OK(MPI_Send(&value, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD));
    OK(MPI_Ssend(&value, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD));
    OK(MPI_Bsend(&value, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD));
    OK(MPI_Issend(&value, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, &request));
    wait_for(&request);
    OK(MPI_Recv(&value, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, &status[0]));
    OK(MPI_Irecv(&value, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, &request));
    OK(MPI_Wait(&request, &status[1]));
    OK(MPI_Probe(MPI_PROC_NULL, 0, WORLD, &status[2]));
    OK(MPI_Iprobe(MPI_PROC_NULL, 0, WORLD, &found, &status[3]));
    OK(MPI_Mprobe(MPI_PROC_NULL, 0, WORLD, &message, &status[4]));
    CHECK(found && message == MPI_MESSAGE_NO_PROC);
    OK(MPI_Mrecv(&value, 1, MPI_INT, &message, &status[5]));
    CHECK(message == MPI_MESSAGE_NULL);
    for (int i = 0; i < LENGTH(status); i++) {
        CONTEXT("MPI_PROC_NULL, status %d", i);
        /* MPICH's MPI_Irecv leaves zeros there. */
        if (i != 1 || is_skein())
            CHECK_FROM_NOBODY(status[i]);
    }

    OK(MPI_Recv_init(&value, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, &request));
    for (int round = 0; round < 2; round++) {
        OK(MPI_Start(&request));
        OK(MPI_Wait(&request, &status[0]));
        CHECK_EQ(bytes_of(&status[0]), 0);
    }
    OK(MPI_Request_free(&request));
    CHECK_EQ(value, 5);
}

static void everyone_to_rank_zero(void)
{
    enum { EACH = 200 };
    MPI_Request sends[EACH];
    int values[EACH], *next = test_alloc(size * sizeof(int));

    CONTEXT("wildcards");
    for (int i = 0; i < EACH; i++) {
        values[i] = rank * EACH + i;
        OK(MPI_Isend(&values[i], 1, MPI_INT, 0, EACH - i, WORLD, &sends[i]));
    }
    for (int i = 0; rank == 0 && i < size * EACH; i++) {
        MPI_Status status;
        int value;
        OK(MPI_Recv(&value, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status));
        CHECK_STATUS(status, value / EACH, EACH - value % EACH, sizeof(int));
        CHECK_EQ(value % EACH, next[status.MPI_SOURCE]++);
    }
    OK(MPI_Waitall(EACH, sends, MPI_STATUSES_IGNORE));
    OK(MPI_Barrier(WORLD));
    free(next);
}

static void largest_tag(void)
{
    MPI_Status status;
    int *bound, found, count;
    char out[7] = {0}, in[8];
    CONTEXT("the largest tag");
    OK(MPI_Comm_get_attr(WORLD, MPI_TAG_UB, &bound, &found));
    CHECK(found && *bound >= 32767);
    OK(MPI_Sendrecv(out, 7, MPI_BYTE, NEXT, *bound, in, 8, MPI_BYTE, PREVIOUS, *bound, WORLD, &status));
    CHECK_STATUS(status, PREVIOUS, *bound, 7);
    OK(MPI_Get_count(&status, MPI_INT, &count));
    CHECK_EQ(count, MPI_UNDEFINED);
}

static void wildcards_stay_in_their_communicator(void)
{
    MPI_Request wild;
    MPI_Comm twin;
    int caught = -1, value, done;

    CONTEXT("two communicators");
    OK(MPI_Irecv(&caught, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &wild));
    OK(MPI_Comm_dup(WORLD, &twin));
    OK(MPI_Sendrecv(&rank, 1, MPI_INT, NEXT, 0, &value, 1, MPI_INT, PREVIOUS, 0, twin, MPI_STATUS_IGNORE));
    OK(MPI_Allreduce(&rank, &value, 1, MPI_INT, MPI_SUM, WORLD));
    OK(MPI_Test(&wild, &done, MPI_STATUS_IGNORE));
    CHECK(!done);
    OK(MPI_Barrier(WORLD));
    OK(MPI_Send(&rank, 1, MPI_INT, NEXT, 0, WORLD));
    wait_for(&wild);
    CHECK_EQ(caught, PREVIOUS);
    OK(MPI_Comm_free(&twin));
}

int main(int argc, char **argv)
{
    test_init(&argc, &argv);
    null_process();
    everyone_to_rank_zero();
    largest_tag();
    wildcards_stay_in_their_communicator();
    return test_finish();
}
