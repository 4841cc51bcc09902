/* Rank 0 sends many short messages while rank 1 sleeps, several times over. */
#include "p2p.h"

enum { ROUNDS = 3, COUNT = 400, BYTES = 1000 };

int main(int argc, char **argv)
{
    static char messages[COUNT][BYTES];
    static MPI_Request requests[COUNT];
    static MPI_Status statuses[COUNT];
    test_init(&argc, &argv);
    CHECK_EQ(size, 2);
    for (int round = 0; round < ROUNDS; round++) {
        OK(MPI_Barrier(WORLD));
        if (rank == 1)
            usleep(700000);
        for (int i = 0; i < COUNT; i++) {
            CONTEXT("round %d, message %d", round, i);
            if (rank == 0) {
                fill_pattern(messages[i], BYTES, round * COUNT + i);
                OK(MPI_Isend(messages[i], BYTES, MPI_BYTE, 1, 0, WORLD, &requests[i]));
            } else {
                OK(MPI_Recv(messages[i], BYTES, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE));
                CHECK_PATTERN(messages[i], BYTES, round * COUNT + i);
            }
        }
        if (rank == 0)
            OK(MPI_Waitall(COUNT, requests, statuses));
    }
    return test_finish();
}
