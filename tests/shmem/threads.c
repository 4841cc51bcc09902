/* SHMEM_THREAD_MULTIPLE: threads communicate at once, and one that waits blocks only itself. */
#include "shmem_check.h"
#include <pthread.h>

enum { THREADS = 3, STEPS = 50, BYTES = 30000 };

static shmem_team_t teams[THREADS];
static long counter, tickets, balls[THREADS], parts[THREADS], sums[THREADS], released;
static long syncs[THREADS][SHMEM_REDUCE_SYNC_SIZE], scratch[THREADS][SHMEM_REDUCE_MIN_WRKDATA_SIZE];
static char (*blocks)[BYTES];

static void *work(void *argument)
{
    int id = (intptr_t)argument;
    long sum = 0;
    char local[BYTES];
    shmem_ctx_t ctx = SHMEM_CTX_DEFAULT;
    if (id == 0)
        CHECK_EQ(shmem_ctx_create(SHMEM_CTX_PRIVATE, &ctx), 0);
    for (long step = 1; step <= STEPS; step++) {
        sum += shmem_ctx_long_atomic_fetch_inc(ctx, &counter, 0);
        shmem_ctx_long_atomic_inc(ctx, &balls[id], next);
        shmem_long_wait_until(&balls[id], SHMEM_CMP_GE, step);
        if (step % 10)
            continue;
        fill_pattern(local, BYTES, step + id);
        shmem_ctx_putmem_nbi(ctx, blocks[id], local, BYTES, next);
        shmem_ctx_quiet(ctx);
        memset(local, 0, BYTES);
        shmem_ctx_getmem(ctx, local, blocks[id], BYTES, next);
        CHECK_PATTERN(local, BYTES, step + id);

        /* Collectives on different teams may run at once. */
        parts[id] = step * id + rank;
        CHECK_EQ(shmem_long_sum_reduce(teams[id], &sums[id], &parts[id], 1), 0);
        CHECK_EQ(sums[id], step * id * size + size * (size - 1) / 2);

        /* So may those on one active set, with different pSync arrays. The PEs differ in which
         * thread comes first. */
        usleep((id + rank) % THREADS * 2000);
        sums[id] = 0;
        shmem_long_sum_to_all(&sums[id], &parts[id], 1, 0, 0, size, scratch[id], syncs[id]);
        CHECK_EQ(sums[id], step * id * size + size * (size - 1) / 2);
    }
    shmem_ctx_long_atomic_add(ctx, &tickets, sum, 0);
    if (id == 0)
        shmem_ctx_destroy(ctx);
    return NULL;
}

static void *await_release(void *unused)
{
    shmem_long_wait_until(&released, SHMEM_CMP_EQ, 1);
    return unused;
}

int main(void)
{
    int provided = -1, queried = -1;
    pthread_t workers[THREADS], waiter;
    CHECK_EQ(shmem_init_thread(SHMEM_THREAD_MULTIPLE, &provided), 0);
    pe_started();
    shmem_query_thread(&queried);
    CHECK(provided == SHMEM_THREAD_MULTIPLE && queried == provided);
    blocks = symmetric(THREADS * sizeof *blocks);
    CHECK_EQ(pthread_create(&waiter, NULL, await_release, NULL), 0);
    for (int i = 0; i < THREADS; i++)
        CHECK_EQ(shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, size, NULL, 0, &teams[i]), 0);
    for (intptr_t i = 0; i < THREADS; i++)
        CHECK_EQ(pthread_create(&workers[i], NULL, work, (void *)i), 0);
    for (int i = 0; i < THREADS; i++)
        CHECK_EQ(pthread_join(workers[i], NULL), 0);
    shmem_barrier_all();
    long total = (long)size * THREADS * STEPS;
    CHECK_EQ(shmem_long_g(&counter, 0), total);
    CHECK_EQ(shmem_long_g(&tickets, 0), total * (total - 1) / 2);
    shmem_long_atomic_set(&released, 1, next);
    CHECK_EQ(pthread_join(waiter, NULL), 0);
    return pe_finish();
}
