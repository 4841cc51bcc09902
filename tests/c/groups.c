/* The group algebra against lists, and its invalid arguments. */
#include "comm.h"

static List random_list(uint64_t *seed)
{
    List list = list_shuffled(seed);
    list.count = random_below(seed, size + 1);
    return list;
}

/* Adds to `list` the members of `from` that `other` has, or those that it lacks. */
static List add_filtered(List list, const List *from, const List *other, int has)
{
    for (int i = 0; i < from->count; i++)
        if (list_has(other, from->at[i]) == has)
            list_add(&list, from->at[i]);
    return list;
}

static void set_operations(uint64_t *seed)
{
    List a = random_list(seed), b = random_list(seed), none = {0};
    List either = add_filtered(a, &b, &a, 0), both = add_filtered(none, &a, &b, 1);
    List only_a = add_filtered(none, &a, &b, 0), ranks = list_range(0, a.count);
    MPI_Group left = group_of(&a), right = group_of(&b), result;
    int likeness, same_members = both.count == either.count;

    OK(MPI_Group_union(left, right, &result));
    check_group(result, &either);
    OK(MPI_Group_intersection(left, right, &result));
    CHECK(both.count > 0 || result == MPI_GROUP_EMPTY);
    check_group(result, &both);
    OK(MPI_Group_difference(left, right, &result));
    check_group(result, &only_a);

    OK(MPI_Group_compare(left, right, &likeness));
    if (same_members)
        CHECK_EQ(likeness, memcmp(a.at, b.at, a.count * sizeof(int)) ? MPI_SIMILAR : MPI_IDENT);
    else
        CHECK_EQ(likeness, MPI_UNEQUAL);

    list_add(&ranks, MPI_PROC_NULL);
    OK(MPI_Group_translate_ranks(left, ranks.count, ranks.at, right, none.at));
    for (int i = 0; i < a.count; i++)
        CHECK_EQ(none.at[i], list_find(&b, a.at[i]));
    CHECK_EQ(none.at[a.count], MPI_PROC_NULL);
    check_group(left, &a);
    check_group(right, &b);
}

static void selections(uint64_t *seed)
{
    List all = list_shuffled(seed), ranks = random_list(seed), chosen = {0}, none = {0}, rest;
    MPI_Group whole = group_of(&all), result;
    int first = random_below(seed, size), last = random_below(seed, size);
    int stride = (1 + random_below(seed, 3)) * (last < first ? -1 : 1);
    int range[1][3] = {{first, last, stride}};

    for (int i = 0; i < ranks.count; i++)
        list_add(&chosen, all.at[ranks.at[i]]);
    rest = add_filtered(none, &all, &chosen, 0);
    OK(MPI_Group_incl(whole, ranks.count, ranks.at, &result));
    check_group(result, &chosen);
    OK(MPI_Group_excl(whole, ranks.count, ranks.at, &result));
    check_group(result, &rest);

    chosen = none;
    for (int at = first; stride > 0 ? at <= last : at >= last; at += stride)
        list_add(&chosen, all.at[at]);
    rest = add_filtered(none, &all, &chosen, 0);
    OK(MPI_Group_range_incl(whole, 1, range, &result));
    check_group(result, &chosen);
    OK(MPI_Group_range_excl(whole, 1, range, &result));
    check_group(result, &rest);
    OK(MPI_Group_free(&whole));
}

static void invalid_arguments(void)
{
    MPI_Group world, result, stale;
    int outside[] = {size}, negative[] = {-7}, twice[] = {0, 0}, value;
    int no_stride[1][3] = {{0, 0, 0}}, too_far[1][3] = {{0, INT32_MAX, 1}};
    test_return_errors();
    OK(MPI_Comm_group(MPI_COMM_WORLD, &world));
    CHECK_CLASS(MPI_Group_size(MPI_GROUP_NULL, &value), MPI_ERR_GROUP);
    CHECK_CLASS(MPI_Group_incl(world, 1, outside, &result), MPI_ERR_RANK);
    CHECK_CLASS(MPI_Group_excl(world, 1, negative, &result), MPI_ERR_RANK);
    CHECK_CLASS(MPI_Group_translate_ranks(world, 1, outside, world, &value), MPI_ERR_RANK);
    CHECK_CLASS(MPI_Group_range_incl(world, 1, no_stride, &result), MPI_ERR_ARG);
    stale = world;
    if (is_skein()) {
        CHECK_CLASS(MPI_Group_incl(world, 2, twice, &result), MPI_ERR_RANK);
        CHECK_CLASS(MPI_Group_range_excl(world, 1, too_far, &result), MPI_ERR_RANK);
    }
    OK(MPI_Group_free(&world));
    CHECK_CLASS(MPI_Group_free(&world), MPI_ERR_GROUP);
    if (is_skein())
        CHECK_CLASS(MPI_Group_rank(stale, &value), MPI_ERR_GROUP);
}

int main(int argc, char **argv)
{
    uint64_t seed = 1;
    test_init(&argc, &argv);
    for (int round = 0; round < 200; round++) {
        CONTEXT("round %d", round);
        set_operations(&seed);
        selections(&seed);
    }
    invalid_arguments();
    return test_finish();
}
