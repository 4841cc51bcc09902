/* What it costs to keep the means of undoing a program's changes to files, on two ranks.
 * `undo CASE FILES DIR` works in the directory FILES, and prints lines of `result CASE SECONDS`.
 *
 *   undo-none     steps of about 50 microseconds, and no file
 *   undo-log      the same, and each rank appends a flushed line to its open log at each step
 *   undo-tight    nothing but such lines
 *   undo-stream   rank 0 writes 2 GiB to a new file
 *   undo-small    rank 0 writes 10,000 small files
 *   undo-rewrite  rank 0 rewrites the file `old`, of 1 GiB, in place
 *   undo-pause    the pause of a snapshot while the file `grown` is appended to
 *
 * The last needs mpirun --checkpoint-dir DIR --checkpoint-every SECONDS. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <unistd.h>

#include "snapshots.h"

enum { STEPS = 4000, LINES = 100000, SMALL = 10000, BLOCK = 1 << 20, TRIES = 3 };

static char block[BLOCK];

static void step(void)
{
    double value = rank;
    for (volatile int turn = 0; turn < 20000; turn++)
        value = value * 0.5 + 1;
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
}

static void time_steps(const char *name, int count, int computes, int logs)
{
    FILE *log = logs ? fopen(rank ? "log.1" : "log.0", "a") : NULL;
    require(log || !logs, "log");
    for (int try = 0; try < TRIES; try++) {
        double began = start();
        for (int at = 0; at < count; at++) {
            if (computes)
                step();
            if (logs)
                require(fprintf(log, "step %d has ended\n", at) > 0 && fflush(log) == 0, "log");
        }
        report(name, (now() - began) / count);
    }
}

static void write_file(const char *path, int flags, int blocks, int bytes)
{
    int file = open(path, O_WRONLY | flags, 0600);
    for (int at = 0; at < blocks; at++)
        require(write(file, block, bytes) == bytes, path);
    require(close(file) == 0, path);
}

static void stream(void)
{
    write_file("stream", O_CREAT | O_TRUNC, 2048, BLOCK);
}

static void small_files(void)
{
    char path[32];
    for (int at = 0; at < SMALL; at++) {
        snprintf(path, sizeof path, "small.%d", at);
        write_file(path, O_CREAT | O_TRUNC, 1, 1000);
    }
}

static void rewrite(void)
{
    write_file("old", 0, 1024, BLOCK);
}

/* The other rank sleeps meanwhile, so that it does not compete with the launcher for a CPU. */
static void time_alone(const char *name, void (*work)(void))
{
    MPI_Request request;
    double began = start();
    if (rank == 0)
        work();
    double took = rank == 0 ? now() - began : 0;
    MPI_Ibarrier(MPI_COMM_WORLD, &request);
    for (int is_done = 0; !is_done; usleep(10000))
        MPI_Test(&request, &is_done, MPI_STATUS_IGNORE);
    report(name, took);
}

static void time_pauses(const char *name, const char *dir)
{
    int file = open("grown", O_WRONLY | O_APPEND);
    for (int try = 0; try <= 2 * TRIES; try++) {
        require(rank != 0 || write(file, block, 1000) == 1000, "grown");
        double pause = next_pause(dir);
        if (try > 0)
            report(name, pause);
    }
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    require(argc == 4 && chdir(argv[2]) == 0, "usage: undo CASE FILES DIR");
    const char *name = argv[1];
    memset(block, 2, BLOCK);
    if (strcmp(name, "undo-none") == 0)
        time_steps(name, STEPS, 1, 0);
    else if (strcmp(name, "undo-log") == 0)
        time_steps(name, STEPS, 1, 1);
    else if (strcmp(name, "undo-tight") == 0)
        time_steps(name, LINES, 0, 1);
    else if (strcmp(name, "undo-stream") == 0)
        time_alone(name, stream);
    else if (strcmp(name, "undo-small") == 0)
        time_alone(name, small_files);
    else if (strcmp(name, "undo-rewrite") == 0)
        time_alone(name, rewrite);
    else
        time_pauses(name, argv[3]);
    return MPI_Finalize();
}
