/* All PEs compete for the same words and locks, and every total must be exact.
 *
 * A PE that has done its share goes on until the slowest has, so those that map the target overlap
 * with those that do not. With an argument, rounds follow each other until the file "stop" exists,
 * and PE 0 makes the file "running" after each. */
#include "shmem_check.h"

enum { SHARE = 40, BLOCK = 20000 };

/* What each PE did, to be summed over all of them. */
enum { STEPS, TICKETS, DEFERRED_TICKETS, WINS, SWAPPED, ENTRIES, TALLIES };

struct arena {
    uint64_t ticket, deferred_ticket, mixed, bits, swapped, signal, tallies[TALLIES], totals[TALLIES];
    uint32_t narrow[2];
    long lock, inside, guarded;
    int finished[2];
    char block[BLOCK];
};

/* Whether to take another step. */
static int goes_on(int *finished, uint64_t steps, int target)
{
    if (steps < SHARE)
        return 1;
    if (steps == SHARE)
        shmem_int_atomic_inc(finished, target);
    if (steps % 16 == 0)
        sched_yield();
    return shmem_int_atomic_fetch(finished, target) < size;
}

static void atomics(struct arena *at, int target)
{
    uint64_t *mine = at->tallies, least = 0, bit = (uint64_t)1 << rank % 64, deferred;
    for (; goes_on(&at->finished[0], mine[STEPS], target); mine[STEPS]++) {
        shmem_uint64_atomic_fetch_inc_nbi(&deferred, &at->deferred_ticket, target);
        uint64_t ticket = shmem_uint64_atomic_fetch_add(&at->ticket, 1, target);
        CHECK(ticket >= least);
        least = ticket + 1;
        mine[TICKETS] += ticket;

        /* Two halves of one 64-bit word, and different operations on a single one. */
        shmem_uint32_atomic_inc(&at->narrow[0], target);
        shmem_uint32_atomic_add(&at->narrow[1], 3, target);
        uint64_t seen = shmem_uint64_atomic_fetch_add(&at->mixed, 2, target) + 2;
        mine[WINS] += shmem_uint64_atomic_compare_swap(&at->mixed, seen, seen + 1, target) == seen;

        CHECK_EQ(shmem_uint64_atomic_fetch_or(&at->bits, bit, target) & bit, 0);
        CHECK_EQ(shmem_uint64_atomic_fetch_xor(&at->bits, bit, target) & bit, bit);

        /* Whatever is swapped in comes out once, or stays. */
        uint64_t token = VALUE(uint64_t, rank, ticket);
        mine[SWAPPED] += token - shmem_uint64_atomic_swap(&at->swapped, token, target);

        shmem_putmem_signal(at->block, "", 0, &at->signal, 5, SHMEM_SIGNAL_ADD, target);
        shmem_quiet();
        mine[DEFERRED_TICKETS] += deferred;
    }
}

/* Releasing the lock completes the puts that were made under it. */
static void locks(struct arena *at, int target)
{
    char block[BLOCK];
    for (uint64_t step = 0; goes_on(&at->finished[1], step, target); step++) {
        if (step % 4)
            shmem_set_lock(&at->lock);
        else if (shmem_test_lock(&at->lock))
            continue;
        CHECK_EQ(shmem_long_atomic_swap(&at->inside, rank + 1, target), 0);
        long count = shmem_long_g(&at->guarded, target);
        if (count % 8 == 0) {
            fill_pattern(block, BLOCK, count);
            shmem_putmem(at->block, block, BLOCK, target);
        } else if (count % 8 == 1) {
            shmem_getmem(block, at->block, BLOCK, target);
            CHECK_PATTERN(block, BLOCK, count - 1);
        }
        shmem_long_p(&at->guarded, count + 1, target);
        shmem_long_atomic_set(&at->inside, 0, target);
        shmem_clear_lock(&at->lock);
        at->tallies[ENTRIES]++;
    }
}

static void compete(struct arena *at, int target)
{
    memset(at, 0, sizeof *at);
    shmem_barrier_all();
    atomics(at, target);
    locks(at, target);
    shmem_barrier_all();
    CHECK_EQ(shmem_uint64_sum_reduce(SHMEM_TEAM_WORLD, at->totals, at->tallies, TALLIES), 0);
    if (rank == target) {
        uint64_t *all = at->totals, steps = all[STEPS];
        CHECK(steps >= (uint64_t)size * SHARE && all[ENTRIES] >= (uint64_t)size * SHARE * 3 / 4);
        CHECK_EQ(at->ticket, steps);
        CHECK_EQ(at->deferred_ticket, steps);
        CHECK_EQ(all[TICKETS], steps * (steps - 1) / 2);
        CHECK_EQ(all[DEFERRED_TICKETS], steps * (steps - 1) / 2);
        CHECK_EQ(at->narrow[0], steps);
        CHECK_EQ(at->narrow[1], 3 * steps);
        CHECK_EQ(at->mixed, 2 * steps + all[WINS]);
        CHECK_EQ(at->bits, 0);
        CHECK_EQ(at->swapped, all[SWAPPED]);
        CHECK_EQ(at->signal, 5 * steps);
        CHECK_EQ(at->guarded, all[ENTRIES]);
    }
    shmem_barrier_all();
}

static void a_held_lock_is_refused(void)
{
    static long lock;
    for (int holder = 0; holder < size; holder++) {
        if (rank == holder)
            CHECK_EQ(shmem_test_lock(&lock), 0);
        shmem_barrier_all();
        if (rank != holder)
            CHECK_EQ(shmem_test_lock(&lock), 1);
        shmem_barrier_all();
        if (rank == holder)
            shmem_clear_lock(&lock);
        shmem_barrier_all();
    }
}

int main(int argc, char **argv)
{
    static struct arena global;
    static int stop;
    (void)argv;
    pe_init();
    struct arena *heap = symmetric(sizeof *heap);
    a_held_lock_is_refused();
    int round = 0;
    do {
        CONTEXT("round %d", round);
        compete(heap, round % size);
        compete(&global, size - 1 - round % size);
        round++;
        if (rank == 0 && argc > 1)
            CHECK(fclose(fopen("running", "w")) == 0);
        stop = argc == 1 || access("stop", F_OK) == 0;
        shmem_int_max_reduce(SHMEM_TEAM_WORLD, &stop, &stop, 1);
    } while (!stop);
    return pe_finish();
}
