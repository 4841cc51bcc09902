/* The costs of snapshots, each beside the plain operation that bounds it. Run it under mpirun with
 * --checkpoint-dir DIR, as `checkpoint DIR`. It ends by killing a rank, and times the recovery.
 * Prints lines of `result NAME SECONDS`. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <glob.h>
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "snapshots.h"

enum { BYTES = 256 << 20, CALLS = 200000, TRIES = 3 };

static int snapshots;
static const char *dir;
static char *state, *copy;

static const char *path_of(const char *name, int owner)
{
    static char path[4096];
    snprintf(path, sizeof path, "%s/%s-%d", dir, name, owner);
    return path;
}

static void write_file(const char *path, const void *data, size_t bytes)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0600);
    require(fd >= 0 && write(fd, data, bytes) == (ssize_t)bytes, path);
    require(fsync(fd) == 0 && close(fd) == 0, path);
}

static int read_file(const char *path, void *data, size_t bytes)
{
    int fd = open(path, O_RDONLY);
    if (fd < 0)
        return 0;
    require(read(fd, data, bytes) == (ssize_t)bytes && close(fd) == 0, path);
    return 1;
}

/* Sleeps until the store shows the commit mark of the latest snapshot. */
static void await_commit(void)
{
    char pattern[4096], mark[64], line[4096];
    glob_t found;
    snprintf(pattern, sizeof pattern, "%s/*/global_snapshot_meta.data", dir);
    snprintf(mark, sizeof mark, "# Finished Seq: %d\n", snapshots++);
    while (glob(pattern, 0, NULL, &found) == GLOB_NOMATCH)
        usleep(2000);
    require(found.gl_pathc == 1, pattern);
    for (int there = 0; !there; usleep(2000)) {
        FILE *file = fopen(found.gl_pathv[0], "r");
        require(file != NULL, pattern);
        while (!there && fgets(line, sizeof line, file))
            there = strcmp(line, mark) == 0;
        fclose(file);
    }
    globfree(&found);
}

static void time_polls(void)
{
    int taken;
    double began = start();
    for (int call = 0; call < CALLS; call++)
        MPI_Barrier(MPI_COMM_WORLD);
    report("plain-poll", (now() - began) / CALLS);
    began = start();
    for (int call = 0; call < CALLS; call++)
        MPIX_Checkpoint_poll(&taken);
    report("checkpoint-poll", (now() - began) / CALLS);
}

static void time_snapshot(int value)
{
    double began, paused, written;
    memset(state, value, BYTES);
    began = start();
    memcpy(copy, state, BYTES);
    report("plain-pause", now() - began);

    began = start();
    write_file(path_of("plain", rank), copy, BYTES);
    report("plain-write", now() - began);
    began = start();
    read_file(path_of("plain", rank), copy, BYTES);
    report("plain-recovery", now() - began);
    unlink(path_of("plain", rank));

    memset(state, value, BYTES);
    began = start();
    MPIX_Checkpoint();
    paused = now();
    await_commit();
    written = now();
    report("checkpoint-pause", paused - began);
    report("checkpoint-write", written - paused);
}

int main(int argc, char **argv)
{
    int restored;
    double killed;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    dir = argv[1];
    state = malloc(BYTES);
    copy = malloc(BYTES);
    require(argc == 2 && state && copy, "usage: checkpoint DIR");
    MPIX_Checkpoint_protect("state", state, BYTES);
    MPIX_Checkpoint_restore(&restored);

    if (restored) {
        double running = now();
        require(read_file(mark_in(dir), &killed, sizeof killed), "no rank was killed");
        report("checkpoint-recovery", running - killed);
        for (size_t at = 0; at < BYTES; at++)
            if (state[at] != TRIES + rank)
                require(0, "WRONG DATA");
        return MPI_Finalize();
    }

    memset(copy, 1, BYTES);
    for (int try = 1; try <= TRIES; try++) {
        time_snapshot(try + rank);
        time_polls();
    }
    if (rank == 1) {
        killed = now();
        write_file(mark_in(dir), &killed, sizeof killed);
        raise(SIGKILL);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    return 1;
}
