/* Checks of groups and communicators against lists of world ranks. */
#ifndef COMM_H
#define COMM_H

#include "check.h"

#define MAX_RANKS 64

/* An ordered set of world ranks: the model of a group. */
typedef struct {
    int count, at[MAX_RANKS];
} List;

static inline void list_add(List *list, int world_rank)
{
    CHECK(list->count < MAX_RANKS);
    list->at[list->count++] = world_rank;
}

static inline int list_find(const List *list, int world_rank)
{
    for (int i = 0; i < list->count; i++)
        if (list->at[i] == world_rank)
            return i;
    return MPI_UNDEFINED;
}

static inline int list_has(const List *list, int world_rank)
{
    return list_find(list, world_rank) != MPI_UNDEFINED;
}

static inline List list_range(int first, int end)
{
    List list = {0};
    while (first < end)
        list_add(&list, first++);
    return list;
}

/* The whole world in a random order. */
static inline List list_shuffled(uint64_t *seed)
{
    List list = list_range(0, size);
    for (int i = size - 1; i > 0; i--) {
        int j = random_below(seed, i + 1), held = list.at[i];
        list.at[i] = list.at[j];
        list.at[j] = held;
    }
    return list;
}

/* Moves the entries from `keep` on to a list of their own. */
static inline List list_cut(List *list, int keep)
{
    List rest = {0};
    for (int i = keep; i < list->count; i++)
        list_add(&rest, list->at[i]);
    list->count = keep;
    return rest;
}

/* The members of this colour, by key and then in their old order. Both arrays are by world rank. */
static inline List list_split(const List *list, const int *colors, const int *keys, int color)
{
    List part = {0};
    for (int i = 0; i < list->count; i++) {
        int member = list->at[i], to = part.count;
        if (color == MPI_UNDEFINED || colors[member] != color)
            continue;
        for (part.count++; to > 0 && keys[part.at[to - 1]] > keys[member]; to--)
            part.at[to] = part.at[to - 1];
        part.at[to] = member;
    }
    return part;
}

static inline MPI_Group group_of(const List *list)
{
    MPI_Group world, group;
    OK(MPI_Comm_group(MPI_COMM_WORLD, &world));
    OK(MPI_Group_incl(world, list->count, list->at, &group));
    OK(MPI_Group_free(&world));
    return group;
}

/* Checks a group's members, and frees it. */
static inline void check_group(MPI_Group group, const List *expected)
{
    MPI_Group world;
    List ranks = list_range(0, expected->count), found = {0};
    int value;
    OK(MPI_Group_size(group, &value));
    CHECK_EQ(value, expected->count);
    OK(MPI_Group_rank(group, &value));
    CHECK_EQ(value, list_find(expected, rank));
    OK(MPI_Comm_group(MPI_COMM_WORLD, &world));
    OK(MPI_Group_translate_ranks(group, ranks.count, ranks.at, world, found.at));
    for (int i = 0; i < expected->count; i++)
        CHECK_EQ(found.at[i], expected->at[i]);
    OK(MPI_Group_free(&world));
    OK(MPI_Group_free(&group));
    CHECK(group == MPI_GROUP_NULL);
}

/* Checks by query, by collective and by message who is in a communicator. `remote` is null for an
   intracommunicator. A rank that should have none must have MPI_COMM_NULL. */
static inline void check_comm(MPI_Comm comm, const List *local, const List *remote)
{
    const List *peers = remote ? remote : local;
    MPI_Request sends[MAX_RANKS];
    MPI_Group group;
    int value, heard[MAX_RANKS];
    if (!list_has(local, rank) || peers->count == 0) {
        CHECK(comm == MPI_COMM_NULL);
        return;
    }
    OK(MPI_Comm_rank(comm, &value));
    CHECK_EQ(value, list_find(local, rank));
    OK(MPI_Comm_size(comm, &value));
    CHECK_EQ(value, local->count);
    OK(MPI_Comm_test_inter(comm, &value));
    CHECK_EQ(value, remote != NULL);
    OK(MPI_Comm_group(comm, &group));
    check_group(group, local);
    if (remote) {
        OK(MPI_Comm_remote_size(comm, &value));
        CHECK_EQ(value, remote->count);
        OK(MPI_Comm_remote_group(comm, &group));
        check_group(group, remote);
    }
    OK(MPI_Allgather(&rank, 1, MPI_INT, heard, 1, MPI_INT, comm));
    for (int i = 0; i < peers->count; i++) {
        CHECK_EQ(heard[i], peers->at[i]);
        OK(MPI_Isend(&rank, 1, MPI_INT, i, 5, comm, &sends[i]));
    }
    for (int i = 0; i < peers->count; i++) {
        MPI_Status status;
        OK(MPI_Recv(&value, 1, MPI_INT, MPI_ANY_SOURCE, 5, comm, &status));
        CHECK_EQ(value, peers->at[status.MPI_SOURCE]);
    }
    for (int i = 0; i < peers->count; i++)
        OK(MPI_Wait(&sends[i], MPI_STATUS_IGNORE));
}

static inline void free_comm(MPI_Comm *comm)
{
    if (*comm != MPI_COMM_NULL)
        OK(MPI_Comm_free(comm));
    CHECK(*comm == MPI_COMM_NULL);
}

static inline int compare_comms(MPI_Comm a, MPI_Comm b)
{
    int result;
    OK(MPI_Comm_compare(a, b, &result));
    return result;
}

/* Communicators with the same members must not share a context: each rank 0 sends on all of them
   in order, and `peer` receives in the opposite order. */
static inline void check_apart(const MPI_Comm *comms, int count, int sends, int receives, int peer)
{
    MPI_Request *requests = test_alloc(count * sizeof *requests);
    int *numbers = test_alloc(count * sizeof *numbers), heard;
    for (int i = 0; sends && i < count; i++) {
        numbers[i] = i;
        OK(MPI_Isend(&numbers[i], 1, MPI_INT, peer, 0, comms[i], &requests[i]));
    }
    for (int i = count - 1; receives && i >= 0; i--) {
        OK(MPI_Recv(&heard, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, comms[i], MPI_STATUS_IGNORE));
        CHECK_EQ(heard, i);
    }
    for (int i = 0; sends && i < count; i++)
        OK(MPI_Wait(&requests[i], MPI_STATUS_IGNORE));
    free(requests);
    free(numbers);
}

#endif
