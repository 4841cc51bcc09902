/* The measurements of `cargo xtask bench --study scale`, on Skein MPI only.
 *
 *   scale footprint START   what a rank holds; START is when the launch began, in Unix time
 *   scale CASE COUNT        time and memory for COUNT requests, communicators or blocks, on 2 ranks
 *   scale run COMMAND...    time and memory of a command
 *
 * It prints "result NAME VALUE" lines. */
#define _GNU_SOURCE
#include <dirent.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD

static int rank, size;

static void require(int holds, const char *otherwise) {
    if (!holds) fprintf(stderr, "scale: %s on rank %d\n", otherwise, rank), exit(1);
}

static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_REALTIME, &t);
    return t.tv_sec + t.tv_nsec * 1e-9;
}

static void *array(size_t count, size_t width) {
    void *memory = malloc(count * width);
    require(memory != NULL, "out of memory");
    return memset(memory, 0xff, count * width);
}

/* This process's own memory and its share of shared memory, without code. */
static double memory(void) {
    FILE *file = fopen("/proc/self/smaps_rollup", "r");
    require(file != NULL, "cannot read /proc/self/smaps_rollup");
    double total = 0, kib;
    for (char line[256]; fgets(line, sizeof line, file);)
        if (sscanf(line, "Pss_Anon: %lf", &kib) == 1 || sscanf(line, "Pss_Shmem: %lf", &kib) == 1)
            total += kib * 1024;
    fclose(file);
    return total;
}

static double descriptors(void) {
    DIR *dir = opendir("/proc/self/fd");
    require(dir != NULL, "cannot read /proc/self/fd");
    int count = -3; /* ".", ".." and the directory itself */
    while (readdir(dir)) count++;
    closedir(dir);
    return count;
}

static void report_mean(const char *name, double value) {
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, MPI_SUM, WORLD);
    if (rank == 0) printf("result %s %.6g\n", name, value / size);
}

static void shift(int by) {
    int from = (rank + size - by) % size, got;
    MPI_Sendrecv(&rank, 1, MPI_INT, (rank + by) % size, 0, &got, 1, MPI_INT, from, 0, WORLD, MPI_STATUS_IGNORE);
    require(got == from, "WRONG DATA");
}

static void footprint(double start) {
    MPI_Barrier(WORLD);
    report_mean("launch", now() - start);
    shift(1);
    shift(size - 1);
    MPI_Barrier(WORLD);
    report_mean("memory-few", memory());
    report_mean("descriptors-few", descriptors());
    for (int by = 1; by < size; by++) shift(by);
    MPI_Barrier(WORLD);
    report_mean("memory-all", memory());
    report_mean("descriptors-all", descriptors());
}

/* ---- Each of these gives the memory at its peak. The program's own arrays are part of it. ---- */

/* All receives are posted, and then matched from the last to the first. */
static double requests(int count) {
    MPI_Request *pending = array(count, sizeof *pending);
    int *got = array(count, sizeof *got);
    for (int tag = 0; tag < count; tag++) MPI_Irecv(&got[tag], 1, MPI_INT, !rank, tag, WORLD, &pending[tag]);
    MPI_Barrier(WORLD);
    for (int tag = count; tag--;) MPI_Send(&tag, 1, MPI_INT, !rank, tag, WORLD);
    double peak = memory();
    for (int tag = 0; tag < count; tag++) {
        MPI_Wait(&pending[tag], MPI_STATUS_IGNORE);
        require(got[tag] == tag, "WRONG DATA");
    }
    return peak;
}

static double communicators(int count) {
    MPI_Comm *comms = array(count, sizeof *comms);
    for (int i = 0; i < count; i++) MPI_Comm_dup(WORLD, &comms[i]);
    for (int i = 0, got; i < count; i++) {
        MPI_Sendrecv(&i, 1, MPI_INT, !rank, 0, &got, 1, MPI_INT, !rank, 0, comms[i], MPI_STATUS_IGNORE);
        require(got == i, "WRONG DATA");
    }
    double peak = memory();
    for (int i = 0; i < count; i++) MPI_Comm_free(&comms[i]);
    return peak;
}

/* One message of an indexed type whose blocks follow no pattern. */
static double blocks(int count) {
    int *lengths = array(count, sizeof(int)), *starts = array(count, sizeof(int));
    int *data = array(count, 4 * sizeof(int));
    for (int i = 0; i < count; i++) {
        lengths[i] = 1 + rand() % 2, starts[i] = 4 * i + rand() % 2;
        if (rank == 0) data[starts[i]] = i;
    }
    MPI_Datatype type;
    MPI_Type_indexed(count, lengths, starts, MPI_INT, &type);
    MPI_Type_commit(&type);
    if (rank == 0) MPI_Send(data, 1, type, 1, 0, WORLD);
    else MPI_Recv(data, 1, type, 0, 0, WORLD, MPI_STATUS_IGNORE);
    for (int i = 0; i < count; i++) require(data[starts[i]] == i, "WRONG DATA");
    return memory();
}

static void grow(double (*work)(int), int count) {
    MPI_Barrier(WORLD);
    double before = memory(), start = now(), peak = work(count);
    report_mean("time", now() - start);
    report_mean("memory", peak - before);
}

static int run(char **command) {
    double start = now();
    pid_t child = fork();
    if (child == 0) {
        if (freopen("/dev/null", "w", stdout)) execvp(command[0], command);
        _exit(127);
    }
    int status;
    struct rusage usage;
    require(child > 0 && wait4(child, &status, 0, &usage) == child && status == 0, "the command failed");
    printf("result time %.6g\nresult memory %ld\n", now() - start, usage.ru_maxrss * 1024);
    return 0;
}

int main(int argc, char **argv) {
    require(argc >= 3, "usage: scale footprint START | CASE COUNT | run COMMAND...");
    if (!strcmp(argv[1], "run")) return run(argv + 2);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    if (!strcmp(argv[1], "footprint")) footprint(atof(argv[2]));
    else if (!strcmp(argv[1], "requests")) grow(requests, atoi(argv[2]));
    else if (!strcmp(argv[1], "communicators")) grow(communicators, atoi(argv[2]));
    else if (!strcmp(argv[1], "blocks")) grow(blocks, atoi(argv[2]));
    else require(0, "no such case");
    return MPI_Finalize();
}
