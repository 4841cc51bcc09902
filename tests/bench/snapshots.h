/* What the benchmarks of snapshots share. */
#include <glob.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static int rank;

static void require(int holds, const char *what)
{
    if (!holds) {
        perror(what);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
}

/* The path of a mark in the job's own directory, the one place that a recovery leaves as it is. */
static inline const char *mark_in(const char *dir)
{
    static char path[4096];
    glob_t found;
    snprintf(path, sizeof path, "%s/*.ckpt", dir);
    require(glob(path, 0, NULL, &found) == 0 && found.gl_pathc == 1, path);
    snprintf(path, sizeof path, "%s/killed", found.gl_pathv[0]);
    globfree(&found);
    return path;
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

/* The number of the last committed snapshot, or -1. */
static inline int last_snapshot(const char *dir)
{
    char pattern[4096];
    glob_t found = {0};
    int last = -1;
    snprintf(pattern, sizeof pattern, "%s/*/*/manifest.data", dir);
    for (size_t at = glob(pattern, 0, NULL, &found) ? -1ul : 0; at < found.gl_pathc; at++) {
        *strrchr(found.gl_pathv[at], '/') = 0;
        int number = atoi(strrchr(found.gl_pathv[at], '/') + 1);
        last = number > last ? number : last;
    }
    globfree(&found);
    return last;
}

/* Computes until one more snapshot is committed. Gives the longest time that it stood still. */
static inline double next_pause(const char *dir)
{
    double longest = 0, before = now();
    for (int last = last_snapshot(dir); last_snapshot(dir) == last;)
        for (double until = now() + 0.02, after; before < until; before = after)
            if ((after = now()) - before > longest)
                longest = after - before;
    return longest;
}
