/* Puts, gets and signals: every type and form, every size of transfer, and their order. */
#include "shmem_check.h"

enum { COUNT = 5, ROW = 3 * COUNT + 1, LONGEST = (1 << 20) + 13, MARGIN = 16 };
enum { PUT, PUT_NBI, SIGNAL, SIGNAL_NBI, STRIDED, SINGLE, SOURCE, ROWS };

static _Alignas(16) char global[LONGEST + 2 * MARGIN];
static uint64_t signal_word;
static shmem_ctx_t ctx;
static enum form form;

/* `row` must hold elements 0, from, 2 * from... of PE `pe` at 0, to, 2 * to..., and zeros elsewhere. */
#define CHECK_ROW(T, row, pe, count, to, from) \
    for (int i = 0; i < ROW; i++) \
        CHECK((row)[i] == (i % to == 0 && i / to < count ? VALUE(T, pe, i / to * from) : 0))

/* `call(name, routine, ...)` picks the routines, so that the sized ones can share this. */
#define EXCHANGE(T, name, call, strided_and_single) \
    static void exchange_##name(void *memory) \
    { \
        T(*rows)[ROW] = memory, got[ROWS][ROW] = {0}, mine[ROW]; \
        CONTEXT(#name ", form %d", form); \
        memset(memory, 0, sizeof got); \
        for (int i = 0; i < ROW; i++) \
            mine[i] = rows[SOURCE][i] = VALUE(T, rank, i); \
        signal_word = 100; \
        shmem_barrier_all(); \
        call(name, put, rows[PUT], mine, COUNT, next); \
        call(name, put_nbi, rows[PUT_NBI], mine, COUNT, next); \
        call(name, get, got[PUT], rows[SOURCE], COUNT, next); \
        CHECK_ROW(T, got[PUT], next, COUNT, 1, 1); \
        call(name, get_nbi, got[PUT_NBI], rows[SOURCE], COUNT, next); \
        call(name, put_signal, rows[SIGNAL], mine, COUNT, &signal_word, 7, SHMEM_SIGNAL_SET, next); \
        FENCE(); \
        call(name, put_signal_nbi, rows[SIGNAL_NBI], mine, COUNT, &signal_word, 2, SHMEM_SIGNAL_ADD, next); \
        CHECK_EQ(shmem_signal_wait_until(&signal_word, SHMEM_CMP_EQ, 9), 9); \
        CHECK_ROW(T, rows[SIGNAL], previous, COUNT, 1, 1); \
        CHECK_ROW(T, rows[SIGNAL_NBI], previous, COUNT, 1, 1); \
        QUIET(); \
        CHECK_ROW(T, got[PUT_NBI], next, COUNT, 1, 1); \
        strided_and_single(T, name, call); \
        CHECK_ROW(T, rows[PUT], previous, COUNT, 1, 1); \
        CHECK_ROW(T, rows[PUT_NBI], previous, COUNT, 1, 1); \
        CHECK_EQ(shmem_signal_fetch(&signal_word), 9); \
    }

/* Each of these ends with every PE's operations complete. */
#define NEITHER(T, name, call) QUIET(), shmem_barrier_all()
#define ONLY_STRIDED(T, name, call) \
    call(name, iput, rows[STRIDED], mine, 3, 2, COUNT, next); \
    call(name, iget, got[STRIDED], rows[SOURCE], 2, 3, COUNT, next); \
    CHECK_ROW(T, got[STRIDED], next, COUNT, 2, 3); \
    NEITHER(T, name, call); \
    CHECK_ROW(T, rows[STRIDED], previous, COUNT, 3, 2)
#define BOTH(T, name, call) \
    call(name, p, rows[SINGLE], mine[0], next); \
    CHECK(call(name, g, &rows[SOURCE][3], next) == VALUE(T, next, 3)); \
    CHECK(call(name, g, (const T *)&rows[SOURCE][4], next) == VALUE(T, next, 4)); \
    ONLY_STRIDED(T, name, call); \
    CHECK_ROW(T, rows[SINGLE], previous, 1, 1, 1)

#define TYPED_EXCHANGE(T, name) EXCHANGE(T, name, CTX_CALL, BOTH)
RMA_TYPES(TYPED_EXCHANGE)

/* The size goes in the middle of these names. */
#define SIZED(bits, routine, ...) SIZED_##routine(bits, __VA_ARGS__)
#define SIZED_AS(routine, ...) \
    (form < TYPED_IN_CONTEXT ? shmem_##routine(__VA_ARGS__) : shmem_ctx_##routine(ctx, __VA_ARGS__))
#define SIZED_put(bits, ...) SIZED_AS(put##bits, __VA_ARGS__)
#define SIZED_get(bits, ...) SIZED_AS(get##bits, __VA_ARGS__)
#define SIZED_iput(bits, ...) SIZED_AS(iput##bits, __VA_ARGS__)
#define SIZED_iget(bits, ...) SIZED_AS(iget##bits, __VA_ARGS__)
#define SIZED_put_nbi(bits, ...) SIZED_AS(put##bits##_nbi, __VA_ARGS__)
#define SIZED_get_nbi(bits, ...) SIZED_AS(get##bits##_nbi, __VA_ARGS__)
#define SIZED_put_signal(bits, ...) SIZED_AS(put##bits##_signal, __VA_ARGS__)
#define SIZED_put_signal_nbi(bits, ...) SIZED_AS(put##bits##_signal_nbi, __VA_ARGS__)

#define SIZES(X) X(uint8_t, 8) X(uint16_t, 16) X(uint32_t, 32) X(uint64_t, 64) X(__uint128_t, 128)
#define SIZED_EXCHANGE(T, bits) EXCHANGE(T, bits, SIZED, ONLY_STRIDED)
SIZES(SIZED_EXCHANGE)
EXCHANGE(char, mem, SIZED, NEITHER)

/* Odd lengths at odd offsets leave their surroundings alone, and a blocking put frees its source. */
static void lengths(char *memory)
{
    static const size_t lengths[] = {0, 1, 3, 8, 15, 33, 129, 1000, 4097, 12289, 65537, LONGEST};
    char *local = test_alloc(LONGEST + 1);
    for (int i = 0; i < LENGTH(lengths); i++) {
        size_t bytes = lengths[i];
        char *at = memory + 1 + i;
        CONTEXT("%zu bytes", bytes);
        memset(memory, 0, bytes + 2 * MARGIN);
        fill_pattern(local, bytes, rank + i);
        shmem_barrier_all();
        shmem_putmem(at, local, bytes, next);
        memset(local, 0, bytes + 1);
        shmem_barrier_all();
        CHECK_PATTERN(at, bytes, previous + i);
        CHECK(at[-1] == 0 && at[bytes] == 0);
        shmem_getmem(local, at, bytes, next);
        CHECK_PATTERN(local, bytes, rank + i);
        CHECK_EQ(local[bytes], 0);
        shmem_barrier_all();
    }
    free(local);
}

/* A short put or an atomic behind a fence, or a signal, never overtakes a long put. */
static void order(char *data, long *flag)
{
    static long seen;
    enum { BYTES = 70000, ROUNDS = 12 };
    char *local = test_alloc(BYTES);
    seen = *flag = signal_word = 0;
    shmem_barrier_all();
    for (long round = 1; round <= ROUNDS; round++) {
        CONTEXT("order, round %ld", round);
        fill_pattern(local, BYTES, round);
        if (round % 3 == 2) {
            shmem_putmem_signal_nbi(data, local, BYTES, &signal_word, round, SHMEM_SIGNAL_SET, next);
            shmem_signal_wait_until(&signal_word, SHMEM_CMP_EQ, round);
        } else {
            shmem_putmem_nbi(data, local, BYTES, next);
            shmem_fence();
            round % 3 ? shmem_long_p(flag, round, next) : shmem_long_atomic_set(flag, round, next);
            shmem_long_wait_until(flag, SHMEM_CMP_EQ, round);
        }
        CHECK_PATTERN(data, BYTES, round);
        shmem_quiet();
        shmem_long_atomic_set(&seen, round, previous);
        shmem_long_wait_until(&seen, SHMEM_CMP_GE, round);
    }
    /* Of many writes to one place, the last stays. */
    for (long i = 0; i < 100; i++) {
        i % 2 ? shmem_long_p(flag, i, next) : shmem_long_atomic_set(flag, -i, next);
        shmem_fence();
    }
    shmem_barrier_all();
    CHECK_EQ(*flag, 99);
    free(local);
}

/* After a quiet, a third PE that is told of a put finds it there. */
static void quiet_completes_at_the_target(long *word)
{
    static long told;
    for (long round = 1000; round < 1010; round++) {
        shmem_long_put_nbi(word, &round, 1, next);
        shmem_quiet();
        shmem_long_atomic_set(&told, round, previous);
        shmem_long_wait_until(&told, SHMEM_CMP_EQ, round);
        CHECK_EQ(shmem_long_g(word, (next + 1) % size), round);
        shmem_sync_all();
    }
}

/* More operations than any queue holds, to every PE at once. */
static void many_outstanding(long *words)
{
    enum { EACH = 600 };
    long *local = test_alloc(size * EACH * sizeof *local);
    for (int i = 0; i < EACH * size; i++) {
        local[i] = VALUE(long, rank, i);
        shmem_long_put_nbi(&words[rank * EACH + i / size], &local[i], 1, i % size);
    }
    shmem_barrier_all();
    memset(local, 0, size * EACH * sizeof *local);
    for (int i = 0; i < EACH * size; i++)
        shmem_long_get_nbi(&local[i], &words[rank * EACH + i / size], 1, i % size);
    shmem_quiet();
    for (int i = 0; i < EACH * size; i++)
        CHECK_EQ(local[i], VALUE(long, rank, i));
}

int main(void)
{
    static long global_flag;
    pe_init();
    char *heap = symmetric(sizeof global);
    long *heap_flag = symmetric(sizeof *heap_flag);
    CHECK_EQ(shmem_ctx_create(0, &ctx), 0);
    for (form = TYPED; form < FORMS; form++) {
        void *memory = form == TYPED || form == GENERIC_IN_CONTEXT ? heap : global;
#define RUN(T, name) exchange_##name(memory);
        RMA_TYPES(RUN) SIZES(RUN) RUN(char, mem)
    }
    shmem_ctx_destroy(ctx);
    lengths(heap);
    lengths(global);
    order(heap, &global_flag);
    order(global, heap_flag);
    shmem_barrier_all();
    quiet_completes_at_the_target(heap_flag);
    many_outstanding((long *)heap);
    return pe_finish();
}
