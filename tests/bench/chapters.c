/* The cases of `cargo xtask bench` for windows, non-blocking collectives, files and threads, on 2
 * ranks. The same source is built for every MPI library.
 *
 *   chapters time CASE...
 *
 * It prints what bench.c prints, and is bound in the same way. BENCH_DIR is where it may write. */
#include "with_mpi.h"

#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

enum { SLOTS = 64, WINDOW = 64, THREADS = 2, FILE_WORDS = 1 << 19 };

static uint64_t *exposed, *local;
static MPI_Win window;
static MPI_File file;
static char path[4096];

static void expect(uint64_t got, uint64_t expected) {
    if (got != expected) die("WRONG DATA");
}

/* ---- Windows. Rank 0 holds a shared lock on rank 1, which waits in a collective. ---- */

static void open_window(void) {
    MPI_Win_allocate(SLOTS * 8, 8, MPI_INFO_NULL, WORLD, &exposed, &window);
    MPI_Win_lock_all(0, window);
    fill(exposed, SLOTS, step);
    MPI_Win_sync(window);
}

static void close_window(void) {
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
}

static void put(uint64_t end) {
    for (uint64_t i = step; rank == 0 && i < end; i++) {
        uint64_t next = i + 1;
        MPI_Put(&next, 1, MPI_UINT64_T, 1, 0, 1, MPI_UINT64_T, window);
        MPI_Win_flush(1, window);
    }
}

static void accumulate(uint64_t end) {
    for (uint64_t i = step, one = 1; rank == 0 && i < end; i++) {
        MPI_Accumulate(&one, 1, MPI_UINT64_T, 1, 0, 1, MPI_UINT64_T, MPI_SUM, window);
        MPI_Win_flush(1, window);
    }
}

static void check_first(void) {
    MPI_Win_sync(window);
    if (rank == 1) expect(exposed[0], step);
}

static void get(uint64_t end) {
    for (uint64_t i = step, word; rank == 0 && i < end; i++) {
        MPI_Get(&word, 1, MPI_UINT64_T, 1, i % SLOTS, 1, MPI_UINT64_T, window);
        MPI_Win_flush(1, window);
        expect(word, step + i % SLOTS);
    }
}

static void refill(void) {
    fill(exposed, SLOTS, step);
    MPI_Win_sync(window);
}

/* ---- A non-blocking collective ---- */

static void iallreduce(uint64_t end) {
    for (uint64_t i = step; i < end; i++) {
        double part = i + rank, sum;
        MPI_Request request;
        MPI_Iallreduce(&part, &sum, 1, MPI_DOUBLE, MPI_SUM, WORLD, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        expect(sum, 2 * i + 1);
    }
}

/* ---- A file in which the ranks' blocks, of `words` each, take turns ---- */

static void open_file(void) {
    const char *directory = getenv("BENCH_DIR");
    MPI_Datatype block, blocks;
    snprintf(path, sizeof path, "%s/strided", directory ? directory : ".");
    MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL);
    MPI_File_open(WORLD, path, MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE,
                  MPI_INFO_NULL, &file);
    MPI_Type_vector(FILE_WORDS / words, words, 2 * words, MPI_UINT64_T, &block);
    MPI_Type_create_resized(block, 0, 2 * FILE_WORDS * 8, &blocks);
    MPI_Type_commit(&blocks);
    MPI_File_set_view(file, rank * words * 8, MPI_UINT64_T, blocks, "native", MPI_INFO_NULL);
    MPI_Type_free(&block);
    MPI_Type_free(&blocks);
}

static void close_file(void) { MPI_File_close(&file); }

static void write_strided(uint64_t end) {
    for (uint64_t i = step; i < end; i++) {
        fill(local, FILE_WORDS, 2 * i + rank);
        MPI_File_write_at_all(file, 0, local, FILE_WORDS, MPI_UINT64_T, MPI_STATUS_IGNORE);
    }
}

static void check_file(void) {
    int fd = open(path, O_RDONLY);
    if (pread(fd, local, 2 * FILE_WORDS * 8, 0) != 2 * FILE_WORDS * 8) die("WRONG DATA");
    for (size_t at = 0; at < FILE_WORDS; at += words)
        check(local + 2 * at + rank * words, words, 2 * (step - 1) + rank + at);
    close(fd);
}

/* ---- Two threads of rank 0 send. Rank 1 serves whichever is running. ---- */

static uint64_t batch_end;

static void *send_windows(void *thread) {
    int tag = (intptr_t)thread;
    uint64_t outgoing[WINDOW];
    MPI_Request requests[WINDOW];
    MPI_Status statuses[WINDOW];
    for (uint64_t i = step; i < batch_end; i++) {
        fill(outgoing, WINDOW, THREADS * i + tag);
        for (int at = 0; at < WINDOW; at++)
            MPI_Isend(&outgoing[at], 8, MPI_BYTE, 1, tag, WORLD, &requests[at]);
        MPI_Waitall(WINDOW, requests, statuses);
        MPI_Recv(outgoing, 0, MPI_BYTE, 1, tag, WORLD, MPI_STATUS_IGNORE);
    }
    return NULL;
}

static void receive_windows(void) {
    uint64_t incoming[THREADS][WINDOW], next[THREADS];
    MPI_Request rest[THREADS][WINDOW - 1], last[THREADS];
    MPI_Status statuses[WINDOW];
    for (int tag = 0; tag < THREADS; tag++) next[tag] = step, last[tag] = MPI_REQUEST_NULL;
    for (int tag;;) {
        for (tag = 0; tag < THREADS; tag++)
            for (int at = 0; last[tag] == MPI_REQUEST_NULL && next[tag] < batch_end; at++)
                MPI_Irecv(&incoming[tag][at], 8, MPI_BYTE, 0, tag, WORLD,
                          at < WINDOW - 1 ? &rest[tag][at] : &last[tag]);
        MPI_Waitany(THREADS, last, &tag, MPI_STATUS_IGNORE);
        if (tag == MPI_UNDEFINED) return;
        MPI_Waitall(WINDOW - 1, rest[tag], statuses);
        check(incoming[tag], WINDOW, THREADS * next[tag]++ + tag);
        MPI_Send(incoming, 0, MPI_BYTE, 0, tag, WORLD);
    }
}

static void threads_rate(uint64_t end) {
    pthread_t other;
    batch_end = end;
    if (rank == 1) {
        receive_windows();
        return;
    }
    if (pthread_create(&other, NULL, send_windows, (void *)1)) die("cannot start a thread");
    send_windows(0);
    pthread_join(other, NULL);
}

static const struct kind {
    const char *prefix;
    void (*open)(void), (*batch)(uint64_t end), (*after)(void), (*close)(void);
    int operations;
} kinds[] = {
    {"window-put", open_window, put, check_first, close_window, 1},
    {"window-get", open_window, get, refill, close_window, 1},
    {"window-accumulate", open_window, accumulate, check_first, close_window, 1},
    {"iallreduce", NULL, iallreduce, NULL, NULL, 1},
    {"write-strided", open_file, write_strided, check_file, close_file, 1},
    {"threads-rate", NULL, threads_rate, NULL, NULL, THREADS * WINDOW},
}, *kind;

/* ---- Timing ---- */

static double time_batch(long iterations) {
    double start = now(), slowest;
    kind->batch(step + iterations);
    double mine = now() - start;
    step += iterations;
    MPI_Allreduce(&mine, &slowest, 1, MPI_DOUBLE, MPI_MAX, WORLD);
    if (kind->after) kind->after();
    MPI_Barrier(WORLD);
    return slowest;
}

static void time_case(void) {
    for (kind = kinds; !is_case(name, kind->prefix);)
        if (++kind == kinds + sizeof kinds / sizeof *kinds) die("no such case");
    if (kind->open) kind->open();
    MPI_Barrier(WORLD);
    double seconds = seconds_per_iteration() / kind->operations;
    if (rank == 0) printf("result %s %.6g\n", name, seconds);
    fflush(stdout);
    if (kind->close) kind->close();
}

int main(int argc, char **argv) {
    if (argc < 3 || strcmp(argv[1], "time")) die("usage: chapters time CASE...");
    int level = is_case(argv[2], "threads-rate") ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, provided;
    MPI_Init_thread(&argc, &argv, level, &provided);
    introduce();
    if (provided < level) die("the library lacks MPI_THREAD_MULTIPLE");
    bind_to_cpu(rank);
    if (!(local = malloc(2 * FILE_WORDS * 8))) die("out of memory");
    for (int i = 2; i < argc; i++) {
        name = argv[i];
        time_case();
    }
    return MPI_Finalize();
}
