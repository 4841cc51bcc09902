/* Each shape of generic form, in source that is C99, C17 and C++ alike. It runs as one PE. */
#include <mpp/shmem.h>
#include <pshmem.h>
#include <shmemx.h>

#include <assert.h>
#include <string.h>

static shmem_ctx_t ctx = SHMEM_CTX_DEFAULT;
static long words[2], sync_words[SHMEM_BARRIER_SYNC_SIZE];
static double real, total;
static long double wide;
static signed char small;
static short shorts[3] = {1, -1, 1};
static unsigned natural = 4000000000u;

int main(void)
{
    const long pair[2] = {3, 4};
    const double *constant = &real;
    char name[SHMEM_MAX_NAME_LEN];

    shmem_info_get_name(name);
    assert(strcmp(name, SHMEM_VENDOR_STRING) == 0);
    shmem_init();

    shmem_put(words, pair, 2, 0);
    shmem_put(ctx, words + 1, pair, 1, 0);
    shmem_p(ctx, &real, 1.5, 0);
    shmem_p(&wide, 1.0L / 3, 0);
    shmem_p(&small, -2, 0);
    shmem_quiet();
    assert(words[0] == 3 && words[1] == 3);
    assert(shmem_g(constant, 0) == 1.5 && shmem_g(ctx, &real, 0) == 1.5);
    assert(shmem_g(ctx, &wide, 0) == 1.0L / 3 && shmem_g(&small, 0) == -2);

    assert(shmem_atomic_swap(ctx, &real, 2.5, 0) == 1.5);
    assert(shmem_swap(words, -5, 0) == 3 && shmem_atomic_fetch_inc(words, 0) == -5);
    shmem_wait_until(words, SHMEM_CMP_LT, 0);

    /* Types that Sandia OpenSHMEM adds to the standard's tables. */
    assert(shmem_fadd(&natural, 2, 0) == 4000000000u && shmem_uint_fetch(&natural, 0) == 4000000002u);
    assert(shmem_test_any(shorts, 3, NULL, SHMEM_CMP_LT, 0) == 1);
    assert(!shmem_test_all(shorts, 3, NULL, SHMEM_CMP_GT, 0));
    shmem_wait_until_all(shorts, 3, NULL, SHMEM_CMP_NE, 0);

    assert(shmem_sync(SHMEM_TEAM_WORLD) == 0);
    shmem_sync(0, 0, 1, sync_words);
    assert(shmem_sum_reduce(SHMEM_TEAM_WORLD, &total, constant, 1) == 0 && total == 2.5);
    shmem_finalize();
    assert(shmem_my_pe() == 0 && shmem_n_pes() == 1);
    return 0;
}
