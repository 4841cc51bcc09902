/* The OpenSHMEM cases of `cargo xtask bench`, on 2 PEs. The same source is built for every library,
 * so it keeps to version 1.4.
 *
 *   shmem time CASE...
 *
 * It prints what bench.c prints, and is bound in the same way. */
#include "common.h"

#include <shmem.h>

enum { LONGEST = 1 << 20, SLOTS = 64, PAGE = 4096 };

/* `remote` and what follows it are on the symmetric heap, each in pages of its own. */
static uint64_t *local, *remote;
static long *heap_counter, *ball;
static double *elapsed;
static struct reduction {
    _Alignas(128) long part, sum;
    _Alignas(128) long work[SHMEM_REDUCE_MIN_WRKDATA_SIZE + 1], sync[SHMEM_REDUCE_SYNC_SIZE];
} *reductions;

static _Alignas(128) long global_counter;

static void expect(uint64_t got, uint64_t expected) {
    if (got != expected) die("WRONG DATA");
}

/* ---- One batch of each kind of case, from `step` until `end`, and the check that follows it ---- */

static void put(uint64_t end) {
    for (uint64_t i = step; rank == 0 && i < end; i++) {
        local[0] = local[words - 1] = i;
        shmem_putmem(remote, local, words * 8, 1);
        shmem_quiet();
    }
}

static void check_put(void) {
    if (rank == 0) return;
    expect(remote[0], step - 1);
    expect(remote[words - 1], step - 1);
    if (words > 2) check(remote + 1, words - 2, local[1]);
}

static void get(uint64_t end) {
    for (uint64_t i = step, first = stamp(1), word; rank == 0 && i < end; i++) {
        shmem_getmem(&word, remote + i % SLOTS, 8, 1);
        expect(word, first + i % SLOTS);
    }
}

static void refill(void) { fill(remote, SLOTS, stamp(rank)); }

static void fetch_add(long *counter, uint64_t end) {
    for (uint64_t i = step; rank == 0 && i < end; i++)
        expect(shmem_long_atomic_fetch_add(counter, 1, 1), i);
}

static void add_on_heap(uint64_t end) { fetch_add(heap_counter, end); }
static void add_on_global(uint64_t end) { fetch_add(&global_counter, end); }
static void check_heap(void) { expect(*heap_counter, rank ? step : 0); }
static void check_global(void) { expect(global_counter, rank ? step : 0); }

static void ping_pong(uint64_t end) {
    for (long i = step + 1; i <= (long)end; i++) {
        if (rank == 0) shmem_long_p(ball, i, 1);
        shmem_long_wait_until(ball, SHMEM_CMP_GE, i);
        expect(*ball, i);
        if (rank == 1) shmem_long_p(ball, i, 0);
    }
}

static void barrier(uint64_t end) {
    for (uint64_t i = step + 1; i < end; i++) shmem_barrier_all();
    shmem_long_p(ball, end, !rank);
    shmem_barrier_all();
    expect(*ball, end);
}

/* A PE may still be in one reduction when the other starts the next, so two sets take turns. */
static void reduce(uint64_t end) {
    for (uint64_t i = step; i < end; i++) {
        struct reduction *r = &reductions[i % 2];
        r->part = i + rank;
        shmem_long_sum_to_all(&r->sum, &r->part, 1, 0, 0, 2, r->work, r->sync);
        expect(r->sum, 2 * i + 1);
    }
}

static const struct kind {
    const char *prefix;
    void (*batch)(uint64_t end), (*after)(void);
    int operations;
} kinds[] = {
    {"shmem-put", put, check_put, 1},
    {"shmem-get", get, refill, 1},
    {"shmem-fetch-add-heap", add_on_heap, check_heap, 1},
    {"shmem-fetch-add-global", add_on_global, check_global, 1},
    {"shmem-ping-pong", ping_pong, NULL, 2},
    {"shmem-barrier", barrier, NULL, 1},
    {"shmem-reduce", reduce, NULL, 1},
}, *kind;

/* ---- Timing ---- */

static double time_batch(long iterations) {
    double start = now();
    kind->batch(step + iterations);
    double mine = *elapsed = now() - start;
    step += iterations;
    shmem_barrier_all();
    if (kind->after) kind->after();
    double theirs = shmem_double_g(elapsed, !rank);
    shmem_barrier_all();
    return mine > theirs ? mine : theirs;
}

static void time_case(void) {
    for (kind = kinds; !is_case(name, kind->prefix);)
        if (++kind == kinds + sizeof kinds / sizeof *kinds) die("no such case");
    if (words < 1 || words > LONGEST / 8) die("no such size");
    step = *ball = *heap_counter = global_counter = 0;
    fill(local, words, words);
    memset(remote, 0, LONGEST);
    refill();
    shmem_barrier_all();
    double seconds = seconds_per_iteration() / kind->operations;
    if (rank == 0) printf("result %s %.6g\n", name, seconds);
    fflush(stdout);
}

static void *symmetric(size_t bytes) {
    void *memory = shmem_align(PAGE, (bytes + PAGE - 1) / PAGE * PAGE);
    if (!memory) die("out of symmetric memory");
    return memory;
}

int main(int argc, char **argv) {
    if (argc < 2 || strcmp(argv[1], "time")) die("usage: shmem time CASE...");
    shmem_init();
    rank = shmem_my_pe();
    size = shmem_n_pes();
    if (size != 2) die("needs 2 PEs");
    bind_to_cpu(rank);
    if (rank == 0) {
        char vendor[SHMEM_MAX_NAME_LEN];
        shmem_info_get_name(vendor);
        printf("library %s\nresult ranks %d\n", vendor, size);
    }
    if (!(local = malloc(LONGEST))) die("out of memory");
    remote = symmetric(LONGEST);
    heap_counter = symmetric(sizeof *heap_counter);
    ball = symmetric(sizeof *ball);
    elapsed = symmetric(sizeof *elapsed);
    reductions = symmetric(2 * sizeof *reductions);
    for (int i = 0; i < SHMEM_REDUCE_SYNC_SIZE; i++)
        reductions[0].sync[i] = reductions[1].sync[i] = SHMEM_SYNC_VALUE;
    for (int i = 2; i < argc; i++) {
        name = argv[i];
        time_case();
    }
    shmem_finalize();
    return 0;
}
