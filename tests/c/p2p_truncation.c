/* A message too long for its buffer is an error that writes nothing past the buffer. */
#include "p2p.h"

enum { GUARD = 0x5a };
enum way { SEND_FIRST, RECEIVE_FIRST, MATCHED_PROBE, SENDRECV, WAITALL, WAYS };

static const int sizes[] = SOME_SIZES;
static char *out, *in;

/* Returns the code of the receive. */
static int exchange(enum way way, int bytes, int room)
{
    MPI_Request send, receive[2] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL};
    MPI_Status statuses[2];
    MPI_Message message;
    int code;

    if (way == SENDRECV)
        return MPI_Sendrecv(out, bytes, MPI_BYTE, NEXT, 1, in, room, MPI_BYTE, PREVIOUS, 1, WORLD, statuses);
    if (way == RECEIVE_FIRST || way == WAITALL) {
        OK(MPI_Irecv(in, room, MPI_BYTE, PREVIOUS, 1, WORLD, &receive[1]));
        OK(MPI_Barrier(WORLD));
    }
    OK(MPI_Isend(out, bytes, MPI_BYTE, NEXT, 1, WORLD, &send));
    if (way == SEND_FIRST) {
        code = MPI_Recv(in, room, MPI_BYTE, PREVIOUS, 1, WORLD, &statuses[1]);
    } else if (way == RECEIVE_FIRST) {
        code = MPI_Wait(&receive[1], &statuses[1]);
    } else if (way == MATCHED_PROBE) {
        OK(MPI_Mprobe(PREVIOUS, 1, WORLD, &message, MPI_STATUS_IGNORE));
        code = MPI_Mrecv(in, room, MPI_BYTE, &message, &statuses[1]);
    } else {
        statuses[0].MPI_ERROR = -1;
        CHECK_CLASS(MPI_Waitall(2, receive, statuses), MPI_ERR_IN_STATUS);
        CHECK_EQ(statuses[0].MPI_ERROR, MPI_SUCCESS);
        code = statuses[1].MPI_ERROR;
    }
    CHECK(statuses[1].MPI_SOURCE == PREVIOUS && statuses[1].MPI_TAG == 1);
    wait_for(&send);
    return code;
}

static void truncate_to(enum way way, int bytes, int room)
{
    CONTEXT("way %d, %d bytes into %d", way, bytes, room);
    memset(in, GUARD, bytes);
    CHECK_CLASS(exchange(way, bytes, room), MPI_ERR_TRUNCATE);
    for (int at = room; at < bytes; at++)
        CHECK_EQ(in[at], GUARD);
    if (is_skein())
        CHECK_PATTERN(in, room, PREVIOUS);
}

int main(int argc, char **argv)
{
    test_init(&argc, &argv);
    test_return_errors();
    out = test_alloc(LARGEST);
    in = test_alloc(LARGEST);
    fill_pattern(out, LARGEST, rank);
    for (enum way way = 0; way < WAYS; way++) {
        for (int s = 1; s < LENGTH(sizes); s++) {
            truncate_to(way, sizes[s], sizes[s] - 1);
            truncate_to(way, sizes[s], sizes[s] / 3);
            truncate_to(way, sizes[s], 0);
        }
    }
    CONTEXT("a whole message afterwards");
    OK(exchange(SEND_FIRST, LARGEST, LARGEST));
    CHECK_PATTERN(in, LARGEST, PREVIOUS);
    return test_finish();
}
