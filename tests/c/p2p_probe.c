/* Probes leave a message where it is, and matched probes take it out of everyone else's reach. */
#include "p2p.h"

static const int sizes[] = SOME_SIZES;
static char *out[2], *in;

/* Two messages with one tag; the second is a byte longer. */
static void send_two(int bytes, MPI_Request sends[2])
{
    for (int i = 0; i < 2; i++) {
        fill_pattern(out[i], bytes + i, seed_of(rank, i));
        OK(MPI_Isend(out[i], bytes + i, MPI_BYTE, NEXT, 7, WORLD, &sends[i]));
    }
}

static void probes(int bytes)
{
    MPI_Request sends[2];
    MPI_Status status;
    int found = 0;

    CONTEXT("probes of %d bytes", bytes);
    send_two(bytes, sends);
    for (int i = 0; i < 2; i++) {
        for (found = 0; !found;)
            OK(MPI_Iprobe(MPI_ANY_SOURCE, 7, WORLD, &found, &status));
        CHECK_STATUS(status, PREVIOUS, 7, bytes + i);
        OK(MPI_Probe(PREVIOUS, MPI_ANY_TAG, WORLD, &status));
        CHECK_STATUS(status, PREVIOUS, 7, bytes + i);
        OK(MPI_Iprobe(PREVIOUS, 8, WORLD, &found, MPI_STATUS_IGNORE));
        CHECK(!found);
        OK(MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_SELF, &found, MPI_STATUS_IGNORE));
        CHECK(!found);
        OK(MPI_Recv(in, bytes + i, MPI_BYTE, PREVIOUS, 7, WORLD, MPI_STATUS_IGNORE));
        CHECK_PATTERN(in, bytes + i, seed_of(PREVIOUS, i));
    }
    OK(MPI_Waitall(2, sends, MPI_STATUSES_IGNORE));
}

static void matched_probes(int bytes)
{
    MPI_Request sends[2], receive;
    MPI_Message first, second;
    MPI_Status status;
    int found = 0;

    CONTEXT("matched probes of %d bytes", bytes);
    send_two(bytes, sends);
    OK(MPI_Mprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &first, &status));
    CHECK_STATUS(status, PREVIOUS, 7, bytes);
    while (!found)
        OK(MPI_Improbe(PREVIOUS, 7, WORLD, &found, &second, &status));
    CHECK_STATUS(status, PREVIOUS, 7, bytes + 1);
    OK(MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &found, MPI_STATUS_IGNORE));
    CHECK(!found);

    OK(MPI_Mrecv(in, bytes + 1, MPI_BYTE, &second, &status));
    CHECK_STATUS(status, PREVIOUS, 7, bytes + 1);
    CHECK_PATTERN(in, bytes + 1, seed_of(PREVIOUS, 1));
    OK(MPI_Imrecv(in, bytes + 1, MPI_BYTE, &first, &receive));
    CHECK(first == MPI_MESSAGE_NULL && second == MPI_MESSAGE_NULL);
    OK(MPI_Wait(&receive, &status));
    CHECK_STATUS(status, PREVIOUS, 7, bytes);
    CHECK_PATTERN(in, bytes, seed_of(PREVIOUS, 0));
    OK(MPI_Waitall(2, sends, MPI_STATUSES_IGNORE));
    OK(MPI_Barrier(WORLD));
}

int main(int argc, char **argv)
{
    test_init(&argc, &argv);
    out[0] = test_alloc(LARGEST + 1);
    out[1] = test_alloc(LARGEST + 1);
    in = test_alloc(LARGEST + 1);
    for (int s = 0; s < LENGTH(sizes); s++) {
        probes(sizes[s]);
        matched_probes(sizes[s]);
    }
    return test_finish();
}
