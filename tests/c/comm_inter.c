/* Intercommunicators between random groups: making, copying, splitting and merging them. */
#include "comm.h"

static List joined(List first, const List *second)
{
    for (int i = 0; i < second->count; i++)
        list_add(&first, second->at[i]);
    return first;
}

static void merge(MPI_Comm inter, const List *local, const List *remote, int high)
{
    List ours_first = joined(*local, remote), theirs_first = joined(*remote, local);
    MPI_Comm merged;
    int place;
    OK(MPI_Intercomm_merge(inter, high ? 7 : 0, &merged));
    check_comm(merged, high ? &theirs_first : &ours_first, NULL);
    free_comm(&merged);
    /* With equal flags either order is right, but all must agree on it. */
    OK(MPI_Intercomm_merge(inter, 1, &merged));
    OK(MPI_Comm_rank(merged, &place));
    check_comm(merged, place == list_find(local, rank) ? &ours_first : &theirs_first, NULL);
    free_comm(&merged);
}

static void divide(MPI_Comm inter, const List *local, const List *remote, uint64_t *seed)
{
    int colors[MAX_RANKS], keys[MAX_RANKS];
    MPI_Comm part;
    for (int i = 0; i < size; i++) {
        colors[i] = random_below(seed, 6) ? random_below(seed, 2) : MPI_UNDEFINED;
        keys[i] = random_below(seed, 3);
    }
    List near = list_split(local, colors, keys, colors[rank]);
    List far = list_split(remote, colors, keys, colors[rank]);
    OK(MPI_Comm_split(inter, colors[rank], keys[rank], &part));
    check_comm(part, &near, &far);
    free_comm(&part);

    near = list_split(local, colors, keys, 0);
    far = list_split(remote, colors, keys, 0);
    MPI_Group group = group_of(&near);
    OK(MPI_Comm_create(inter, group, &part));
    check_comm(part, &near, &far);
    free_comm(&part);
    OK(MPI_Group_free(&group));
}

static void refusals(MPI_Comm inter)
{
    MPI_Comm result;
    MPI_Group group;
    int one = 1;
    OK(MPI_Comm_set_errhandler(inter, MPI_ERRORS_RETURN));
    OK(MPI_Comm_group(inter, &group));
    CHECK_CLASS(MPI_Cart_create(inter, 1, &one, &one, 0, &result), MPI_ERR_COMM);
    CHECK_CLASS(MPI_Comm_create_group(inter, group, 0, &result), MPI_ERR_COMM);
    CHECK_CLASS(MPI_Intercomm_create(inter, 0, MPI_COMM_WORLD, 0, 0, &result), MPI_ERR_COMM);
    OK(MPI_Group_free(&group));
}

static void between_random_groups(uint64_t *seed)
{
    List sides[2] = {list_shuffled(seed)};
    sides[1] = list_cut(&sides[0], 1 + random_below(seed, size - 1));
    int leaders[2] = {random_below(seed, sides[0].count), random_below(seed, sides[1].count)};
    int side = list_has(&sides[1], rank), place = list_find(&sides[side], rank);
    const List *local = &sides[side], *remote = &sides[!side];
    int leads = place == leaders[side], other = remote->at[leaders[!side]];
    MPI_Comm half, inters[5];

    OK(MPI_Comm_split(MPI_COMM_WORLD, side, place, &half));
    for (int i = 0; i < 3; i++)
        OK(MPI_Intercomm_create(half, leaders[side], leads ? MPI_COMM_WORLD : MPI_COMM_NULL,
                                leads ? other : -99, 5, &inters[i]));
    OK(MPI_Comm_dup(inters[0], &inters[3]));
    /* The leaders may also meet over an intercommunicator. */
    if (is_skein())
        OK(MPI_Intercomm_create(half, 0, inters[0], 0, 5, &inters[4]));
    else
        OK(MPI_Comm_dup(inters[1], &inters[4]));
    CHECK_EQ(compare_comms(inters[0], half), MPI_UNEQUAL);
    free_comm(&half);

    check_apart(inters, LENGTH(inters), !side && place == 0, side && place == 0, 0);
    for (int i = 1; i < LENGTH(inters); i++) {
        check_comm(inters[i], local, remote);
        CHECK_EQ(compare_comms(inters[i], inters[0]), MPI_CONGRUENT);
        free_comm(&inters[i]);
    }
    merge(inters[0], local, remote, side);
    divide(inters[0], local, remote, seed);
    if (is_skein())
        refusals(inters[0]);
    free_comm(&inters[0]);
}

/* A leader's bad argument fails its whole group, and hangs nobody. */
static void invalid_arguments(void)
{
    MPI_Comm world = MPI_COMM_WORLD, result;
    test_return_errors();
    CHECK_CLASS(MPI_Intercomm_merge(world, 0, &result), MPI_ERR_COMM);
    CHECK_CLASS(MPI_Intercomm_create(world, size, world, 0, 0, &result), MPI_ERR_RANK);
    CHECK_CLASS(MPI_Intercomm_create(world, 0, world, 0, MPI_ANY_TAG, &result), MPI_ERR_TAG);
    for (int remote = -1; remote <= size; remote++)
        CHECK_CLASS(MPI_Intercomm_create(world, 0, world, remote, 0, &result),
                    rank ? MPI_ERR_OTHER : MPI_ERR_RANK);
    CHECK_CLASS(MPI_Intercomm_create(world, 0, MPI_COMM_NULL, 0, 0, &result),
                rank ? MPI_ERR_OTHER : MPI_ERR_COMM);
}

int main(int argc, char **argv)
{
    uint64_t seed = 1;
    MPI_Comm parent = MPI_COMM_WORLD;
    test_init(&argc, &argv);
    OK(MPI_Comm_get_parent(&parent));
    CHECK(parent == MPI_COMM_NULL);
    for (int round = 0; size > 1 && round < 25; round++) {
        CONTEXT("round %d", round);
        between_random_groups(&seed);
    }
    if (is_skein())
        invalid_arguments();
    return test_finish();
}
