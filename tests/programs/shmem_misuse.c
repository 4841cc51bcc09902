/* shmem_misuse CASE: the last PE makes one bad call, or leaves, while the others wait or compute.
 * The bad calls aim at the file "canary", which is mapped here and must stay all zeros. */
#include "shmem_check.h"
#include <fcntl.h>
#include <sys/mman.h>

#define CASE(name) if (strcmp(argv[1], name) == 0)

int main(int argc, char **argv)
{
    static long global[4];
    long ones[4] = {1, 1, 1, 1};
    CHECK_EQ(argc, 2);
    int fd = open("canary", O_RDWR | O_CREAT, 0600);
    CHECK(fd >= 0 && ftruncate(fd, 4096) == 0);
    long *canary = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    CHECK(canary != MAP_FAILED);

    CASE("early_put") shmem_long_put(canary, ones, 4, 0);
    CASE("early_malloc") shmem_malloc(8);
    CASE("early_barrier") shmem_barrier_all();
    CASE("early_atomic") shmem_long_atomic_inc(canary, 0);
    pe_init();
    long *heap = symmetric(sizeof global), *freed = symmetric(8);
    shmem_free(freed);
    CASE("free_twice") shmem_free(freed);
    CASE("free_global") shmem_free(global);
    CASE("realloc_inside") shmem_realloc(heap + 1, 64);
    CASE("alignment") shmem_align(24, 8);
    CASE("root") shmem_long_broadcast(SHMEM_TEAM_WORLD, heap, global, 1, size);
    CASE("collective_dest") shmem_long_sum_reduce(SHMEM_TEAM_WORLD, canary, global, 1);
    CASE("active_set") shmem_barrier(0, 0, size + 1, global);
    CASE("late_put") shmem_finalize(), shmem_long_put(global, ones, 4, 0);

    if (rank == size - 1) {
        CASE("put_dest") shmem_long_put(canary, ones, 4, 0);
        CASE("put_self") shmem_putmem(canary, ones, 32, rank);
        CASE("put_null") shmem_long_p(NULL, 1, 0);
        CASE("put_global") shmem_long_put(global, ones, 4, 0); /* bad if PE 0 runs another program */
        CASE("null_source") shmem_long_put(heap, NULL, 4, 0);
        CASE("put_past_end") shmem_putmem(heap, ones, (size_t)1 << 40, 0);
        CASE("put_overflow") shmem_long_put(heap, ones, SIZE_MAX / 8 + 2, 0);
        CASE("iput_past_end") shmem_long_iput(global, ones, (ptrdiff_t)1 << 36, 1, 2, 0);
        CASE("get_source") shmem_long_get(canary, ones, 4, rank);
        CASE("atomic_dest") shmem_long_atomic_fetch_add(canary, 1, rank);
        CASE("atomic_unaligned") shmem_long_atomic_inc((long *)((char *)heap + 1), 0);
        CASE("signal_address") shmem_putmem_signal(heap, ones, 8, (uint64_t *)canary, 1, SHMEM_SIGNAL_SET, rank);
        CASE("signal_operator") shmem_putmem_signal(heap, ones, 8, (uint64_t *)global, 1, 99, 0);
        CASE("lock") shmem_set_lock(canary);
        CASE("lock_not_held") shmem_clear_lock(heap);
        CASE("comparison") shmem_long_wait_until(heap, 99, 1);
        CASE("pe_high") shmem_long_put(heap, ones, 4, size);
        CASE("pe_negative") shmem_long_g(global, -1);
        CASE("pe_of_atomic") shmem_long_atomic_inc(heap, 1 << 30);
        CASE("pe_of_context") {
            shmem_ctx_t ctx;
            CHECK_EQ(shmem_team_create_ctx(SHMEM_TEAM_SHARED, 0, &ctx), 0);
            shmem_ctx_long_p(ctx, heap, 1, shmem_team_n_pes(SHMEM_TEAM_SHARED));
        }
        CASE("context") shmem_ctx_long_p(SHMEM_CTX_INVALID, heap, 1, 0);
        CASE("exit_7") printf("last words\n"), shmem_global_exit(7);
        CASE("exit_0") printf("last words\n"), shmem_global_exit(0);
        FAIL("%s came back", argv[1]);
    }
    while (rank == 1)
        pause();
    shmem_long_wait_until(heap, SHMEM_CMP_EQ, 99);
    FAIL("the wait came back");
}
