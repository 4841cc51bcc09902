/* A C99 program in the oldest style, with a profiler in front of the library. It never finalizes. */
#include <mpp/shmem.h>
#include <pshmem.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(condition) ((condition) ? (void)0 : (fprintf(stderr, "%s is false\n", #condition), exit(1)))

static int puts_seen, barriers_seen;

void shmem_long_put(long *dest, const long *source, size_t count, int pe)
{
    puts_seen++;
    pshmem_long_put(dest, source, count, pe);
}

void shmem_barrier_all(void)
{
    barriers_seen++;
    pshmem_barrier_all();
}

int main(void)
{
    static long sync[_SHMEM_REDUCE_SYNC_SIZE], work[_SHMEM_REDUCE_MIN_WRKDATA_SIZE + 1], sum, late;
    char library[_SHMEM_MAX_NAME_LEN];
    for (int i = 0; i < _SHMEM_REDUCE_SYNC_SIZE; i++)
        sync[i] = _SHMEM_SYNC_VALUE;
    start_pes(0);
    start_pes(0);
    long me = _my_pe(), count = _num_pes(), value = me + 1;
    CHECK(me == pshmem_my_pe() && count == pshmem_n_pes());
    shmem_pcontrol(1);
    shmem_info_get_name(library);

    long *word = shmalloc(sizeof *word), *aligned = shmemalign(4096, sizeof *aligned);
    CHECK(word && aligned && (size_t)aligned % 4096 == 0);
    *word = 0;
    shmem_barrier_all();
    shmem_long_put(word, &value, 1, (me + 1) % count);
    shmem_wait_until(word, _SHMEM_CMP_NE, 0);
    word = shrealloc(word, 100000);
    shmem_long_sum_to_all(&sum, word, 1, 0, 0, count, work, sync);
    CHECK(sum == count * (count + 1) / 2);
    shfree(word);
    shfree(aligned);

    /* The library's own barriers and puts do not pass through the profiler. */
    CHECK(puts_seen == 1 && barriers_seen == 1);

    /* The others have left main by now, and are held at their exit. */
    for (int i = 0; me == 0 && i < 200; i++)
        CHECK(shmem_long_finc(&late, count - 1) == i);
    printf("rank %ld of %ld passed on %s\n", me, count, library);
    return 0;
}
