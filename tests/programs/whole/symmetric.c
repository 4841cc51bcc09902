/* `symmetric STEPS`: an OpenSHMEM program with no code for snapshots. Its PEs store to each other's
 * heaps and variables, count with atomics, and take a lock. */
#define _GNU_SOURCE
#include <pthread.h>
#include <shmem.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { WORDS = 20000 };

static uint64_t tally, guarded, flag, digest, total;
static long lock;
/* It lies in symmetric memory, and knows its owner. */
static pthread_mutex_t held = PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;

int main(int argc, char **argv)
{
    (void)argc;
    shmem_init();
    int me = shmem_my_pe(), count = shmem_n_pes(), next = (me + 1) % count;
    uint64_t *inbox = shmem_calloc(WORDS, sizeof *inbox), *own = calloc(WORDS, sizeof *own);
    pthread_mutex_lock(&held);
    for (uint64_t step = 0, steps = atol(argv[1]); step < steps; step++) {
        for (int at = 0; at < WORDS; at++)
            own[at] = own[at] * 31 + inbox[at] + at + me;
        shmem_barrier_all();
        shmem_uint64_put_signal(inbox, own, WORDS, &flag, step + 1, SHMEM_SIGNAL_SET, next);
        for (int at = 0; at < 50; at++)
            shmem_uint64_atomic_add(&tally, own[at], (me + at) % count);
        shmem_set_lock(&lock);
        shmem_uint64_p(&guarded, shmem_uint64_g(&guarded, 0) + own[step % WORDS], 0);
        shmem_clear_lock(&lock);
        shmem_uint64_wait_until(&flag, SHMEM_CMP_EQ, step + 1);
        shmem_barrier_all();
        digest = digest * 1000003 + tally + guarded + inbox[step % WORDS];
        shmem_uint64_sum_reduce(SHMEM_TEAM_WORLD, &total, &digest, 1);
    }
    if (me == 0)
        printf("digest %016llx\n", (unsigned long long)total);
    fflush(stdout);
    shmem_finalize();
    return pthread_mutex_unlock(&held);
}
