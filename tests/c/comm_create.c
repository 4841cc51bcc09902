/* Every constructor of intracommunicators against lists; names, hints and error handlers. */
#include "comm.h"

/* Splits a communicator at random, then its parts, and so on. */
static void split(MPI_Comm parent, const List *members, uint64_t seed, int depth)
{
    int colors[MAX_RANKS], keys[MAX_RANKS];
    MPI_Comm part;
    for (int i = 0; i < size; i++) {
        colors[i] = random_below(&seed, 6) ? random_below(&seed, 2) * INT32_MAX : MPI_UNDEFINED;
        keys[i] = (random_below(&seed, 3) - 1) * INT32_MAX;
    }
    List expected = list_split(members, colors, keys, colors[rank]);
    OK(MPI_Comm_split(parent, colors[rank], keys[rank], &part));
    check_comm(part, &expected, NULL);
    if (part != MPI_COMM_NULL && depth > 0)
        split(part, &expected, seed, depth - 1);
    free_comm(&part);
}

/* Two disjoint groups at once, and ranks that are in neither. */
static void create(uint64_t *seed)
{
    List first = list_shuffled(seed);
    first.count = random_below(seed, size + 1);
    List second = list_cut(&first, random_below(seed, first.count + 1));
    const List *own = list_has(&second, rank) ? &second : &first;
    MPI_Group group = group_of(own);
    MPI_Comm comm;
    OK(MPI_Comm_create(MPI_COMM_WORLD, group, &comm));
    check_comm(comm, own, NULL);
    free_comm(&comm);
    if (list_has(own, rank)) {
        OK(MPI_Comm_create_group(MPI_COMM_WORLD, group, 5, &comm));
        check_comm(comm, own, NULL);
        free_comm(&comm);
    }
    OK(MPI_Group_free(&group));
}

static void split_by_type(void)
{
    List expected = {0};
    MPI_Comm comm;
    MPI_Info info;
    char hosts[size][MPI_MAX_PROCESSOR_NAME];
    int length, neighbours = 0, found;
    OK(MPI_Get_processor_name(hosts[rank], &length));
    OK(MPI_Allgather(MPI_IN_PLACE, 0, MPI_CHAR, hosts, sizeof *hosts, MPI_CHAR, MPI_COMM_WORLD));
    for (int i = size - 1; i >= 0; i--) {
        int near = i == rank || (test_shares_memory() && strcmp(hosts[i], hosts[rank]) == 0);
        neighbours += near;
        if (near && i > 0)
            list_add(&expected, i);
    }
    int type = rank ? MPI_COMM_TYPE_SHARED : MPI_UNDEFINED;
    OK(MPI_Comm_split_type(MPI_COMM_WORLD, type, -rank, MPI_INFO_NULL, &comm));
    check_comm(comm, &expected, NULL);
    free_comm(&comm);

    OK(MPI_Info_create(&info));
    OK(MPI_Info_set(info, "mpi_hw_resource_type", "mpi_shared_memory"));
    OK(MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_HW_GUIDED, 0, info, &comm));
    OK(MPI_Comm_size(comm, &found));
    CHECK_EQ(found, neighbours);
    CHECK_EQ(compare_comms(comm, MPI_COMM_WORLD), neighbours == size ? MPI_CONGRUENT : MPI_UNEQUAL);
    free_comm(&comm);
    OK(MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_HW_GUIDED, 0, MPI_INFO_NULL, &comm));
    CHECK(comm == MPI_COMM_NULL);
    OK(MPI_Info_free(&info));
}

static void contexts_differ(void)
{
    MPI_Comm comms[24], reversed;
    MPI_Request request;
    MPI_Group group;
    OK(MPI_Comm_group(MPI_COMM_WORLD, &group));
    for (int i = 0; i < LENGTH(comms); i += 6) {
        MPI_Comm parent = i < 12 ? MPI_COMM_WORLD : comms[i - 11];
        OK(MPI_Comm_dup(parent, &comms[i]));
        OK(MPI_Comm_create_group(parent, group, 0, &comms[i + 1]));
        OK(MPI_Comm_split(parent, 0, 0, &comms[i + 2]));
        OK(MPI_Comm_create(parent, group, &comms[i + 3]));
        OK(MPI_Comm_dup(comms[i], &comms[i + 4]));
        OK(MPI_Comm_idup(parent, &comms[i + 5], &request));
        OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    }
    check_apart(comms, LENGTH(comms), rank == 0, rank == size - 1, size - 1);
    for (int i = 0; i < LENGTH(comms); i++) {
        CHECK_EQ(compare_comms(comms[i], comms[i]), MPI_IDENT);
        CHECK_EQ(compare_comms(comms[i], MPI_COMM_WORLD), MPI_CONGRUENT);
        free_comm(&comms[i]);
    }
    OK(MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &reversed));
    CHECK_EQ(compare_comms(reversed, MPI_COMM_WORLD), size > 1 ? MPI_SIMILAR : MPI_CONGRUENT);
    CHECK_EQ(compare_comms(reversed, MPI_COMM_SELF), size > 1 ? MPI_UNEQUAL : MPI_CONGRUENT);
    free_comm(&reversed);
    OK(MPI_Group_free(&group));
}

static void requests_outlive_their_communicator(void)
{
    MPI_Request receive, send;
    MPI_Status status;
    MPI_Comm comm, next;
    int heard = -1, before = (rank + size - 1) % size;
    OK(MPI_Comm_dup(MPI_COMM_WORLD, &comm));
    OK(MPI_Irecv(&heard, 1, MPI_INT, MPI_ANY_SOURCE, 0, comm, &receive));
    OK(MPI_Issend(&rank, 1, MPI_INT, (rank + 1) % size, 0, comm, &send));
    free_comm(&comm);
    OK(MPI_Comm_dup(MPI_COMM_SELF, &next));
    OK(MPI_Wait(&receive, &status));
    OK(MPI_Wait(&send, MPI_STATUS_IGNORE));
    CHECK_EQ(heard, before);
    CHECK_EQ(status.MPI_SOURCE, before);
    free_comm(&next);
}

static void check_name(MPI_Comm comm, const char *expected)
{
    char name[MPI_MAX_OBJECT_NAME];
    int length;
    OK(MPI_Comm_get_name(comm, name, &length));
    CHECK_STR(name, expected);
    CHECK_EQ(length, strlen(expected));
}

static void names(void)
{
    char text[2 * MPI_MAX_OBJECT_NAME] = {0};
    MPI_Datatype type;
    MPI_Comm comm;
    int length;
    check_name(MPI_COMM_WORLD, "MPI_COMM_WORLD");
    check_name(MPI_COMM_SELF, "MPI_COMM_SELF");
    check_name(MPI_COMM_NULL, "MPI_COMM_NULL");
    OK(MPI_Comm_dup(MPI_COMM_WORLD, &comm));
    check_name(comm, "");
    OK(MPI_Comm_set_name(comm, is_skein() ? " caf\xe9  " : " caf\xe9"));
    check_name(comm, " caf\xe9");
    OK(MPI_Comm_set_name(comm, memset(text, 'x', sizeof text - 1)));
    text[MPI_MAX_OBJECT_NAME - 1] = 0;
    check_name(comm, text);
    free_comm(&comm);

    OK(MPI_Type_get_name(MPI_DOUBLE, text, &length));
    CHECK_STR(text, "MPI_DOUBLE");
    OK(MPI_Type_dup(MPI_DOUBLE, &type));
    OK(MPI_Type_get_name(type, text, &length));
    CHECK_EQ(length, 0);
    OK(MPI_Type_set_name(type, "length"));
    OK(MPI_Type_get_name(type, text, &length));
    CHECK_STR(text, "length");
    OK(MPI_Type_free(&type));
}

static int hint_is_true(MPI_Comm comm, const char *key)
{
    char value[16];
    int room = sizeof value, found;
    MPI_Info info;
    OK(MPI_Comm_get_info(comm, &info));
    OK(MPI_Info_get_string(info, key, &room, value, &found));
    OK(MPI_Info_free(&info));
    return found && strcmp(value, "true") == 0;
}

static void hints(void)
{
    MPI_Comm comm, copy;
    MPI_Info info;
    OK(MPI_Info_create(&info));
    OK(MPI_Info_set(info, "mpi_assert_no_any_tag", "true"));
    OK(MPI_Comm_dup_with_info(MPI_COMM_WORLD, info, &comm));
    OK(MPI_Info_delete(info, "mpi_assert_no_any_tag"));
    OK(MPI_Info_set(info, "mpi_assert_no_any_source", "true"));
    OK(MPI_Comm_set_info(comm, info));
    OK(MPI_Info_free(&info));
    CHECK(hint_is_true(comm, "mpi_assert_no_any_tag"));
    CHECK(hint_is_true(comm, "mpi_assert_no_any_source"));
    OK(MPI_Comm_dup(comm, &copy));
    CHECK(!hint_is_true(copy, "mpi_assert_no_any_tag"));
    free_comm(&copy);
    free_comm(&comm);
}

static void constructors_keep_hints(void)
{
    MPI_Comm made[3];
    MPI_Info info;
    int none = 0;
    OK(MPI_Info_create(&info));
    OK(MPI_Info_set(info, "mpi_assert_no_any_tag", "true"));
    OK(MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, info, &made[0]));
    OK(MPI_Dist_graph_create(MPI_COMM_WORLD, 0, &none, &none, &none, &none, info, 0, &made[1]));
    OK(MPI_Dist_graph_create_adjacent(MPI_COMM_WORLD, 0, &none, &none, 0, &none, &none, info, 0, &made[2]));
    OK(MPI_Info_free(&info));
    for (int i = 0; i < 3; i++) {
        CHECK(hint_is_true(made[i], "mpi_assert_no_any_tag"));
        free_comm(&made[i]);
    }
}

/* Only the parent returns errors, so a child that did not inherit that would end the job. */
static void handlers_are_inherited(void)
{
    MPI_Comm parent, children[5];
    MPI_Group group;
    int periodic = 0;
    OK(MPI_Comm_dup(MPI_COMM_WORLD, &parent));
    OK(MPI_Comm_set_errhandler(parent, MPI_ERRORS_RETURN));
    OK(MPI_Comm_group(parent, &group));
    OK(MPI_Comm_dup(parent, &children[0]));
    OK(MPI_Comm_split(parent, rank % 2, 0, &children[1]));
    OK(MPI_Comm_create(parent, group, &children[2]));
    OK(MPI_Comm_create_group(parent, group, 1, &children[3]));
    OK(MPI_Cart_create(parent, 1, &size, &periodic, 0, &children[4]));
    free_comm(&parent);
    for (int i = 0; i < LENGTH(children); i++) {
        if (is_skein() || i < 2)
            CHECK_CLASS(MPI_Send(&rank, 1, MPI_INT, size, 0, children[i]), MPI_ERR_RANK);
        free_comm(&children[i]);
    }
    OK(MPI_Group_free(&group));
}

static void invalid_arguments(void)
{
    MPI_Comm comm = MPI_COMM_WORLD, stale;
    MPI_Group group;
    int value;
    test_return_errors();
    OK(MPI_Comm_group(MPI_COMM_WORLD, &group));
    CHECK_CLASS(MPI_Comm_free(&comm), MPI_ERR_COMM);
    CHECK_CLASS(MPI_Comm_dup(MPI_COMM_NULL, &comm), MPI_ERR_COMM);
    CHECK_CLASS(MPI_Comm_create(MPI_COMM_WORLD, MPI_GROUP_NULL, &comm), MPI_ERR_GROUP);
    CHECK_CLASS(MPI_Comm_create_group(MPI_COMM_WORLD, group, MPI_ANY_TAG, &comm), MPI_ERR_TAG);
    if (is_skein()) {
        CHECK_CLASS(MPI_Comm_remote_size(MPI_COMM_WORLD, &value), MPI_ERR_COMM);
        CHECK_CLASS(MPI_Comm_split(MPI_COMM_WORLD, -5, 0, &comm), MPI_ERR_ARG);
        CHECK_CLASS(MPI_Comm_split_type(MPI_COMM_WORLD, 999, 0, MPI_INFO_NULL, &comm), MPI_ERR_ARG);
        if (size > 1)
            CHECK_CLASS(MPI_Comm_create(MPI_COMM_SELF, group, &comm), MPI_ERR_GROUP);
        OK(MPI_Comm_dup(MPI_COMM_WORLD, &comm));
        stale = comm;
        free_comm(&comm);
        CHECK_CLASS(MPI_Comm_size(stale, &value), MPI_ERR_COMM);
        CHECK_CLASS(MPI_Comm_free(&stale), MPI_ERR_COMM);
    }
    OK(MPI_Group_free(&group));
}

int main(int argc, char **argv)
{
    uint64_t seed = 1;
    test_init(&argc, &argv);
    List world = list_range(0, size);
    for (int round = 0; round < 40; round++) {
        CONTEXT("round %d", round);
        split(MPI_COMM_WORLD, &world, random_next(&seed), 2);
        create(&seed);
    }
    split_by_type();
    contexts_differ();
    requests_outlive_their_communicator();
    names();
    hints();
    constructors_keep_hints();
    handlers_are_inherited();
    invalid_arguments();
    return test_finish();
}
