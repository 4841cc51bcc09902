/* Ranks that share one CPU, argv[1] if given, must hand it over and not spin their time slices away. */
#include "p2p.h"

#include <sched.h>
#include <time.h>

enum { ROUNDS = 2000 };

int main(int argc, char **argv)
{
    cpu_set_t mask;
    int token;

    test_init(&argc, &argv);
    if (argc > 1) {
        CHECK(sched_getaffinity(0, sizeof mask, &mask) == 0);
        CHECK(CPU_COUNT(&mask) == 1 && CPU_ISSET(atoi(argv[1]), &mask));
    }
    clock_t before = clock();
    for (int round = 0; round < ROUNDS; round++) {
        OK(MPI_Sendrecv(&round, 1, MPI_INT, NEXT, 0, &token, 1, MPI_INT, PREVIOUS, 0, WORLD, MPI_STATUS_IGNORE));
        CHECK_EQ(token, round);
        OK(MPI_Barrier(WORLD));
    }
    /* CPU time, which the machine's load hardly changes. A time slice is a millisecond or more. */
    double each = (double)(clock() - before) / CLOCKS_PER_SEC / ROUNDS;
    if (each > 500e-6)
        FAIL("%.0f microseconds of CPU in each round", each * 1e6);
    return test_finish();
}
