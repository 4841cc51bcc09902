/* The costs of snapshots of a program that does not name its state, on two ranks. Prints lines of
 * `result NAME SECONDS`.
 *
 *   whole between NAME   a step of short messages and collectives
 *   whole plain DIR      a fork and a read of 1 GiB in each rank
 *   whole private DIR    the pause with 1 GiB in each rank; then it kills one, and is restored, five times
 *   whole shared DIR     the pause with a window of 256 MiB in each
 *
 * The last two need mpirun --checkpoint-dir DIR --checkpoint-every SECONDS. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "snapshots.h"

enum { PRIVATE = 1 << 30, SHARED = 256 << 20, STEPS = 100000, TRIES = 3, RESTORES = 5 };

static const char *dir;
/* It is volatile so that the compiler keeps every store to the memory. */
static char *volatile state;

static void time_steps(const char *name)
{
    for (int try = 0; try < 5; try++) {
        double began = start(), own = rank, theirs;
        for (int step = 0; step < STEPS; step++) {
            MPI_Sendrecv(&own, 1, MPI_DOUBLE, !rank, 0, &theirs, 1, MPI_DOUBLE, !rank, 0,
                         MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            MPI_Allreduce(&theirs, &own, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
        }
        report(name, (now() - began) / STEPS);
    }
}

static void time_plain(void)
{
    char path[4096];
    snprintf(path, sizeof path, "%s/plain-%d", dir, rank);
    int file = open(path, O_RDWR | O_CREAT | O_TRUNC, 0600);
    state = malloc(PRIVATE);
    require(state != NULL, "malloc");
    memset(state, 1, PRIVATE);
    require(write(file, state, PRIVATE) == PRIVATE && fsync(file) == 0, path);
    for (int try = 0; try < RESTORES; try++) {
        double began = start();
        if (fork() == 0)
            _exit(0);
        report("plain-pause", now() - began);
        wait(NULL);
        free(state);
        state = malloc(PRIVATE);
        for (int warm = 0; warm < 2; warm++) {
            began = start();
            require(pread(file, state, PRIVATE, 0) == PRIVATE, path);
            report(warm ? "plain-restore-warm" : "plain-restore", now() - began);
        }
    }
}

static void time_private(void)
{
    state = malloc(PRIVATE);
    require(state != NULL, "malloc");
    for (int try = 0; try <= TRIES; try++) {
        memset(state, 1 + try, PRIVATE);
        double pause = next_pause(dir);
        if (try > 0)
            report("whole-pause", pause);
    }
    next_pause(dir);

    /* Every restore comes back to here. The mark has a byte for each kill so far. */
    for (size_t at = 0; at < PRIVATE; at += 4096)
        require(state[at] == 1 + TRIES, "WRONG DATA");
    MPI_Barrier(MPI_COMM_WORLD);
    struct stat killed = {0};
    const char *mark = mark_in(dir);
    if (rank == 1 && (stat(mark, &killed) != 0 || killed.st_size < RESTORES))
        if (write(open(mark, O_WRONLY | O_CREAT | O_APPEND, 0600), "", 1) == 1)
            raise(SIGKILL);
}

static void time_shared(void)
{
    char *part;
    MPI_Win window;
    MPI_Win_allocate(SHARED, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &part, &window);
    for (int try = 0; try <= TRIES; try++) {
        memset(part, 1 + try, SHARED);
        double pause = next_pause(dir);
        if (try > 0)
            report("whole-shared", pause);
    }
    char *volatile copy = malloc(SHARED);
    require(copy != NULL, "malloc");
    memset(copy, 1, SHARED);
    double began = start();
    memcpy(copy, part, SHARED);
    report("plain-shared", now() - began);
    MPI_Win_free(&window);
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    require(argc == 3, "usage: whole between NAME | plain DIR | private DIR | shared DIR");
    dir = argv[2];
    if (strcmp(argv[1], "between") == 0)
        time_steps(argv[2]);
    else if (strcmp(argv[1], "plain") == 0)
        time_plain();
    else if (strcmp(argv[1], "private") == 0)
        time_private();
    else
        time_shared();
    return MPI_Finalize();
}
