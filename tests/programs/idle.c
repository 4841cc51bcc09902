/* Rank 0 is late by argv[1] seconds, and the others must wait without using the CPU. */
#include "p2p.h"

#include <time.h>

int main(int argc, char **argv)
{
    test_init(&argc, &argv);
    int seconds = atoi(argv[1]);
    MPI_Request request;
    for (int in_barrier = 0; in_barrier < 2; in_barrier++) {
        OK(MPI_Barrier(WORLD));
        clock_t before = clock();
        if (rank == 0)
            sleep(in_barrier ? seconds : 1);
        if (in_barrier) {
            OK(MPI_Barrier(WORLD));
        } else {
            OK(MPI_Irecv(NULL, 0, MPI_INT, rank ? PREVIOUS : MPI_PROC_NULL, 0, WORLD, &request));
            wait_for(&request);
            OK(MPI_Send(NULL, 0, MPI_INT, NEXT ? NEXT : MPI_PROC_NULL, 0, WORLD));
        }
        double share = (double)(clock() - before) / CLOCKS_PER_SEC / (in_barrier ? seconds : 1);
        if (share >= 0.05)
            FAIL("used %.0f%% of a CPU in a %s", 100 * share, in_barrier ? "barrier" : "wait");
    }
    return test_finish();
}
