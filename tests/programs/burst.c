/* Rank 0 sends a burst and then makes no MPI call until rank 1 says, with a file, that all came. */
#include "p2p.h"

int main(int argc, char **argv)
{
    test_init(&argc, &argv);
    for (int round = 0; round < 20; round++) {
        char note[32];
        snprintf(note, sizeof note, "done-%d", round);
        OK(MPI_Barrier(WORLD));
        for (int i = 0, value; i < 50; i++) {
            value = rank == 0 ? i : -1;
            OK(rank == 0 ? MPI_Send(&value, 1, MPI_INT, 1, 0, WORLD)
                         : MPI_Recv(&value, 1, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE));
            CHECK_EQ(value, i);
        }
        if (rank == 1)
            CHECK(fclose(fopen(note, "w")) == 0);
        for (int waited = 0; access(note, F_OK) != 0; waited++) {
            CHECK(waited < 30000);
            usleep(1000);
        }
    }
    return test_finish();
}
