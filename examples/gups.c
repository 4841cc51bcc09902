/* Random access: every PE XORs random numbers into random words of one table that is spread over
 * all of them. Each PE then works out by itself what its part must hold, and compares.
 *
 *   oshcc -O2 gups.c -o gups && oshrun -n 4 ./gups [LOG2_WORDS_PER_PE]
 */
#include <inttypes.h>
#include <shmem.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { UPDATES_PER_WORD = 4 };

/* Globals are symmetric, so they can take part in a reduction. */
static long wrong, all_wrong;

/* Returns the random number for update `i` of the whole job (SplitMix64). */
static uint64_t draw(uint64_t i)
{
    uint64_t z = (i + 1) * 0x9e3779b97f4a7c15u;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9u;
    z = (z ^ z >> 27) * 0x94d049bb133111ebu;
    return z ^ z >> 31;
}

/* The high half of a random number picks the PE, and its low bits pick the word. */
static int owner(uint64_t number, int pes)
{
    return (number >> 32) * pes >> 32;
}

static double now(void)
{
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec + t.tv_nsec * 1e-9;
}

int main(int argc, char **argv)
{
    char *rest = "";
    long bits = argc > 1 ? strtol(argv[1], &rest, 10) : 20;
    if (*rest || bits < 1 || bits > 32) {
        fprintf(stderr, "usage: gups [LOG2_WORDS_PER_PE], from 1 to 32\n");
        return 2;
    }
    shmem_init();
    int me = shmem_my_pe(), pes = shmem_n_pes();
    uint64_t words = (uint64_t)1 << bits, updates = UPDATES_PER_WORD * words;
    uint64_t *table = shmem_malloc(words * sizeof *table);
    if (!table) {
        fprintf(stderr, "gups: no room for the table; raise SHMEM_SYMMETRIC_SIZE\n");
        shmem_global_exit(1);
    }
    for (uint64_t i = 0; i < words; i++)
        table[i] = me * words + i;

    shmem_barrier_all();
    double start = now();
    for (uint64_t i = me * updates; i < (me + 1) * updates; i++) {
        uint64_t number = draw(i);
        shmem_uint64_atomic_xor(&table[number & (words - 1)], number, owner(number, pes));
    }
    shmem_barrier_all();
    double seconds = now() - start;

    /* XOR is its own inverse, so repeating every update locally must restore the initial values. */
    for (uint64_t i = 0; i < pes * updates; i++) {
        uint64_t number = draw(i);
        if (owner(number, pes) == me)
            table[number & (words - 1)] ^= number;
    }
    for (uint64_t i = 0; i < words; i++)
        wrong += table[i] != me * words + i;
    shmem_long_sum_reduce(SHMEM_TEAM_WORLD, &all_wrong, &wrong, 1);

    if (me == 0)
        printf("%" PRIu64 " updates on %d PEs, %.4f GUPS, %ld wrong words\n", pes * updates, pes,
               pes * updates / seconds / 1e9, all_wrong);
    shmem_free(table);
    shmem_finalize();
    return all_wrong != 0;
}
