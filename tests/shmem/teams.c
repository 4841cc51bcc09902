/* Making, querying and destroying teams, and the contexts that belong to them. */
#include "shmem_check.h"

#define WORLD SHMEM_TEAM_WORLD

/* The team must be the world's PEs start, start + stride..., and must work as such. */
static void check_team(shmem_team_t team, int start, int stride, int count)
{
    static int mine, all[64], word, added;
    int me = (rank - start) / stride;
    if (rank < start || (rank - start) % stride || me >= count) {
        CHECK(team == SHMEM_TEAM_INVALID);
        return;
    }
    CHECK_EQ(shmem_team_my_pe(team), me);
    CHECK_EQ(shmem_team_n_pes(team), count);
    for (int pe = 0; pe < size; pe++) {
        int index = (pe - start) / stride, member = pe >= start && (pe - start) % stride == 0 && index < count;
        CHECK_EQ(shmem_team_translate_pe(WORLD, pe, team), member ? index : -1);
    }
    mine = rank, word = -1, added = 0;
    CHECK_EQ(shmem_team_sync(team), 0);
    CHECK_EQ(shmem_int_fcollect(team, all, &mine, 1), 0);
    for (int i = 0; i < count; i++) {
        CHECK_EQ(all[i], start + i * stride);
        CHECK_EQ(shmem_team_translate_pe(team, i, WORLD), all[i]);
    }

    /* A context numbers PEs as its team does. */
    shmem_ctx_t ctx;
    shmem_team_t owner;
    CHECK_EQ(shmem_team_create_ctx(team, 0, &ctx), 0);
    CHECK(shmem_ctx_get_team(ctx, &owner) == 0 && owner == team);
    shmem_ctx_int_p(ctx, &word, rank, (me + 1) % count);
    shmem_ctx_int_atomic_add(ctx, &added, 1, count - 1);
    CHECK_EQ(shmem_ctx_int_g(ctx, &mine, 0), start);
    shmem_ctx_destroy(ctx); /* which completes them */
    CHECK_EQ(shmem_team_sync(team), 0);
    CHECK_EQ(word, start + (me + count - 1) % count * stride);
    CHECK_EQ(added, me == count - 1 ? count : 0);
}

static const shmem_team_config_t one_context = {.num_contexts = 1};
#define CONFIG &one_context, SHMEM_TEAM_NUM_CONTEXTS

static void strided(void)
{
    for (int start = 0; start < size && start < 2; start++)
        for (int stride = 1; stride <= 3; stride++) {
            shmem_team_t team, inner = SHMEM_TEAM_INVALID;
            shmem_team_config_t config = {0};
            int count = (size - 1 - start) / stride + 1;
            CONTEXT("from %d by %d", start, stride);
            CHECK_EQ(shmem_team_split_strided(WORLD, start, stride, count, CONFIG, &team), 0);
            check_team(team, start, stride, count);
            if (team != SHMEM_TEAM_INVALID) {
                CHECK_EQ(shmem_team_get_config(team, SHMEM_TEAM_NUM_CONTEXTS, &config), 0);
                CHECK_EQ(config.num_contexts, 1);
                CHECK_EQ(shmem_team_split_strided(team, 0, 2, (count + 1) / 2, CONFIG, &inner), 0);
            }
            /* A team outlives its parent. */
            shmem_team_destroy(team);
            check_team(inner, start, 2 * stride, (count + 1) / 2);
            shmem_team_destroy(inner);
        }
}

/* The last row may be short, and a range beyond the team's size counts as that size. */
static void grids(void)
{
    const int ranges[] = {1, 2, 3, size + 1};
    for (int i = 0; i < LENGTH(ranges); i++) {
        shmem_team_t row, column;
        int width = ranges[i] < size ? ranges[i] : size, x = rank % width, first = rank - x;
        CONTEXT("rows of %d", ranges[i]);
        CHECK_EQ(shmem_team_split_2d(WORLD, ranges[i], CONFIG, &row, CONFIG, &column), 0);
        check_team(row, first, 1, size - first < width ? size - first : width);
        check_team(column, x, width, (size - 1 - x) / width + 1);
        CHECK_EQ(shmem_team_translate_pe(row, x, column), rank / width);
        shmem_team_destroy(row);
        shmem_team_destroy(column);
    }
}

static void the_shared_team_is_those_that_map_each_other(void)
{
    static int word;
    int *heap = symmetric(sizeof *heap), count = shmem_team_n_pes(SHMEM_TEAM_SHARED);
    CHECK_EQ(shmem_team_translate_pe(SHMEM_TEAM_SHARED, shmem_team_my_pe(SHMEM_TEAM_SHARED), WORLD), rank);
    for (int pe = 0; pe < size; pe++)
        CHECK_EQ(shmem_team_translate_pe(WORLD, pe, SHMEM_TEAM_SHARED) >= 0, shmem_ptr(heap, pe) != NULL);
    *heap = 1;
    CHECK_EQ(shmem_int_sum_reduce(SHMEM_TEAM_SHARED, &word, heap, 1), 0);
    CHECK_EQ(word, count);
    shmem_free(heap);
}

/* The standard makes these results, and not the end of the job. */
static void invalid_handles(void)
{
    shmem_team_t team = WORLD;
    shmem_ctx_t ctx = SHMEM_CTX_DEFAULT;
    shmem_team_config_t config;
    CONTEXT("invalid handles");
    CHECK_EQ(shmem_team_my_pe(SHMEM_TEAM_INVALID), -1);
    CHECK_EQ(shmem_team_n_pes(SHMEM_TEAM_INVALID), -1);
    CHECK_EQ(shmem_team_translate_pe(SHMEM_TEAM_INVALID, 0, WORLD), -1);
    CHECK_EQ(shmem_team_translate_pe(WORLD, 0, SHMEM_TEAM_INVALID), -1);
    CHECK(shmem_team_get_config(SHMEM_TEAM_INVALID, SHMEM_TEAM_NUM_CONTEXTS, &config) != 0);
    CHECK(shmem_team_split_strided(SHMEM_TEAM_INVALID, 0, 1, 1, NULL, 0, &team) != 0 && team == SHMEM_TEAM_INVALID);
    team = WORLD;
    CHECK(shmem_team_split_strided(WORLD, 0, 1, size + 1, NULL, 0, &team) != 0 && team == SHMEM_TEAM_INVALID);
    CHECK(shmem_team_create_ctx(SHMEM_TEAM_INVALID, 0, &ctx) != 0 && ctx == SHMEM_CTX_INVALID);
    CHECK(shmem_ctx_get_team(SHMEM_CTX_DEFAULT, &team) == 0 && team == WORLD);
    CHECK(shmem_ctx_get_team(SHMEM_CTX_INVALID, &team) != 0 && team == SHMEM_TEAM_INVALID);
    shmem_team_destroy(SHMEM_TEAM_INVALID);
    shmem_ctx_quiet(SHMEM_CTX_INVALID);
    shmem_ctx_fence(SHMEM_CTX_INVALID);
    shmem_ctx_destroy(SHMEM_CTX_INVALID);
}

static void contexts_with_each_option(void)
{
    static int count;
    shmem_ctx_t contexts[8];
    for (int i = 0; i < LENGTH(contexts); i++) {
        long options = (i & 1 ? SHMEM_CTX_SERIALIZED : 0) | (i & 2 ? SHMEM_CTX_PRIVATE : 0) |
                       (i & 4 ? SHMEM_CTX_NOSTORE : 0);
        CHECK_EQ(shmem_ctx_create(options, &contexts[i]), 0);
        CHECK_EQ(shmem_ctx_int_atomic_fetch_inc(contexts[i], &count, next), i);
    }
    for (int i = 0; i < LENGTH(contexts); i++)
        shmem_ctx_destroy(contexts[i]);
    CHECK_EQ(shmem_ctx_int_g(SHMEM_CTX_DEFAULT, &count, next), LENGTH(contexts));
}

int main(void)
{
    pe_init();
    check_team(WORLD, 0, 1, size);
    strided();
    grids();
    the_shared_team_is_those_that_map_each_other();
    invalid_handles();
    contexts_with_each_option();
    return pe_finish();
}
