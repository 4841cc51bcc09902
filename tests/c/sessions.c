/* Sessions before, beside and after MPI_Init; communicators from groups; their buffers. */
#include "p2p.h"
#include <pthread.h>
#include <sched.h>

enum { THREADS = 3 };

static int errors, last_error;

static void note_error(MPI_Session *session, int *code, ...)
{
    (void)session;
    errors++;
    last_error = *code;
}

static MPI_Session open_session(void)
{
    MPI_Session session;
    OK(MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_RETURN, &session));
    return session;
}

static MPI_Comm comm_of(MPI_Session session, const char *set, const char *tag)
{
    MPI_Group group;
    MPI_Comm comm;
    OK(MPI_Group_from_session_pset(session, set, &group));
    OK(MPI_Comm_create_from_group(group, tag, MPI_INFO_NULL, MPI_ERRORS_RETURN, &comm));
    OK(MPI_Group_free(&group));
    return comm;
}

static void check_sum(MPI_Comm comm, int value, int expected)
{
    OK(MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, comm));
    CHECK_EQ(value, expected);
}

static void use_and_close(MPI_Session session, const char *tag, int value)
{
    MPI_Comm comm = comm_of(session, "mpi://WORLD", tag);
    OK(MPI_Comm_rank(comm, &rank));
    OK(MPI_Comm_size(comm, &size));
    check_sum(comm, value, value * size);
    OK(MPI_Comm_free(&comm));
    OK(MPI_Session_finalize(&session));
    CHECK(session == MPI_SESSION_NULL);
}

static void *in_thread(void *number)
{
    char tag[] = {'a' + (intptr_t)number, 0};
    use_and_close(open_session(), tag, tag[0]);
    return NULL;
}

static void check_hint(MPI_Info info, const char *key, const char *expected)
{
    char value[64];
    int length = sizeof value, found;
    OK(MPI_Info_get_string(info, key, &length, value, &found));
    CHECK(found);
    CHECK_STR(value, expected);
    OK(MPI_Info_free(&info));
}

static void sets_and_errors(void)
{
    MPI_Session session;
    MPI_Errhandler handler;
    MPI_Info info;
    MPI_Group group;
    char name[MPI_MAX_PSET_NAME_LEN];
    int sets, known = 0;

    OK(MPI_Session_create_errhandler(note_error, &handler));
    OK(MPI_Info_create(&info));
    OK(MPI_Info_set(info, "thread_level", "many"));
    CHECK_CLASS(MPI_Session_init(info, handler, &session), MPI_ERR_ARG);
    CHECK_EQ(errors, 1);
    OK(MPI_Info_set(info, "thread_level", "MPI_THREAD_MULTIPLE"));
    OK(MPI_Session_init(info, handler, &session));
    OK(MPI_Info_free(&info));
    OK(MPI_Session_get_info(session, &info));
    check_hint(info, "thread_level", "MPI_THREAD_MULTIPLE");

    OK(MPI_Session_get_num_psets(session, MPI_INFO_NULL, &sets));
    for (int n = 0; n < sets; n++) {
        int length = 0;
        OK(MPI_Session_get_nth_pset(session, MPI_INFO_NULL, n, &length, NULL));
        OK(MPI_Session_get_nth_pset(session, MPI_INFO_NULL, n, &length, name));
        CHECK_EQ(length, strlen(name) + 1);
        known += !strcmp(name, "mpi://WORLD") || !strcmp(name, "mpi://SELF");
    }
    CHECK_EQ(known, 2);
    OK(MPI_Session_get_pset_info(session, "mpi://WORLD", &info));
    snprintf(name, sizeof name, "%d", size);
    check_hint(info, "mpi_size", name);
    CHECK_CLASS(MPI_Group_from_session_pset(session, "mpi://NONE", &group), MPI_ERR_ARG);
    CHECK_EQ(errors, 2);
    CHECK_CLASS(last_error, MPI_ERR_ARG);
    OK(MPI_Session_finalize(&session));
    OK(MPI_Errhandler_free(&handler));
}

static MPI_Group every_other(MPI_Group all, int first)
{
    MPI_Group half;
    OK(MPI_Group_range_incl(all, 1, (int[][3]){{first, size - 1, 2}}, &half));
    return half;
}

static void from_groups(MPI_Session session)
{
    MPI_Group all;
    MPI_Comm twins[2], inter;
    int flag, ours, theirs, place;

    /* The same tag and group give another context each time. */
    for (int i = 0; i < 2; i++)
        twins[i] = comm_of(session, "mpi://WORLD", "twin");
    for (int i = 0; i < 2; i++)
        OK(MPI_Send(&i, 1, MPI_INT, NEXT, 0, twins[i]));
    for (int i = 1; i >= 0; i--) {
        OK(MPI_Recv(&flag, 1, MPI_INT, PREVIOUS, 0, twins[i], MPI_STATUS_IGNORE));
        CHECK_EQ(flag, i);
        CHECK_CLASS(MPI_Send(&i, 1, MPI_INT, size, 0, twins[i]), MPI_ERR_RANK);
        OK(MPI_Comm_free(&twins[i]));
    }
    OK(MPI_Comm_create_from_group(MPI_GROUP_EMPTY, "", MPI_INFO_NULL, MPI_ERRORS_RETURN, &inter));
    CHECK(inter == MPI_COMM_NULL);
    if (size == 1)
        return;

    OK(MPI_Group_from_session_pset(session, "mpi://WORLD", &all));
    MPI_Group near = every_other(all, rank % 2), far = every_other(all, 1 - rank % 2);
    OK(MPI_Group_size(near, &ours));
    OK(MPI_Group_size(far, &theirs));
    OK(MPI_Group_rank(near, &place));
    CHECK_CLASS(MPI_Comm_create_from_group(far, "", MPI_INFO_NULL, MPI_ERRORS_RETURN, &inter),
                MPI_ERR_GROUP);
    for (int last = 0; last < 2; last++) {
        int leader = last * (ours - 1);
        OK(MPI_Intercomm_create_from_groups(near, leader, place == leader ? far : MPI_GROUP_NULL,
                                            last * (theirs - 1), "halves", MPI_INFO_NULL,
                                            MPI_ERRORS_RETURN, &inter));
        int one = 1, sum;
        OK(MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, inter));
        CHECK_EQ(sum, theirs);
        OK(MPI_Comm_free(&inter));
    }
    OK(MPI_Group_free(&near));
    OK(MPI_Group_free(&far));
    OK(MPI_Group_free(&all));
}

/* A send takes its communicator's buffer, or else its session's, or else the process's. */
static void buffers(MPI_Session session)
{
    enum { ROOM = LARGEST + MPI_BSEND_OVERHEAD };
    char *room = test_alloc(ROOM), *bytes = test_alloc(LARGEST), small[MPI_BSEND_OVERHEAD];
    MPI_Comm parent = comm_of(session, "mpi://WORLD", "buffers"), comm;
    MPI_Request flush;
    void *address;
    int length, done;

    OK(MPI_Comm_dup(parent, &comm));
    fill_pattern(bytes, LARGEST, rank);
    CHECK_CLASS(MPI_Bsend(bytes, LARGEST, MPI_BYTE, NEXT, 0, comm), MPI_ERR_BUFFER);
    OK(MPI_Session_attach_buffer(session, room, ROOM));
    CHECK_CLASS(MPI_Session_attach_buffer(session, room, ROOM), MPI_ERR_BUFFER);
    CHECK_CLASS(MPI_Bsend(bytes, LARGEST, MPI_BYTE, NEXT, 0, WORLD), MPI_ERR_BUFFER);
    OK(MPI_Comm_attach_buffer(comm, small, sizeof small));
    CHECK_CLASS(MPI_Bsend(bytes, LARGEST, MPI_BYTE, NEXT, 0, comm), MPI_ERR_BUFFER);
    OK(MPI_Comm_detach_buffer(comm, &address, &length));
    CHECK(address == small && length == sizeof small);
    OK(MPI_Bsend(bytes, LARGEST, MPI_BYTE, NEXT, 0, comm));
    OK(MPI_Session_iflush_buffer(session, &flush));
    OK(MPI_Test(&flush, &done, MPI_STATUS_IGNORE));
    CHECK(!done || size == 1);
    OK(MPI_Barrier(comm));
    OK(MPI_Recv(bytes, LARGEST, MPI_BYTE, PREVIOUS, 0, comm, MPI_STATUS_IGNORE));
    CHECK_PATTERN(bytes, LARGEST, PREVIOUS);
    wait_for(&flush);

    /* A flush does not wait for later messages. */
    OK(MPI_Comm_attach_buffer(comm, MPI_BUFFER_AUTOMATIC, 0));
    OK(MPI_Bsend(bytes, LARGEST, MPI_BYTE, NEXT, 1, comm));
    OK(MPI_Comm_iflush_buffer(comm, &flush));
    OK(MPI_Bsend(bytes, LARGEST, MPI_BYTE, NEXT, 2, comm));
    OK(MPI_Recv(bytes, LARGEST, MPI_BYTE, PREVIOUS, 1, comm, MPI_STATUS_IGNORE));
    wait_for(&flush);
    OK(MPI_Buffer_iflush(&flush));
    wait_for(&flush);
    OK(MPI_Recv(bytes, LARGEST, MPI_BYTE, PREVIOUS, 2, comm, MPI_STATUS_IGNORE));
    OK(MPI_Comm_flush_buffer(comm));
    OK(MPI_Comm_detach_buffer(comm, &address, &length));
    CHECK(address == MPI_BUFFER_AUTOMATIC);
    OK(MPI_Session_flush_buffer(session));
    OK(MPI_Session_detach_buffer(session, &address, &length));
    CHECK(address == room && length == ROOM);
    OK(MPI_Comm_free(&comm));
    OK(MPI_Comm_free(&parent));
    free(room);
    free(bytes);
}

static int split_size(MPI_Comm comm, int type, const char *key, const char *value)
{
    MPI_Info info;
    MPI_Comm part;
    int members = 0;
    OK(MPI_Info_create(&info));
    OK(MPI_Info_set(info, key, value));
    OK(MPI_Comm_split_type(comm, type, 0, info, &part));
    OK(MPI_Info_free(&info));
    if (part != MPI_COMM_NULL) {
        OK(MPI_Comm_size(part, &members));
        OK(MPI_Comm_free(&part));
    }
    return members;
}

/* Each rank binds itself to one CPU, and must find those on its host that chose the same. */
static void resources(void)
{
    const char *kind = "mpi_hw_resource_type";
    cpu_set_t before, one;
    MPI_Comm host;
    MPI_Info info;
    int cpu = -1, neighbours, sharing = 0, cpus[size];

    CHECK_EQ(split_size(WORLD, MPI_COMM_TYPE_RESOURCE_GUIDED, "mpi_pset_name", "mpi://WORLD"), size);
    CHECK_EQ(split_size(WORLD, MPI_COMM_TYPE_RESOURCE_GUIDED, "mpi_pset_name", "mpi://SELF"), 1);
    OK(sched_getaffinity(0, sizeof before, &before));
    if (split_size(WORLD, MPI_COMM_TYPE_HW_GUIDED, kind, "hwloc://PU") > 0)
        CHECK_EQ(CPU_COUNT(&before), 1);
    for (int skip = rank % CPU_COUNT(&before); skip >= 0; skip -= !!CPU_ISSET(cpu, &before))
        cpu++;
    CPU_ZERO(&one);
    CPU_SET(cpu, &one);
    OK(sched_setaffinity(0, sizeof one, &one));
    OK(MPI_Get_hw_resource_info(&info));
    check_hint(info, "hwloc://Core", "true");
    OK(MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host));
    OK(MPI_Comm_size(host, &neighbours));
    OK(MPI_Allgather(&cpu, 1, MPI_INT, cpus, 1, MPI_INT, host));
    for (int i = 0; i < neighbours; i++)
        sharing += cpus[i] == cpu;
    CHECK_EQ(split_size(WORLD, MPI_COMM_TYPE_HW_GUIDED, kind, "hwloc://PU"), sharing);
    int unguided = split_size(host, MPI_COMM_TYPE_HW_UNGUIDED, "unused", "hint");
    CHECK(sharing == neighbours ? unguided == 0 : sharing <= unguided && unguided < neighbours);
    OK(sched_setaffinity(0, sizeof before, &before));
    OK(MPI_Comm_free(&host));
}

int main(int argc, char **argv)
{
    pthread_t threads[THREADS];
    int flag;

    for (intptr_t i = 0; i < THREADS; i++)
        OK(pthread_create(&threads[i], NULL, in_thread, (void *)i));
    for (int i = 0; i < THREADS; i++)
        OK(pthread_join(threads[i], NULL));
    /* One rank goes on alone, while none has a session open. */
    for (int i = 0; i < 2 && rank == 0; i++) {
        MPI_Session alone = open_session();
        MPI_Comm self = comm_of(alone, "mpi://SELF", "alone");
        check_sum(self, 7, 7);
        OK(MPI_Comm_free(&self));
        OK(MPI_Session_finalize(&alone));
    }
    sets_and_errors();
    OK(MPI_Initialized(&flag));
    CHECK(!flag);

    MPI_Session session = open_session();
    test_init(&argc, &argv);
    test_return_errors();
    from_groups(session);
    buffers(session);
    resources();
    OK(MPI_Finalize());
    OK(MPI_Finalized(&flag));
    CHECK(flag);
    use_and_close(session, "through the end", 2);
    use_and_close(open_session(), "after the end", 3);
    printf("rank %d of %d passed on %s\n", rank, size, test_library);
    return 0;
}
