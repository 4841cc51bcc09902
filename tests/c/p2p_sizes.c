/* Every size near a power of two, at odd addresses, with the receive first and with the send first. */
#include "p2p.h"

enum { MOST = (8 << 20) + 64, GUARD = 0x5a };
static char *out, *in;

static void pass_round(int bytes, int receive_first)
{
    char *from = out + bytes % 7, *to = in + 1 + bytes % 5;
    MPI_Request request;
    MPI_Status status;

    CONTEXT("%d bytes, receive first: %d", bytes, receive_first);
    fill_pattern(from, bytes, seed_of(rank, bytes + receive_first));
    to[-1] = to[bytes] = GUARD;
    if (receive_first) {
        OK(MPI_Irecv(to, bytes + 9, MPI_BYTE, PREVIOUS, 3, WORLD, &request));
        OK(MPI_Send(from, bytes, MPI_BYTE, NEXT, 3, WORLD));
        /* The buffer is ours again as soon as the send returns. */
        memset(from, 0, bytes);
        OK(MPI_Wait(&request, &status));
    } else {
        OK(MPI_Isend(from, bytes, MPI_BYTE, NEXT, 3, WORLD, &request));
        OK(MPI_Recv(to, bytes, MPI_BYTE, PREVIOUS, 3, WORLD, &status));
        wait_for(&request);
    }
    CHECK(request == MPI_REQUEST_NULL);
    CHECK_STATUS(status, PREVIOUS, 3, bytes);
    CHECK_PATTERN(to, bytes, seed_of(PREVIOUS, bytes + receive_first));
    CHECK(to[-1] == GUARD && to[bytes] == GUARD);
}

static void both_orders(int bytes)
{
    pass_round(bytes, 1);
    pass_round(bytes, 0);
}

/* Blocking calls on both sides, which is a path of its own. */
static void ping_pong(int bytes)
{
    int partner = rank ^ 1;
    MPI_Status status;
    if (partner >= size)
        return;
    CONTEXT("ping-pong of %d bytes", bytes);
    fill_pattern(out, bytes, seed_of(rank, bytes));
    if (rank < partner)
        OK(MPI_Send(out, bytes, MPI_BYTE, partner, 4, WORLD));
    OK(MPI_Recv(in, MOST, MPI_BYTE, partner, 4, WORLD, &status));
    if (rank > partner)
        OK(MPI_Send(out, bytes, MPI_BYTE, partner, 4, WORLD));
    CHECK_STATUS(status, partner, 4, bytes);
    CHECK_PATTERN(in, bytes, seed_of(partner, bytes));
}

int main(int argc, char **argv)
{
    test_init(&argc, &argv);
    out = test_alloc(MOST);
    in = test_alloc(MOST);
    for (int bytes = 0; bytes <= 130; bytes++) {
        both_orders(bytes);
        ping_pong(bytes);
    }
    for (int power = 256; power <= 8 << 20; power *= 2) {
        for (int bytes = power - 1; bytes <= power + 1; bytes++) {
            both_orders(bytes);
            ping_pong(bytes);
        }
        both_orders(power / 4 * 3 + 5);
    }
    return test_finish();
}
