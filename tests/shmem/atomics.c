/* What each atomic does, for every type and form and under its deprecated name. Each PE has the
 * next one's word to itself; contention.c has them compete. */
#include "shmem_check.h"

static shmem_ctx_t ctx;
static enum form form;

/* The word lies between two others, which no operation may touch. */
#define BEGIN(T, name) \
    CONTEXT("%s, form %d", __func__, form); \
    const T a = VALUE(T, rank, 1) / 4, b = VALUE(T, rank, 2) / 4, guard = VALUE(T, 0, 0); \
    T *word = (T *)memory + 1; \
    shmem_##name##_put(word - 1, (T[]){guard, a, guard}, 3, next); \
    shmem_quiet()
#define END(T, name, expected) \
    T found[3]; \
    shmem_##name##_get(found, word - 1, 3, next); \
    CHECK(found[0] == guard && found[1] == (T)(expected) && found[2] == guard)

#define AMO(name, routine, ...) CTX_CALL(name, atomic_##routine, __VA_ARGS__, next)
/* The value that a non-blocking form fetches. */
#define NBI(name, routine, ...) (AMO(name, routine##_nbi, &old, __VA_ARGS__), QUIET(), old)

#define EXTENDED(T, name) \
    static void extended_##name(void *memory) \
    { \
        BEGIN(T, name); \
        T old; \
        CHECK(AMO(name, fetch, (const T *)word) == a); \
        CHECK(AMO(name, swap, word, b) == a); \
        CHECK(NBI(name, fetch, word) == b); \
        CHECK(NBI(name, swap, word, a) == b); \
        AMO(name, set, word, b); \
        QUIET(); \
        END(T, name, b); \
    }

#define STANDARD(T, name) \
    static void standard_##name(void *memory) \
    { \
        BEGIN(T, name); \
        T old; \
        CHECK(AMO(name, compare_swap, word, a ^ (T)1 << (8 * sizeof a - 2), b) == a); \
        CHECK(AMO(name, compare_swap, word, a, (T)-1) == a); \
        CHECK(AMO(name, fetch_inc, word) == (T)-1); \
        CHECK(NBI(name, compare_swap, word, 1, b) == 0); \
        CHECK(NBI(name, compare_swap, word, 0, a) == 0); \
        CHECK(AMO(name, fetch_add, word, b) == a); \
        CHECK(NBI(name, fetch_add, word, -a) == a + b); \
        CHECK(NBI(name, fetch_inc, word) == b); \
        AMO(name, inc, word); \
        AMO(name, add, word, a); \
        QUIET(); \
        END(T, name, a + b + 2); \
    }

#define BITWISE_STEP(T, name, routine, operator) \
    mask = (T)random_next(&seed); \
    CHECK(AMO(name, fetch_##routine, word, mask) == model); \
    model operator mask, mask = (T)random_next(&seed); \
    CHECK(NBI(name, fetch_##routine, word, mask) == model); \
    model operator mask, mask = (T)random_next(&seed); \
    AMO(name, routine, word, mask); \
    model operator mask; \
    QUIET()
#define BITWISE(T, name) \
    static void bitwise_##name(void *memory) \
    { \
        BEGIN(T, name); \
        T old, mask, model = a; \
        uint64_t seed = b; \
        BITWISE_STEP(T, name, and, &=); \
        BITWISE_STEP(T, name, xor, ^=); \
        BITWISE_STEP(T, name, or, |=); \
        END(T, name, model); \
    }

#define OLD_EXTENDED(T, name) \
    static void old_extended_##name(void *memory) \
    { \
        BEGIN(T, name); \
        CHECK(CALL(name, swap, word, b, next) == a); \
        CHECK(CALL(name, fetch, word, next) == b); \
        CALL(name, set, word, a, next); \
        shmem_quiet(); \
        END(T, name, a); \
    }

#define OLD_STANDARD(T, name) \
    static void old_standard_##name(void *memory) \
    { \
        BEGIN(T, name); \
        CHECK(CALL(name, cswap, word, b, 0, next) == a); \
        CHECK(CALL(name, cswap, word, a, b, next) == a); \
        CHECK(CALL(name, finc, word, next) == b); \
        CHECK(CALL(name, fadd, word, a, next) == b + 1); \
        CALL(name, inc, word, next); \
        CALL(name, add, word, 5, next); \
        shmem_quiet(); \
        END(T, name, a + b + 7); \
    }

AMO_TYPES(EXTENDED) REALS(EXTENDED) AMO_TYPES(STANDARD) BITWISE_AMO_TYPES(BITWISE)
SIGNED_WORDS(OLD_EXTENDED) REALS(OLD_EXTENDED) SIGNED_WORDS(OLD_STANDARD)

#define RUN_EXTENDED(T, name) extended_##name(memory);
#define RUN_STANDARD(T, name) standard_##name(memory);
#define RUN_BITWISE(T, name) bitwise_##name(memory);
#define RUN_OLD_EXTENDED(T, name) old_extended_##name(memory);
#define RUN_OLD_STANDARD(T, name) old_standard_##name(memory);

int main(void)
{
    static uint64_t global[3];
    pe_init();
    void *heap = symmetric(sizeof global);
    CHECK_EQ(shmem_ctx_create(SHMEM_CTX_PRIVATE, &ctx), 0);
    for (form = TYPED; form < FORMS; form++) {
        void *memory = form == TYPED || form == GENERIC_IN_CONTEXT ? heap : global;
        AMO_TYPES(RUN_EXTENDED) REALS(RUN_EXTENDED) AMO_TYPES(RUN_STANDARD) BITWISE_AMO_TYPES(RUN_BITWISE)
        if (form < TYPED_IN_CONTEXT) {
            SIGNED_WORDS(RUN_OLD_EXTENDED) REALS(RUN_OLD_EXTENDED) SIGNED_WORDS(RUN_OLD_STANDARD)
        }
    }
    shmem_ctx_destroy(ctx);
    return pe_finish();
}
