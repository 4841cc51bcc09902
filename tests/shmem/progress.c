/* Operations complete while their target computes and calls no library. A failure is a hang. */
#include "shmem_check.h"

enum { BYTES = 200000 };

struct arena {
    long computing, released, counter, ball;
    uint64_t signal;
    char data[BYTES];
};

static void compute_until(const long *word, long value)
{
    while (__atomic_load_n(word, __ATOMIC_ACQUIRE) < value)
        sched_yield();
}

static void work_on(struct arena *at, int target)
{
    static long lock;
    char *local = test_alloc(BYTES);
    while (!shmem_long_g(&at->computing, target))
        sched_yield();
    shmem_set_lock(&lock);
    long turn = shmem_long_atomic_fetch_inc(&at->counter, target);
    shmem_getmem(local, at->data, BYTES, target);
    CHECK_PATTERN(local, BYTES, turn);
    fill_pattern(local, BYTES, turn + 1);
    shmem_putmem_signal(at->data, local, BYTES, &at->signal, 1, SHMEM_SIGNAL_ADD, target);
    shmem_clear_lock(&lock);
    shmem_long_atomic_inc(&at->released, target);
    shmem_quiet();
    free(local);
}

static void with_target(struct arena *at, int target)
{
    CONTEXT("target %d", target);
    if (rank == target) {
        fill_pattern(at->data, BYTES, 0);
        __atomic_store_n(&at->computing, 1, __ATOMIC_RELEASE);
        compute_until(&at->released, size - 1);
        CHECK(at->counter == size - 1 && at->signal == (uint64_t)size - 1);
        CHECK_PATTERN(at->data, BYTES, size - 1);
    } else {
        work_on(at, target);
    }
    shmem_barrier_all();
}

/* Nor does a put wait for its sender's next call. */
static void pass_a_ball(long *ball)
{
    for (long lap = 1; lap <= 10; lap++) {
        if (rank == 0)
            shmem_long_p(ball, lap, next);
        compute_until(ball, lap);
        if (rank != 0)
            shmem_long_p(ball, lap, next);
    }
}

int main(void)
{
    static struct arena global;
    pe_init();
    struct arena *heap = symmetric(sizeof *heap);
    with_target(heap, 0);
    with_target(&global, size - 1);
    pass_a_ball(&heap->ball);
    return pe_finish();
}
