/* A cancelled operation either has no effect at all or completes as if it had not been cancelled. */
#include "p2p.h"

static const int sizes[] = SOME_SIZES;
static char *out, *in;

static int cancel(MPI_Request *request)
{
    MPI_Status status;
    OK(MPI_Cancel(request));
    OK(MPI_Wait(request, &status));
    return was_cancelled(&status);
}

static void unmatched_receives(void)
{
    MPI_Request exact, wild, saved, kept;
    MPI_Status status;
    int untouched = -1, value = -1;

    CONTEXT("unmatched receives");
    OK(MPI_Irecv(&untouched, 1, MPI_INT, PREVIOUS, 1, WORLD, &exact));
    OK(MPI_Irecv(&untouched, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &wild));
    OK(MPI_Recv_init(&value, 1, MPI_INT, PREVIOUS, 1, WORLD, &saved));
    OK(MPI_Start(&saved));
    OK(MPI_Irecv(in, 1, MPI_INT, PREVIOUS, 1, WORLD, &kept));
    CHECK(cancel(&wild) && cancel(&saved) && cancel(&exact));
    CHECK(exact == MPI_REQUEST_NULL && saved != MPI_REQUEST_NULL);
    OK(MPI_Start(&saved));
    OK(MPI_Barrier(WORLD));

    OK(MPI_Send(&(int){10}, 1, MPI_INT, NEXT, 1, WORLD));
    OK(MPI_Send(&(int){20}, 1, MPI_INT, NEXT, 1, WORLD));
    wait_for(&kept);
    OK(MPI_Wait(&saved, &status));
    CHECK_STATUS(status, PREVIOUS, 1, sizeof(int));
    CHECK(*(int *)in == 10 && value == 20 && untouched == -1);
    OK(MPI_Request_free(&saved));
}

static void matched_receive(int bytes)
{
    MPI_Request send, receive;
    CONTEXT("matched receive of %d bytes", bytes);
    fill_pattern(out, bytes, seed_of(rank, bytes));
    OK(MPI_Isend(out, bytes, MPI_BYTE, NEXT, 2, WORLD, &send));
    OK(MPI_Probe(PREVIOUS, 2, WORLD, MPI_STATUS_IGNORE));
    OK(MPI_Irecv(in, bytes, MPI_BYTE, PREVIOUS, 2, WORLD, &receive));
    if (cancel(&receive))
        OK(MPI_Recv(in, bytes, MPI_BYTE, PREVIOUS, 2, WORLD, MPI_STATUS_IGNORE));
    CHECK_PATTERN(in, bytes, seed_of(PREVIOUS, bytes));
    wait_for(&send);
}

/* The wait after a cancel must return although no receive is posted. */
static void send(int bytes, int synchronous, int receive_races)
{
    MPI_Request request, receive = MPI_REQUEST_NULL;
    int mine, theirs, found;

    CONTEXT("send of %d bytes, synchronous: %d, racing: %d", bytes, synchronous, receive_races);
    fill_pattern(out, bytes, seed_of(rank, bytes + 1));
    if (receive_races)
        OK(MPI_Irecv(in, bytes, MPI_BYTE, PREVIOUS, 3, WORLD, &receive));
    OK((synchronous ? MPI_Issend : MPI_Isend)(out, bytes, MPI_BYTE, NEXT, 3, WORLD, &request));
    mine = cancel(&request);
    CHECK(mine || receive_races || !synchronous);
    OK(MPI_Sendrecv(&mine, 1, MPI_INT, NEXT, 4, &theirs, 1, MPI_INT, PREVIOUS, 4, WORLD,
                    MPI_STATUS_IGNORE));
    if (theirs) {
        CHECK(!receive_races || cancel(&receive));
    } else {
        if (!receive_races)
            OK(MPI_Irecv(in, bytes, MPI_BYTE, PREVIOUS, 3, WORLD, &receive));
        wait_for(&receive);
        CHECK_PATTERN(in, bytes, seed_of(PREVIOUS, bytes + 1));
    }
    OK(MPI_Iprobe(PREVIOUS, 3, WORLD, &found, MPI_STATUS_IGNORE));
    CHECK(!found);
    OK(MPI_Barrier(WORLD));
}

int main(int argc, char **argv)
{
    test_init(&argc, &argv);
    out = test_alloc(LARGEST);
    in = test_alloc(LARGEST);
    unmatched_receives();
    for (int s = 0; s < LENGTH(sizes); s++) {
        matched_receive(sizes[s]);
        for (int synchronous = 0; synchronous < 2; synchronous++) {
            send(sizes[s], synchronous, 1);
            /* MPICH cannot cancel a send, and so would wait for ever. */
            if (is_skein())
                send(sizes[s], synchronous, 0);
        }
    }
    return test_finish();
}
