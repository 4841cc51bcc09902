/* Waits and tests, single and in their vector forms, for every type. */
#include "shmem_check.h"

enum { N = 4 };

static const int comparisons[] = {SHMEM_CMP_EQ, SHMEM_CMP_NE, SHMEM_CMP_GT,
                                  SHMEM_CMP_GE, SHMEM_CMP_LT, SHMEM_CMP_LE};
static enum form form;

/* Whether comparison number `c` holds. */
#define HOLDS(a, c, b) ((int[]){a == b, a != b, a > b, a >= b, a < b, a <= b}[c])

/* -1 is the least of these or the greatest, by the type's sign. One differs only in a high bit. */
#define SAMPLES(T) {(T)-1, 1, 2, (T)((T)1 << (8 * sizeof(T) - 2) | 1)}

#define SINGLE(T, name) \
    static void single_##name(T *word) \
    { \
        const T samples[N] = SAMPLES(T); \
        CONTEXT("%s, form %d", __func__, form); \
        for (int i = 0; i < N * N * LENGTH(comparisons); i++) { \
            int c = i / N / N; \
            T value = samples[i % N]; \
            *word = samples[i / N % N]; \
            CHECK_EQ(CALL(name, test, word, comparisons[c], value), HOLDS(*word, c, value)); \
            if (HOLDS(*word, c, value)) \
                CALL(name, wait_until, word, comparisons[c], value); \
        } \
        shmem_barrier_all(); \
        shmem_##name##_p(word, 7, next); \
        CALL(name, wait_until, word, SHMEM_CMP_EQ, 7); \
        CHECK(*word == 7); \
    }

static void check_any(size_t index, unsigned met)
{
    CHECK(met ? index < N && met >> index & 1 : index == SIZE_MAX);
}

/* Nothing changes meanwhile, so every element that meets the condition must be reported. */
static void check_some(size_t count, const size_t *indices, unsigned met)
{
    unsigned reported = 0;
    CHECK_EQ(count, __builtin_popcount(met));
    for (size_t i = 0; i < count; i++)
        reported |= 1u << indices[i];
    CHECK_EQ(reported, met);
}

/* `met` and `included` have a bit for each element. A wait is tried only if it must return. */
#define AGAINST_MODEL(name, vector, operand, element) \
    met = 0; \
    for (int i = 0; i < N; i++) \
        met |= (HOLDS(words[i], c, element) << i) & included; \
    CHECK_EQ(CALL(name, test_all##vector, words, N, status, cmp, operand), met == included); \
    check_any(CALL(name, test_any##vector, words, N, status, cmp, operand), met); \
    check_some(CALL(name, test_some##vector, words, N, at, status, cmp, operand), at, met); \
    if (met == included) \
        CALL(name, wait_until_all##vector, words, N, status, cmp, operand); \
    if (met || !included) { \
        check_any(CALL(name, wait_until_any##vector, words, N, status, cmp, operand), met); \
        check_some(CALL(name, wait_until_some##vector, words, N, at, status, cmp, operand), at, met); \
    }

#define VECTOR(T, name) \
    static void vector_##name(T *words) \
    { \
        T samples[N] = SAMPLES(T), values[N] = {1, 1, (T)-1, 2}; \
        size_t at[N]; \
        CONTEXT("%s, form %d", __func__, form); \
        memcpy(words, samples, sizeof samples); \
        for (int c = 0; c < LENGTH(comparisons); c++) \
            for (unsigned included = 0, met; included < 1 << N; included++) { \
                int excluded[N], cmp = comparisons[c], *status = included == (1 << N) - 1 ? NULL : excluded; \
                for (int i = 0; i < N; i++) \
                    excluded[i] = included >> i & 1 ? 0 : i + 1; \
                AGAINST_MODEL(name, , 1, 1) \
                AGAINST_MODEL(name, _vector, values, values[i]) \
            } \
        CHECK_EQ(CALL(name, test_all, words, 0, NULL, SHMEM_CMP_EQ, 9), 1); \
        CHECK(CALL(name, wait_until_any, words, 0, NULL, SHMEM_CMP_EQ, 9) == SIZE_MAX); \
        CHECK_EQ(CALL(name, wait_until_some, words, 0, at, NULL, SHMEM_CMP_EQ, 9), 0); \
    }

#define SHORTS(X) X(short, short) X(unsigned short, ushort)
AMO_TYPES(SINGLE) SHORTS(SINGLE) AMO_TYPES(VECTOR)

/* Each PE sets its flag on every PE, and PE 0 is late, so the others do have to wait. */
static void flags_from_all(long *flags, int way)
{
    int *status = test_alloc(size * sizeof *status);
    size_t *at = test_alloc(size * sizeof *at);
    long value = 100 + way;
    CONTEXT("flags, way %d", way);
    shmem_barrier_all();
    if (rank == 0)
        usleep(3000);
    for (int pe = 0; pe < size; pe++)
        shmem_long_atomic_set(&flags[rank], value, pe);
    if (way == 0)
        shmem_long_wait_until_all(flags, size, NULL, SHMEM_CMP_EQ, value);
    while (way == 1 && !shmem_long_test_all(flags, size, NULL, SHMEM_CMP_EQ, value))
        ;
    for (size_t left = size, count; way > 1 && left > 0; left -= count) {
        if (way == 2)
            count = 1, at[0] = shmem_long_wait_until_any(flags, size, status, SHMEM_CMP_EQ, value);
        else if (way == 3)
            count = shmem_long_wait_until_some(flags, size, at, status, SHMEM_CMP_EQ, value);
        else
            count = shmem_long_test_some(flags, size, at, status, SHMEM_CMP_EQ, value);
        CHECK(count <= left && (count > 0 || way == 4));
        for (size_t i = 0; i < count; i++)
            CHECK(at[i] < (size_t)size && flags[at[i]] == value && !status[at[i]]++);
    }
    for (int pe = 0; pe < size; pe++)
        CHECK_EQ(flags[pe], value);
    free(status);
    free(at);
}

/* The standard lets no element that meets the condition be passed over for ever. */
static void any_is_fair(void)
{
    static int words[N];
    unsigned tested = 0, awaited = 0;
    for (int i = 0; i < 1000; i++)
        tested |= 1u << shmem_int_test_any(words, N, NULL, SHMEM_CMP_EQ, 0);
    for (int i = 0; i < 1000; i++)
        awaited |= 1u << shmem_int_wait_until_any(words, N, NULL, SHMEM_CMP_EQ, 0);
    CHECK_EQ(tested, (1 << N) - 1);
    CHECK_EQ(awaited, (1 << N) - 1);
}

/* The deprecated waits are for any other value than the one given. */
#define OLD_WAIT(T, name, wait) \
    { \
        static T word = 3; \
        shmem_##name##_p(&word, 4, next); \
        wait(&word, 3); \
        CHECK_EQ(word, 4); \
    }
#define RUN_OLD(T, name) OLD_WAIT(T, name, shmem_##name##_wait)
#define RUN_SINGLE(T, name) single_##name(memory);
#define RUN_VECTOR(T, name) vector_##name(memory);

int main(void)
{
    static uint64_t global[N];
    pe_init();
    long *heap = symmetric((N + size) * sizeof *heap);
    for (form = TYPED; form <= GENERIC; form++) {
        void *memory = form == TYPED ? (void *)heap : global;
        AMO_TYPES(RUN_SINGLE) SHORTS(RUN_SINGLE) AMO_TYPES(RUN_VECTOR)
    }
    for (int way = 0; way < 5; way++)
        flags_from_all(heap, way);
    any_is_fair();
    SIGNED_WORDS(RUN_OLD) RUN_OLD(short, short) OLD_WAIT(long, long, shmem_wait)
    return pe_finish();
}
