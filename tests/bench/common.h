/* What the MPI and OpenSHMEM benchmarks share: binding, checked data and timing. Include it first. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

#if defined(__x86_64__) && defined(__GLIBC__)
#define VECTORISED __attribute__((target_clones("avx2", "default")))
#else
#define VECTORISED
#endif

#ifndef BATCH_SECONDS
#define BATCH_SECONDS 0.006
#define CASE_SECONDS 0.4
#endif

enum { BATCHES = 7 };

static int rank, size;

/* The case being timed. `step` counts its iterations, and makes each one's data different. */
static const char *name;
static size_t words;
static uint64_t step;

static _Noreturn void die(const char *why) {
    fprintf(stderr, "bench: %s: %s on rank %d\n", name ? name : "setup", why, rank);
    exit(1);
}

static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec + t.tv_nsec * 1e-9;
}

static void bind_to_cpu(int index) {
    const char *list = getenv("BENCH_CPUS");
    int cpus[2];
    if (!list || sscanf(list, "%d %d", &cpus[0], &cpus[1]) != 2) return;
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(cpus[index % 2], &set);
    if (sched_setaffinity(0, sizeof set, &set)) die("cannot bind");
}

/* Whether `text` starts with `prefix`. If so, `words` is set from the size that may follow. */
static int is_case(const char *text, const char *prefix) {
    size_t length = strlen(prefix);
    if (strncmp(text, prefix, length)) return 0;
    char *unit = "";
    size_t bytes = text[length] ? strtoul(text + length + 1, &unit, 10) : 8;
    words = (bytes << (*unit == 'k' ? 10 : *unit == 'm' ? 20 : 0)) / 8;
    return 1;
}

static inline uint64_t stamp(int sender) { return (step * 64 + sender) * 0x9e3779b97f4a7c15u; }

VECTORISED static inline void fill(uint64_t *to, size_t n, uint64_t first) {
    for (size_t i = 0; i < n; i++) to[i] = first + i;
}

VECTORISED static inline void check(const uint64_t *got, size_t n, uint64_t first) {
    uint64_t wrong = 0;
    for (size_t i = 0; i < n; i++) wrong |= got[i] ^ (first + i);
    if (wrong) die("WRONG DATA");
}

/* The slowest rank's time for the case. Every rank gets it, so all make the same decisions. */
static double time_batch(long iterations);

static int ascending(const void *a, const void *b) {
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

/* The page of zeros in the file that BENCH_FLAG names. Null unless there is one. */
static _Atomic long *shared_page(void) {
    static _Atomic long *page;
    const char *path = getenv("BENCH_FLAG");
    if (!page && path) page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, open(path, O_RDWR), 0);
    if (page == MAP_FAILED) die("cannot map the file in BENCH_FLAG");
    return page;
}

/* Prints the one-way time of a bare flag between ranks 0 and 1, which tells how far apart their CPUs
 * are just now. Each writes a line of its own and polls the other's, as a ring per direction does. */
static void report_flag(const char *when) {
    enum { TRIPS = 100 };
    static long trip;
    if (!shared_page()) return;
    _Atomic long *mine = shared_page() + 32 * rank, *theirs = shared_page() + 32 * !rank;
    double times[BATCHES];
    for (int batch = 0; batch < BATCHES; batch++) {
        double start = now();
        for (int i = 0; i < TRIPS; i++) {
            trip++;
            if (rank == 0) atomic_store_explicit(mine, trip, memory_order_release);
            while (atomic_load_explicit(theirs, memory_order_acquire) != trip) {}
            if (rank == 1) atomic_store_explicit(mine, trip, memory_order_release);
        }
        times[batch] = (now() - start) / TRIPS / 2;
    }
    qsort(times, BATCHES, sizeof *times, ascending);
    if (rank == 0) printf("result %s:%s %.6g\n", when, name, times[BATCHES / 2]);
}

/* Warms up while finding a batch length, then takes the median batch. Gives up early on a slow
 * library. The first two iterations touch the memory, so they say nothing of the batch length. */
static double seconds_per_iteration(void) {
    double spent = time_batch(2), times[BATCHES];
    long iterations = 2;
    for (int long_enough = 0; long_enough < 2 && spent < CASE_SECONDS / 2;) {
        double took = time_batch(iterations);
        spent += took;
        if (took >= BATCH_SECONDS) long_enough++;
        else iterations *= 2, long_enough = 0;
    }
    int n = 0;
    report_flag("before");
    do spent += times[n++] = time_batch(iterations);
    while (n < BATCHES && spent < CASE_SECONDS);
    report_flag("after");
    qsort(times, n, sizeof *times, ascending);
    return times[(n - 1) / 2] / iterations;
}
