/* Windows as objects, shared blocks, attached memory, and the classes of errors. */
#include "window.h"

static void *attribute(MPI_Win win, int key)
{
    void *value;
    int found;
    OK(MPI_Win_get_attr(win, key, &value, &found));
    CHECK(found);
    return value;
}

static int count_deletion(MPI_Win win, int key, void *value, void *extra)
{
    (void)key, (void)extra;
    CHECK(win != MPI_WIN_NULL);
    ++*(int *)value;
    return MPI_SUCCESS;
}

static void properties(void)
{
    char text[MPI_MAX_OBJECT_NAME];
    int key, deleted = 0, length, found;
    void *base;
    MPI_Win win;
    MPI_Info info;
    MPI_Group group;
    OK(MPI_Info_create(&info));
    OK(MPI_Info_set(info, "accumulate_ordering", "none"));
    OK(MPI_Info_set(info, "no_such_hint", "1"));
    OK(MPI_Win_allocate(12 * rank, 4, info, MPI_COMM_WORLD, &base, &win));
    OK(MPI_Info_free(&info));
    CHECK(attribute(win, MPI_WIN_BASE) == base);
    CHECK_EQ(*(MPI_Aint *)attribute(win, MPI_WIN_SIZE), 12 * rank);
    CHECK_EQ(*(int *)attribute(win, MPI_WIN_DISP_UNIT), 4);
    CHECK_EQ(*(int *)attribute(win, MPI_WIN_CREATE_FLAVOR), MPI_WIN_FLAVOR_ALLOCATE);
    CHECK_EQ(*(int *)attribute(win, MPI_WIN_MODEL), MPI_WIN_UNIFIED);

    OK(MPI_Win_get_info(win, &info));
    OK(MPI_Info_get(info, "accumulate_ordering", sizeof text - 1, text, &found));
    CHECK(found && strcmp(text, "none") == 0);
    OK(MPI_Info_get(info, "no_such_hint", sizeof text - 1, text, &found));
    CHECK(!found);
    OK(MPI_Info_free(&info));
    OK(MPI_Win_set_name(win, "halo"));
    OK(MPI_Win_get_name(win, text, &length));
    CHECK_STR(text, "halo");
    OK(MPI_Win_get_group(win, &group));
    OK(MPI_Group_rank(group, &found));
    CHECK_EQ(found, rank);
    OK(MPI_Group_free(&group));

    /* Displacements count the target's units. */
    OK(MPI_Win_fence(0, win));
    OK(MPI_Put(&rank, 1, MPI_INT, NEXT ? NEXT : MPI_PROC_NULL, 2, 1, MPI_INT, win));
    OK(MPI_Win_fence(0, win));
    CHECK(rank == 0 || ((int *)base)[2] == rank - 1);

    OK(MPI_Win_create_keyval(MPI_WIN_NULL_COPY_FN, count_deletion, &key, NULL));
    OK(MPI_Win_set_attr(win, key, &deleted));
    CHECK(attribute(win, key) == &deleted);
    OK(MPI_Win_delete_attr(win, key));
    OK(MPI_Win_set_attr(win, key, &deleted));
    OK(MPI_Win_free_keyval(&key));
    OK(MPI_Win_free(&win));
    CHECK_EQ(deleted, 2);
}

static void shared_blocks(void)
{
    MPI_Comm near;
    MPI_Win win;
    MPI_Aint bytes;
    int me, count, unit, *own, *theirs, *end = NULL;
    OK(MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &near));
    OK(MPI_Comm_rank(near, &me));
    OK(MPI_Comm_size(near, &count));
    for (int one_block = 0; one_block < 2; one_block++) {
        OK((one_block ? MPI_Win_allocate_shared : MPI_Win_allocate)(4 * me, 4, MPI_INFO_NULL, near, &own, &win));
        for (int i = 0; i < me; i++)
            own[i] = me;
        OK(MPI_Win_fence(0, win));
        for (int other = 1; other < count && (one_block || is_skein()); other++) {
            OK(MPI_Win_shared_query(win, other, &bytes, &unit, &theirs));
            CHECK(bytes == 4 * other && unit == 4 && theirs[other - 1] == other);
            CHECK(!one_block || other == 1 || theirs == end);
            end = theirs + other;
        }
        if (one_block) {
            OK(MPI_Win_shared_query(win, MPI_PROC_NULL, &bytes, &unit, &theirs));
            CHECK(count == 1 ? bytes == 0 : bytes == 4 && *theirs == 1);
        }
        OK(MPI_Win_free(&win));
    }

    /* Parts that may lie apart get pages of their own, whatever size a page has here. */
    MPI_Info apart;
    OK(MPI_Info_create(&apart));
    OK(MPI_Info_set(apart, "alloc_shared_noncontig", "true"));
    OK(MPI_Win_allocate_shared(4, 4, apart, near, &own, &win));
    OK(MPI_Win_shared_query(win, 0, &bytes, &unit, &theirs));
    if (is_skein())
        CHECK_EQ((char *)own - (char *)theirs, me * sysconf(_SC_PAGESIZE));
    OK(MPI_Win_free(&win));
    OK(MPI_Info_free(&apart));
    OK(MPI_Comm_free(&near));
    if (count < size)
        CHECK_CLASS(MPI_Win_allocate_shared(4, 4, MPI_INFO_NULL, MPI_COMM_WORLD, &own, &win), MPI_ERR_RMA_SHARED);
}

static void attachments(void)
{
    static int apart[4];
    int values[2] = {7, 8}, unit;
    MPI_Aint where[size], bytes;
    MPI_Datatype ends;
    void *base;
    Window w = open_window(DYNAMIC, 64);
    OK(MPI_Win_attach(w.win, &apart[0], sizeof(int)));
    OK(MPI_Win_attach(w.win, &apart[3], sizeof(int)));
    CHECK_CLASS(MPI_Win_attach(w.win, &apart[2], 2 * sizeof(int)), MPI_ERR_RMA_ATTACH);
    CHECK_CLASS(MPI_Win_detach(w.win, &apart[1]), MPI_ERR_BASE);
    CHECK_CLASS(MPI_Win_shared_query(w.win, 0, &bytes, &unit, &base), MPI_ERR_RMA_FLAVOR);
    OK(MPI_Get_address(apart, &where[rank]));
    OK(MPI_Allgather(MPI_IN_PLACE, 0, MPI_AINT, where, 1, MPI_AINT, MPI_COMM_WORLD));
    OK(MPI_Type_vector(2, 1, 3, MPI_INT, &ends));
    OK(MPI_Type_commit(&ends));

    /* Only the target knows what is attached, so the error comes with the flush. */
    OK(MPI_Win_lock_all(0, w.win));
    OK(MPI_Put(values, 2, MPI_INT, NEXT, where[NEXT], 2, MPI_INT, w.win));
    CHECK_CLASS(MPI_Win_flush(NEXT, w.win), MPI_ERR_RMA_RANGE);
    OK(MPI_Get(values, 2, MPI_INT, NEXT, where[NEXT], 2, MPI_INT, w.win));
    CHECK_CLASS(MPI_Win_flush(NEXT, w.win), MPI_ERR_RMA_RANGE);
    OK(MPI_Put(values, 2, MPI_INT, NEXT, where[NEXT], 1, ends, w.win));
    OK(MPI_Win_unlock_all(w.win));
    OK(MPI_Barrier(MPI_COMM_WORLD));
    OK(MPI_Win_detach(w.win, &apart[3]));
    OK(MPI_Win_fence(0, w.win));
    OK(MPI_Accumulate(values, 2, MPI_INT, NEXT, where[NEXT], 1, ends, MPI_SUM, w.win));
    CHECK_CLASS(MPI_Win_fence(0, w.win), MPI_ERR_RMA_RANGE);
    CHECK(apart[0] == 7 && apart[1] == 0 && apart[2] == 0 && apart[3] == 8);
    OK(MPI_Type_free(&ends));
    close_window(&w);
}

static void errors(enum flavor flavor)
{
    Window w = open_window(flavor, 64);
    MPI_Win win = w.win;
    MPI_Datatype down;
    MPI_Aint bytes;
    void *base;
    int x[4] = {0}, unit;
    /* The null rank means rank 0 to everybody, even to those who cannot reach its part. */
    OK(MPI_Win_shared_query(win, MPI_PROC_NULL, &bytes, &unit, &base));
    CHECK_EQ(base == w.base, rank == 0);
    CHECK_CLASS(MPI_Put(x, 1, MPI_INT, NEXT, 0, 1, MPI_INT, win), MPI_ERR_RMA_SYNC);
    CHECK_CLASS(MPI_Win_flush(NEXT, win), MPI_ERR_RMA_SYNC);
    CHECK_CLASS(MPI_Win_unlock(NEXT, win), MPI_ERR_RMA_SYNC);
    CHECK_CLASS(MPI_Win_unlock_all(win), MPI_ERR_RMA_SYNC);
    CHECK_CLASS(MPI_Win_complete(win), MPI_ERR_RMA_SYNC);
    CHECK_CLASS(MPI_Win_wait(win), MPI_ERR_RMA_SYNC);
    CHECK_CLASS(MPI_Win_lock(0, NEXT, 0, win), MPI_ERR_LOCKTYPE);
    CHECK_CLASS(MPI_Win_lock(MPI_LOCK_SHARED, size, 0, win), MPI_ERR_RANK);
    CHECK_CLASS(MPI_Win_lock_all(1, win), MPI_ERR_ASSERT);
    CHECK_CLASS(MPI_Win_attach(win, x, 4), MPI_ERR_RMA_FLAVOR);

    OK(MPI_Win_lock(MPI_LOCK_SHARED, NEXT, 0, win));
    CHECK_CLASS(MPI_Win_lock(MPI_LOCK_SHARED, NEXT, 0, win), MPI_ERR_RMA_SYNC);
    CHECK_CLASS(MPI_Win_lock_all(0, win), MPI_ERR_RMA_SYNC);
    CHECK_CLASS(MPI_Win_fence(0, win), MPI_ERR_RMA_SYNC);
    CHECK_CLASS(MPI_Win_free(&w.win), MPI_ERR_RMA_SYNC);
    if (size > 1)
        CHECK_CLASS(MPI_Get(x, 1, MPI_INT, rank, 0, 1, MPI_INT, win), MPI_ERR_RMA_SYNC);
    OK(MPI_Get(x + 3, 1, MPI_INT, NEXT, 60, 1, MPI_INT, win));
    CHECK_CLASS(MPI_Put(x, 1, MPI_INT, NEXT, 61, 1, MPI_INT, win), MPI_ERR_RMA_RANGE);
    CHECK_CLASS(MPI_Fetch_and_op(x, x + 1, MPI_INT, NEXT, INTPTR_MAX, MPI_SUM, win), MPI_ERR_RMA_RANGE);
    CHECK_CLASS(MPI_Get(x, 1, MPI_INT, NEXT, -1, 1, MPI_INT, win), MPI_ERR_DISP);
    OK(MPI_Type_vector(2, 1, -2, MPI_INT, &down));
    CHECK_CLASS(MPI_Put(x, 2, MPI_INT, NEXT, 8, 1, down, win), MPI_ERR_TYPE);
    OK(MPI_Type_commit(&down));
    CHECK_CLASS(MPI_Put(x, 2, MPI_INT, NEXT, 7, 1, down, win), MPI_ERR_RMA_RANGE);
    OK(MPI_Type_free(&down));
    CHECK_CLASS(MPI_Put(x, 2, MPI_INT, NEXT, 0, 1, MPI_INT, win), MPI_ERR_TRUNCATE);
    CHECK_CLASS(MPI_Put(x, -1, MPI_INT, NEXT, 0, -1, MPI_INT, win), MPI_ERR_COUNT);
    CHECK_CLASS(MPI_Accumulate(x, 1, MPI_INT, NEXT, 0, 1, MPI_FLOAT, MPI_SUM, win), MPI_ERR_TYPE);
    CHECK_CLASS(MPI_Accumulate(x, 1, MPI_FLOAT, NEXT, 0, 1, MPI_FLOAT, MPI_BOR, win), MPI_ERR_OP);
    OK(MPI_Get_accumulate(x, 0, MPI_BYTE, x + 1, 0, MPI_BYTE, NEXT, 0, 0, MPI_BYTE, MPI_SUM, win));
    CHECK_CLASS(MPI_Accumulate(x, 1, MPI_INT, NEXT, 0, 1, MPI_INT, MPI_NO_OP, win), MPI_ERR_OP);
    CHECK_CLASS(MPI_Compare_and_swap(x, x, x + 2, MPI_2INT, NEXT, 0, win), MPI_ERR_TYPE);
    OK(MPI_Win_unlock(NEXT, win));

    OK(MPI_Win_fence(0, win));
    OK(MPI_Get(x, 1, MPI_INT, NEXT, 0, 1, MPI_INT, win));
    CHECK_CLASS(MPI_Win_lock_all(0, win), MPI_ERR_RMA_SYNC);
    OK(MPI_Win_fence(MPI_MODE_NOSUCCEED, win));
    CHECK_CLASS(MPI_Get(x, 1, MPI_INT, NEXT, 0, 1, MPI_INT, win), MPI_ERR_RMA_SYNC);
    close_window(&w);
    CHECK_CLASS(MPI_Win_flush(0, win), MPI_ERR_WIN);
}

static void refused_windows(void)
{
    MPI_Win win;
    void *base;
    CHECK_CLASS(MPI_Win_allocate(-1, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win), MPI_ERR_SIZE);
    CHECK_CLASS(MPI_Win_create(&base, 8, 0, MPI_INFO_NULL, MPI_COMM_WORLD, &win), MPI_ERR_DISP);
    /* One rank's failure is everybody's. */
    MPI_Aint bytes = rank == size - 1 ? INTPTR_MAX / 2 : 8;
    CHECK_CLASS(MPI_Win_allocate(bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win), MPI_ERR_NO_MEM);
    if (all_share_memory())
        CHECK_CLASS(MPI_Win_allocate_shared(bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win), MPI_ERR_NO_MEM);
}

int main(int argc, char **argv)
{
    test_init(&argc, &argv);
    test_return_errors();
    properties();
    shared_blocks();
    if (is_skein()) {
        attachments();
        errors(CREATED);
        errors(ALLOCATED);
        refused_windows();
    }
    return test_finish();
}
