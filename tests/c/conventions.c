/* What programs built for MPICH rely on, where the standard leaves a choice or asks for no check. */
#include "window.h"

#define WORLD MPI_COMM_WORLD

static void no_elements_need_no_datatype(void)
{
    int count, zeros[size];
    MPI_Request request;
    MPI_Status status;
    memset(zeros, 0, sizeof zeros);
    OK(MPI_Irecv(NULL, 0, MPI_DATATYPE_NULL, PREVIOUS, 3, WORLD, &request));
    OK(MPI_Send(NULL, 0, MPI_DATATYPE_NULL, NEXT, 3, WORLD));
    status.MPI_ERROR = -1;
    OK(MPI_Waitall(1, &request, &status));
    OK(MPI_Get_count(&status, MPI_INT, &count));
    CHECK(count == 0 && status.MPI_SOURCE == PREVIOUS && status.MPI_ERROR == MPI_SUCCESS);
    OK(MPI_Bcast(NULL, 0, MPI_DATATYPE_NULL, 0, WORLD));
    if (is_skein())
        OK(MPI_Allgatherv(NULL, 0, MPI_DATATYPE_NULL, NULL, zeros, zeros, MPI_DATATYPE_NULL, WORLD));
    CHECK_CLASS(MPI_Send(&count, 1, MPI_DATATYPE_NULL, NEXT, 3, WORLD), MPI_ERR_TYPE);
}

static void aliased_buffers_are_refused(void)
{
    int *volatile all = test_alloc(2 * size * sizeof(int)), ones[size], at[size], later[size];
    MPI_Request request;
    for (int i = 0; i < size; i++)
        ones[i] = 1, at[i] = i, later[i] = size + i;
#define REFUSED(call) CHECK_CLASS(call, MPI_ERR_BUFFER)
    REFUSED(MPI_Allreduce(all, all, 1, MPI_INT, MPI_SUM, WORLD));
    REFUSED(MPI_Iallreduce(all, all, 1, MPI_INT, MPI_SUM, WORLD, &request));
    REFUSED(MPI_Scan(all, all, 1, MPI_INT, MPI_SUM, WORLD));
    REFUSED(MPI_Exscan(all, all, 1, MPI_INT, MPI_SUM, WORLD));
    REFUSED(MPI_Reduce_scatter(all, all, ones, MPI_INT, MPI_SUM, WORLD));
    REFUSED(MPI_Reduce_scatter_block(all, all, 1, MPI_INT, MPI_SUM, WORLD));
    REFUSED(MPI_Reduce_local(all, all, 1, MPI_INT, MPI_SUM));
    REFUSED(MPI_Allgather(all + rank, 1, MPI_INT, all, 1, MPI_INT, WORLD));
    REFUSED(MPI_Allgatherv(all + rank, 1, MPI_INT, all, ones, at, MPI_INT, WORLD));
    REFUSED(MPI_Alltoall(all, 1, MPI_INT, all, 1, MPI_INT, WORLD));
    REFUSED(MPI_Alltoallv(all, ones, at, MPI_INT, all, ones, at, MPI_INT, WORLD));
    /* Each rank is the root of a call that it alone makes, which must leave no trace. */
    REFUSED(MPI_Reduce(all, all, 1, MPI_INT, MPI_SUM, rank, WORLD));
    REFUSED(MPI_Gather(all + rank, 1, MPI_INT, all, 1, MPI_INT, rank, WORLD));
    REFUSED(MPI_Gatherv(all + rank, 1, MPI_INT, all, ones, at, MPI_INT, rank, WORLD));
    REFUSED(MPI_Scatter(all, 1, MPI_INT, all + rank, 1, MPI_INT, rank, WORLD));
    REFUSED(MPI_Scatterv(all, ones, at, MPI_INT, all + rank, 1, MPI_INT, rank, WORLD));

    /* One address is no mistake if no element is shared. */
    OK(MPI_Allreduce(all, all, 0, MPI_INT, MPI_SUM, WORLD));
    all[0] = 1;
    OK(MPI_Reduce(all, rank ? all : all + 1, 1, MPI_INT, MPI_SUM, 0, WORLD));
    CHECK_EQ(all[1], rank ? 0 : size);
    if (is_skein())
        OK(MPI_Alltoallv(all, ones, at, MPI_INT, all, ones, later, MPI_INT, WORLD));
    free(all);
}

static int refuse_copy(MPI_Datatype type, int key, void *extra, void *value, void *copy, int *keep)
{
    (void)type, (void)key, (void)extra, (void)value, (void)copy, (void)keep;
    return MPI_ERR_OTHER;
}

static int handled;

static void count_error(MPI_Comm *comm, int *code, ...)
{
    (void)comm;
    handled += test_class(*code) == MPI_ERR_ARG;
}

static void failed_constructors(void)
{
    int too_many = size + 1, periodic = 0, key;
    MPI_Comm comm = WORLD;
    MPI_Datatype type, copy = MPI_INT;
    MPI_Errhandler handler;
    MPI_Group group = group_of(rank);
    CHECK(MPI_Cart_create(WORLD, 1, &too_many, &periodic, 0, &comm) != MPI_SUCCESS);
    CHECK(comm == MPI_COMM_NULL);

    OK(MPI_Type_contiguous(2, MPI_INT, &type));
    OK(MPI_Type_create_keyval(refuse_copy, MPI_TYPE_NULL_DELETE_FN, &key, NULL));
    OK(MPI_Type_set_attr(type, key, NULL));
    CHECK_CLASS(MPI_Type_dup(type, &copy), MPI_ERR_OTHER);
    CHECK(copy == MPI_DATATYPE_NULL);
    OK(MPI_Type_free(&type));

    /* Even a bad argument goes to the handler that is meant for the new communicator. */
    OK(MPI_Comm_create_errhandler(count_error, &handler));
    MPI_Comm_create_from_group(group, "tag", MPI_INFO_NULL, handler, NULL);
    CHECK_EQ(handled, 1);
    OK(MPI_Errhandler_free(&handler));
    OK(MPI_Group_free(&group));
}

static void forgive(MPI_Comm *comm, int *code, ...)
{
    (void)comm;
    *code = MPI_SUCCESS;
}

static void a_handler_may_replace_the_code(void)
{
    MPI_Errhandler handler;
    OK(MPI_Comm_create_errhandler(forgive, &handler));
    OK(MPI_Comm_set_errhandler(WORLD, handler));
    OK(MPI_Errhandler_free(&handler));
    OK(MPI_Send(&rank, 1, MPI_INT, size, 0, WORLD));
    test_return_errors();
}

static int free_own_key(MPI_Comm comm, int key, void *value, void *deletions)
{
    (void)comm, (void)value;
    ++*(int *)deletions;
    return MPI_Comm_free_keyval(&key);
}

static void a_freed_key_lasts_as_long_as_its_attributes(void)
{
    int key, kept, deletions = 0;
    MPI_Comm first, second;
    OK(MPI_Comm_dup(WORLD, &first));
    OK(MPI_Comm_dup(WORLD, &second));
    OK(MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, free_own_key, &key, &deletions));
    OK(MPI_Comm_set_attr(first, kept = key, NULL));
    OK(MPI_Comm_free_keyval(&key));
    OK(MPI_Comm_set_attr(second, kept, NULL));
    OK(MPI_Comm_free(&first));
    OK(MPI_Comm_free(&second));
    CHECK_EQ(deletions, 2);
    if (is_skein())
        CHECK_CLASS(MPI_Comm_set_attr(WORLD, kept, NULL), MPI_ERR_KEYVAL);
}

static int has(MPI_Info info, const char *key)
{
    int length, found;
    OK(MPI_Info_get_valuelen(info, key, &length, &found));
    return found;
}

static void hints(MPI_Info early_environment)
{
    int before, after;
    MPI_Comm comm;
    MPI_Info info;
    OK(MPI_Info_create_env(0, NULL, &info));
    OK(MPI_Info_get_nkeys(early_environment, &before));
    OK(MPI_Info_get_nkeys(info, &after));
    CHECK_EQ(after, before);
    OK(MPI_Info_set(info, "unknown", "true"));
    OK(MPI_Comm_dup_with_info(WORLD, info, &comm));
    OK(MPI_Info_free(&info));
    OK(MPI_Comm_get_info(comm, &info));
    CHECK(!has(info, "unknown") && has(info, "mpi_assert_no_any_source"));
    OK(MPI_Info_free(&info));
    OK(MPI_Comm_free(&comm));
}

static void datatypes(void)
{
    char text[MPI_MAX_OBJECT_NAME];
    int length, position = 0, untouched = 5;
    long fitting[] = {INT32_MIN, INT32_MAX}, wide[] = {0, INT32_MAX + 1L};
    MPI_Aint at = 0;
    OK(MPI_Type_get_name(MPI_C_FLOAT_COMPLEX, text, &length));
    CHECK_STR(text, "MPI_C_COMPLEX");
    OK(MPI_Unpack(text, 0, &position, &untouched, 1, MPI_INT, WORLD));
    CHECK(position == 0 && untouched == 5);
    OK(MPI_Pack_external("external32", fitting, 2, MPI_LONG, text, 32, &at));
    OK(MPI_Pack_external("external32", wide, 2, MPI_UNSIGNED_LONG, text, 32, &at));
    if (is_skein())
        CHECK_CLASS(MPI_Pack_external("external32", wide, 2, MPI_LONG, text, 32, &at), MPI_ERR_CONVERSION);
}

/* The borders between the attachments cut through elements. */
static void one_access_spans_adjacent_attachments(void)
{
    enum { COUNT = 12, FIRST_CUT = 6, SECOND_CUT = 21 };
    static int memory[COUNT];
    int values[COUNT], old[COUNT];
    double real = 0;
    char *bytes = (char *)memory;
    Window w = open_window(DYNAMIC, 8);
    OK(MPI_Win_attach(w.win, bytes + SECOND_CUT, sizeof memory - SECOND_CUT));
    OK(MPI_Win_attach(w.win, bytes, FIRST_CUT));
    OK(MPI_Win_attach(w.win, bytes + FIRST_CUT, SECOND_CUT - FIRST_CUT));
    OK(MPI_Get_address(memory, &w.start[rank]));
    OK(MPI_Allgather(MPI_IN_PLACE, 0, MPI_AINT, w.start, 1, MPI_AINT, WORLD));
    MPI_Aint there = w.start[NEXT];
    fill_pattern(values, sizeof values, rank);
    OK(MPI_Win_lock_all(0, w.win));
    OK(MPI_Put(values, COUNT, MPI_INT, NEXT, there, COUNT, MPI_INT, w.win));
    OK(MPI_Win_flush(NEXT, w.win));
    OK(MPI_Get_accumulate(values, COUNT, MPI_INT, old, COUNT, MPI_INT, NEXT, there, COUNT, MPI_INT, MPI_BXOR, w.win));
    OK(MPI_Win_flush(NEXT, w.win));
    CHECK_PATTERN(old, sizeof old, rank);
    OK(MPI_Get(old, COUNT, MPI_INT, NEXT, there, COUNT, MPI_INT, w.win));
    OK(MPI_Win_flush(NEXT, w.win));
    for (int i = 0; i < COUNT; i++)
        CHECK_EQ(old[i], 0);
    CHECK_CLASS(MPI_Compare_and_swap(&real, &real, old, MPI_DOUBLE, NEXT, there, w.win), MPI_ERR_TYPE);

    OK(MPI_Barrier(WORLD));
    OK(MPI_Win_detach(w.win, bytes + FIRST_CUT));
    OK(MPI_Barrier(WORLD));
    if (is_skein()) {
        OK(MPI_Put(values, COUNT, MPI_INT, NEXT, there, COUNT, MPI_INT, w.win));
        CHECK_CLASS(MPI_Win_flush(NEXT, w.win), MPI_ERR_RMA_RANGE);
    }
    OK(MPI_Win_unlock_all(w.win));
    close_window(&w);
}

/* Only rank 0 has memory. It stores there late, before its post, and all load after their starts. */
static void a_start_waits_for_the_post(void)
{
    int *own, *word, unit;
    MPI_Aint bytes;
    MPI_Group first = group_of(0), all;
    MPI_Info info;
    MPI_Win win;
    OK(MPI_Comm_group(WORLD, &all));
    OK(MPI_Info_create(&info));
    OK(MPI_Info_set(info, "alloc_shared_noncontig", "true"));
    OK(MPI_Win_allocate_shared(rank ? 0 : sizeof(int), 1, info, WORLD, &own, &win));
    OK(MPI_Win_shared_query(win, rank, &bytes, &unit, &word));
    CHECK(word == own && (own == NULL) == (rank != 0));
    OK(MPI_Win_shared_query(win, 0, &bytes, &unit, &word));
    if (rank == 0) {
        usleep(20000);
        *own = 77;
        OK(MPI_Win_post(all, 0, win));
    }
    OK(MPI_Win_start(first, 0, win));
    CHECK_EQ(*word, 77);
    OK(MPI_Win_complete(win));
    if (rank == 0)
        OK(MPI_Win_wait(win));
    OK(MPI_Win_free(&win));
    OK(MPI_Info_free(&info));
    OK(MPI_Group_free(&first));
    OK(MPI_Group_free(&all));
}

int main(int argc, char **argv)
{
    MPI_Info early_environment;
    OK(MPI_Info_create_env(0, NULL, &early_environment));
    test_init(&argc, &argv);
    test_return_errors();
    no_elements_need_no_datatype();
    aliased_buffers_are_refused();
    failed_constructors();
    a_handler_may_replace_the_code();
    a_freed_key_lasts_as_long_as_its_attributes();
    hints(early_environment);
    datatypes();
    one_access_spans_adjacent_attachments();
    if (all_share_memory())
        a_start_waits_for_the_post();
    OK(MPI_Info_free(&early_environment));
    return test_finish();
}
