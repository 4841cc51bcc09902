/* Collectives on teams and on active sets, for every type. */
#include "shmem_check.h"
#include <complex.h>

enum { COUNT = 3, ROOM = 8192, LONG_COUNT = 20011 };

/* The team or active set at work: its members are the PEs start, start + stride... */
static shmem_team_t team;
static int start, log_stride, members, me;
static void *dest_memory, *source_memory;
static enum form form;

static int world_pe(int member) { return start + (member << log_stride); }

static long meet_sync[SHMEM_SYNC_SIZE], syncs[2][SHMEM_SYNC_SIZE];

/* Successive collectives on an active set may not share their work arrays. */
static long *fresh_sync(void)
{
    static int turn;
    return syncs[turn ^= 1];
}

#define SET start, log_stride, members

/* Waits until all members are ready for the next collective. */
static void meet(void)
{
    if (team == SHMEM_TEAM_INVALID)
        shmem_barrier(SET, meet_sync);
    else
        CHECK_EQ(form == TYPED ? shmem_team_sync(team) : shmem_sync(team), 0);
}

#define PREPARE(T) \
    T *dest = dest_memory, *source = source_memory; \
    CONTEXT("%s, form %d, %d members from %d", __func__, form, members, start)
#define STEP(call) memset(dest, 0, ROOM), meet(), call

/* `call(name, routine, ...)` picks the routines. On an active set the root gets no copy. */
#define MOVES(T, name, call) \
    static void moves_##name(void) \
    { \
        PREPARE(T); \
        int root = (sizeof(T) + form) % members, at = 0; \
        for (int i = 0; i < 3 * COUNT * members; i++) \
            source[i] = VALUE(T, rank, i); \
        STEP(call(name, broadcast, dest, source, COUNT, root)); \
        for (int i = 0, copied = team != SHMEM_TEAM_INVALID || me != root; i <= COUNT; i++) \
            CHECK(dest[i] == (i < COUNT && copied ? VALUE(T, world_pe(root), i) : 0)); \
        STEP(call(name, fcollect, dest, source, COUNT)); \
        for (int i = 0; i <= COUNT * members; i++) \
            CHECK(dest[i] == (i < COUNT * members ? VALUE(T, world_pe(i / COUNT), i % COUNT) : 0)); \
        STEP(call(name, collect, dest, source, (me + 2) % 3)); \
        for (int member = 0; member < members; member++) \
            for (int i = 0; i < (member + 2) % 3; i++) \
                CHECK(dest[at++] == VALUE(T, world_pe(member), i)); \
        CHECK(dest[at] == 0); \
        STEP(call(name, alltoall, dest, source, COUNT)); \
        for (int i = 0; i < COUNT * members; i++) \
            CHECK(dest[i] == VALUE(T, world_pe(i / COUNT), me * COUNT + i % COUNT)); \
        STEP(call(name, alltoalls, dest, source, 2, 3, COUNT)); \
        for (int i = 0; i < COUNT * members; i++) \
            CHECK(dest[2 * i] == VALUE(T, world_pe(i / COUNT), 3 * (me * COUNT + i % COUNT)) && !dest[2 * i + 1]); \
    }

#define ON_TEAM(name, routine, ...) CHECK_EQ(CALL(name, routine, team, __VA_ARGS__), 0)
#define IN_BYTES(name, routine, ...) CHECK_EQ(shmem_##routine##mem(team, __VA_ARGS__), 0)
#define ON_SET(bits, routine, ...) shmem_##routine##bits(__VA_ARGS__, SET, fresh_sync())
#define TYPED_MOVES(T, name) MOVES(T, name, ON_TEAM)
RMA_TYPES(TYPED_MOVES)
MOVES(char, mem, IN_BYTES)
MOVES(uint32_t, 32, ON_SET)
MOVES(uint64_t, 64, ON_SET)

/* The operands keep sums and products exact, and show a comparison with the wrong sign. */
#define ANY_BITS(T, pe, i) VALUE(T, pe, i)
#define SMALL(T, pe, i) ((T)((pe + i) % 3 ? (pe + i) % 3 : -1))
#define GAUSSIAN(T, pe, i) ((T)((pe + i) % 3 + (pe % 2 + 1) * I))

#define REDUCE(T, name, call, routine, operand, combined) \
    for (int i = 0; i < COUNT; i++) \
        source[i] = operand(T, rank, i); \
    STEP(call(name, routine)); \
    for (int i = 0; i < COUNT; i++) { \
        T a = operand(T, start, i); \
        for (int member = 1; member < members; member++) { \
            T b = operand(T, world_pe(member), i); \
            a = combined; \
        } \
        CHECK(dest[i] == a && !dest[COUNT]); \
    }

#define BITWISE(T, name, call) \
    REDUCE(T, name, call, and, ANY_BITS, a & b) \
    REDUCE(T, name, call, or, ANY_BITS, a | b) \
    REDUCE(T, name, call, xor, ANY_BITS, a ^ b)
#define ORDERED(T, name, call) \
    REDUCE(T, name, call, max, SMALL, a > b ? a : b) \
    REDUCE(T, name, call, min, SMALL, a < b ? a : b) \
    REDUCE(T, name, call, sum, SMALL, a + b) \
    REDUCE(T, name, call, prod, SMALL, (T)(1ll * (int8_t)a * (int8_t)b))
#define COMPLEX(T, name, call) \
    REDUCE(T, name, call, sum, GAUSSIAN, a + b) \
    REDUCE(T, name, call, prod, GAUSSIAN, a * b)

static long double _Complex work[SHMEM_REDUCE_MIN_WRKDATA_SIZE + COUNT];

#define OVER_TEAM(name, routine) ON_TEAM(name, routine##_reduce, dest, source, COUNT)
#define OVER_SET(name, routine) shmem_##name##_##routine##_to_all(dest, source, COUNT, SET, (void *)work, fresh_sync())
#define FUNCTION(T, name, family, call) \
    static void family##_##call##_##name(void) \
    { \
        PREPARE(T); \
        family(T, name, call) \
    }

#define COMPLEX_TYPES(X) X(float _Complex, complexf) X(double _Complex, complexd)
#define TEAM_BITWISE_TYPES(X) BITWISE_AMO_TYPES(X) NARROW_BITWISE_TYPES(X) X(size_t, size)
#define SET_BITWISE_TYPES(X) SIGNED_WORDS(X) X(short, short)
#define SET_ORDERED_TYPES(X) SET_BITWISE_TYPES(X) REALS(X) X(long double, longdouble)

/* EACH is defined twice: to write these functions, and to call them. */
#define TEAM_BITWISE(T, name) EACH(T, name, BITWISE, OVER_TEAM)
#define TEAM_ORDERED(T, name) EACH(T, name, ORDERED, OVER_TEAM)
#define TEAM_COMPLEX(T, name) EACH(T, name, COMPLEX, OVER_TEAM)
#define SET_BITWISE(T, name) EACH(T, name, BITWISE, OVER_SET)
#define SET_ORDERED(T, name) EACH(T, name, ORDERED, OVER_SET)
#define SET_COMPLEX(T, name) EACH(T, name, COMPLEX, OVER_SET)
#define TEAM_REDUCTIONS TEAM_BITWISE_TYPES(TEAM_BITWISE) RMA_TYPES(TEAM_ORDERED) COMPLEX_TYPES(TEAM_COMPLEX)
#define SET_REDUCTIONS SET_BITWISE_TYPES(SET_BITWISE) SET_ORDERED_TYPES(SET_ORDERED) COMPLEX_TYPES(SET_COMPLEX)

#define EACH FUNCTION
TEAM_REDUCTIONS SET_REDUCTIONS
#undef EACH
#define EACH(T, name, family, call) family##_##call##_##name();
#define RUN_MOVES(T, name) moves_##name();

/* Long operands, a reduction in place, and no elements at all. */
static void lengths(void)
{
    long *words = symmetric(LONG_COUNT * sizeof *words), *all = symmetric(size * LONG_COUNT * sizeof *all);
    CONTEXT("lengths");
    for (int i = 0; i < LONG_COUNT; i++)
        words[i] = i + rank;
    CHECK_EQ(shmem_long_fcollect(SHMEM_TEAM_WORLD, all, words, LONG_COUNT), 0);
    for (int i = 0; i < size * LONG_COUNT; i++)
        CHECK_EQ(all[i], i % LONG_COUNT + i / LONG_COUNT);
    shmem_sync_all();
    CHECK_EQ(shmem_long_broadcast(SHMEM_TEAM_WORLD, all, words, LONG_COUNT, size - 1), 0);
    CHECK_EQ(shmem_long_sum_reduce(SHMEM_TEAM_WORLD, words, words, LONG_COUNT), 0);
    CHECK_EQ(shmem_long_sum_reduce(SHMEM_TEAM_WORLD, all, words, 0), 0);
    CHECK_EQ(shmem_long_broadcast(SHMEM_TEAM_WORLD, all, words, 0, 0), 0);
    CHECK_EQ(shmem_long_collect(SHMEM_TEAM_WORLD, all, words, 0), 0);
    CHECK_EQ(shmem_long_alltoall(SHMEM_TEAM_WORLD, all, words, 0), 0);
    for (int i = 0; i < LONG_COUNT; i++)
        CHECK(all[i] == i + size - 1 && words[i] == i * size + size * (size - 1) / 2);
    shmem_free(all);
    shmem_free(words);
}

/* A barrier completes the puts before it, and a sync waits for the last member. */
static void barriers(void)
{
    static long word;
    long value = 10 * start + log_stride + 1;
    shmem_long_p(&word, value, world_pe((me + 1) % members));
    meet();
    CHECK_EQ(word, value);
    if (me == 0)
        usleep(2000);
    word = -value;
    shmem_sync(SET, fresh_sync());
    CHECK_EQ(shmem_long_g(&word, start), -value);
    meet();
    for (int i = 0; i < SHMEM_SYNC_SIZE; i++)
        CHECK(syncs[0][i] == SHMEM_SYNC_VALUE && syncs[1][i] == SHMEM_SYNC_VALUE);
    meet();
}

/* Makes the PEs first, first + 2^log... the ones at work, and says whether this is one of them. */
static int choose(int first, int log)
{
    start = first, log_stride = log;
    members = ((size - 1 - first) >> log) + 1;
    me = (rank - first) >> log;
    return rank >= first && world_pe(me) == rank;
}

int main(void)
{
    static _Alignas(16) char global[2][ROOM];
    for (int i = 0; i < SHMEM_SYNC_SIZE; i++)
        meet_sync[i] = syncs[0][i] = syncs[1][i] = SHMEM_SYNC_VALUE;
    pe_init();
    char *heap = symmetric(sizeof global);

    /* Every type: by name among all PEs, and generically among all but PE 0, or alone. */
    for (form = TYPED; form <= GENERIC; form++) {
        dest_memory = form == TYPED ? heap : global[0];
        source_memory = form == TYPED ? global[1] : heap + ROOM;
        int member = choose(form == GENERIC && size > 1, 0);
        team = SHMEM_TEAM_WORLD;
        if (form == GENERIC)
            CHECK_EQ(shmem_team_split_strided(SHMEM_TEAM_WORLD, start, 1, members, NULL, 0, &team), 0);
        if (member) {
            RMA_TYPES(RUN_MOVES) moves_mem();
            TEAM_REDUCTIONS
        }
    }
    shmem_team_destroy(team);

    /* Active sets: all PEs, and then the even and the odd ones side by side. */
    team = SHMEM_TEAM_INVALID;
    for (int log = 0; log < 2; log++) {
        shmem_barrier_all();
        CHECK(choose(log ? rank % 2 : 0, log));
        barriers();
        moves_32();
        moves_64();
        SET_REDUCTIONS
    }
    lengths();
    return pe_finish();
}
