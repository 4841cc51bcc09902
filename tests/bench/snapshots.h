/* What the benchmarks of snapshots share. */
#include <mpi.h>
#include <stdio.h>
#include <time.h>

static int rank;

static void require(int holds, const char *what)
{
    if (!holds) {
        perror(what);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
}

/* Unlike MPI_Wtime, it means the same after a restart. */
static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static double start(void)
{
    MPI_Barrier(MPI_COMM_WORLD);
    return now();
}

/* Reports the slowest rank's time. */
static void report(const char *name, double seconds)
{
    MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    if (rank == 0) {
        printf("result %s %g\n", name, seconds);
        fflush(stdout);
    }
}
