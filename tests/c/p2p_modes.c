/* Standard, synchronous, ready and buffered sends: blocking, non-blocking and persistent. */
#include "p2p.h"

typedef int Send(const void *, int, MPI_Datatype, int, int, MPI_Comm);
typedef int Begin(const void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *);

static const struct mode {
    const char *name;
    Send *blocking;
    Begin *immediate, *persistent;
} modes[] = {
    {"standard", MPI_Send, MPI_Isend, MPI_Send_init},
    {"synchronous", MPI_Ssend, MPI_Issend, MPI_Ssend_init},
    {"ready", MPI_Rsend, MPI_Irsend, MPI_Rsend_init},
    {"buffered", MPI_Bsend, MPI_Ibsend, MPI_Bsend_init},
};
static const int sizes[] = SOME_SIZES;
static char *out, *in;

static void every_form(const struct mode *mode, int bytes)
{
    enum { BLOCKING, IMMEDIATE, ROUNDS = 5 };
    MPI_Request send, receive, saved;
    MPI_Status status;

    OK(MPI_Recv_init(in, bytes, MPI_BYTE, PREVIOUS, 1, WORLD, &receive));
    OK(mode->persistent(out, bytes, MPI_BYTE, NEXT, 1, WORLD, &saved));
    for (int round = 0; round < ROUNDS; round++) {
        CONTEXT("%s, %d bytes, round %d", mode->name, bytes, round);
        fill_pattern(out, bytes, seed_of(rank, round));
        OK(MPI_Start(&receive));
        /* A ready send needs its receive to be posted. */
        OK(MPI_Barrier(WORLD));
        if (round == BLOCKING) {
            OK(mode->blocking(out, bytes, MPI_BYTE, NEXT, 1, WORLD));
        } else if (round == IMMEDIATE) {
            OK(mode->immediate(out, bytes, MPI_BYTE, NEXT, 1, WORLD, &send));
            wait_for(&send);
            CHECK(send == MPI_REQUEST_NULL);
        } else {
            OK(MPI_Startall(1, &saved));
            wait_for(&saved);
        }
        memset(out, 0, bytes);
        OK(MPI_Wait(&receive, &status));
        CHECK_STATUS(status, PREVIOUS, 1, bytes);
        CHECK_PATTERN(in, bytes, seed_of(PREVIOUS, round));
    }
    OK(MPI_Request_free(&saved));
    OK(MPI_Request_free(&receive));
    CHECK(saved == MPI_REQUEST_NULL && receive == MPI_REQUEST_NULL);
}

static void synchronous_waits_for_the_receive(int bytes)
{
    MPI_Request send;
    int done;
    CONTEXT("unmatched synchronous send of %d bytes", bytes);
    OK(MPI_Issend(out, bytes, MPI_BYTE, NEXT, 2, WORLD, &send));
    OK(MPI_Probe(PREVIOUS, 2, WORLD, MPI_STATUS_IGNORE));
    OK(MPI_Barrier(WORLD));
    OK(MPI_Test(&send, &done, MPI_STATUS_IGNORE));
    CHECK(!done);
    OK(MPI_Barrier(WORLD));
    OK(MPI_Recv(in, bytes, MPI_BYTE, PREVIOUS, 2, WORLD, MPI_STATUS_IGNORE));
    wait_for(&send);
}

static void detach(void *expected, int expected_bytes)
{
    void *address;
    int bytes;
    OK(MPI_Buffer_detach(&address, &bytes));
    CHECK(address == expected);
    CHECK_EQ(bytes, expected_bytes);
    free(address);
}

/* A buffer of just the size that the standard prescribes lets every rank send before any receives. */
static void buffered_needs_no_receive(int bytes)
{
    enum { MESSAGES = 3 };
    int padding = is_skein() ? 0 : 16; /* MPICH also rounds each message up */
    int room = MESSAGES * (bytes + MPI_BSEND_OVERHEAD + padding);
    void *buffer = test_alloc(room);
    CONTEXT("buffered sends of %d bytes", bytes);
    OK(MPI_Buffer_attach(buffer, room));
    for (int i = 0; i < MESSAGES; i++) {
        fill_pattern(out, bytes, seed_of(rank, i));
        OK(MPI_Bsend(out, bytes, MPI_BYTE, NEXT, 3, WORLD));
    }
    OK(MPI_Barrier(WORLD));
    for (int i = 0; i < MESSAGES; i++) {
        OK(MPI_Recv(in, bytes, MPI_BYTE, PREVIOUS, 3, WORLD, MPI_STATUS_IGNORE));
        CHECK_PATTERN(in, bytes, seed_of(PREVIOUS, i));
    }
    detach(buffer, room);
}

int main(int argc, char **argv)
{
    int room = 5 * (LARGEST + MPI_BSEND_OVERHEAD);
    void *buffer = test_alloc(room);
    test_init(&argc, &argv);
    out = test_alloc(LARGEST);
    in = test_alloc(LARGEST);

    OK(MPI_Buffer_attach(buffer, room));
    for (int m = 0; m < LENGTH(modes); m++)
        for (int s = 0; s < LENGTH(sizes); s++)
            every_form(&modes[m], sizes[s]);
    detach(buffer, room);

    for (int s = 0; s < LENGTH(sizes); s++) {
        synchronous_waits_for_the_receive(sizes[s]);
        buffered_needs_no_receive(sizes[s]);
    }

    test_return_errors();
    buffer = test_alloc(1000);
    OK(MPI_Buffer_attach(buffer, 1000));
    CHECK_CLASS(MPI_Bsend(out, LARGEST, MPI_BYTE, NEXT, 4, WORLD), MPI_ERR_BUFFER);
    detach(buffer, 1000);
    return test_finish();
}
