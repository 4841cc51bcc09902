/* The tool interface: before, during and after MPI. */
#include "p2p.h"
#include <pthread.h>

static MPI_T_pvar_session session;

static MPI_T_cvar_handle control(const char *name, MPI_Datatype expected)
{
    MPI_T_cvar_handle handle;
    MPI_Datatype type;
    int index, count;
    CONTEXT("%s", name);
    OK(MPI_T_cvar_get_index(name, &index));
    OK(MPI_T_cvar_get_info(index, NULL, NULL, NULL, &type, NULL, NULL, NULL, NULL, NULL));
    CHECK(type == expected);
    OK(MPI_T_cvar_handle_alloc(index, NULL, &handle, &count));
    CHECK(type == MPI_CHAR ? count > 100 : count == 1);
    return handle;
}

static int read_int(MPI_T_cvar_handle handle)
{
    int value;
    OK(MPI_T_cvar_read(handle, &value));
    return value;
}

static MPI_T_pvar_handle counter(const char *name, int class)
{
    MPI_T_pvar_handle handle;
    int index, count;
    OK(MPI_T_pvar_get_index(name, class, &index));
    OK(MPI_T_pvar_handle_alloc(session, index, NULL, &handle, &count));
    return handle;
}

static unsigned long long value_of(MPI_T_pvar_handle handle)
{
    unsigned long long value;
    OK(MPI_T_pvar_read(session, handle, &value));
    return value;
}

/* Every variable is in one category, is found by its name, and can be read. */
static void walk(void)
{
    int categories, controls, counters, members[500], found, length, count, class;
    char name[100], value[4096];
    OK(MPI_T_category_get_num(&categories));
    OK(MPI_T_cvar_get_num(&controls));
    OK(MPI_T_pvar_get_num(&counters));
    CHECK_EQ(MPI_T_cvar_get_info(controls, 0, 0, 0, 0, 0, 0, 0, 0, 0), MPI_T_ERR_INVALID_INDEX);
    for (int category = 0; category < categories; category++) {
        int its_controls, its_counters;
        length = sizeof name;
        OK(MPI_T_category_get_info(category, name, &length, 0, 0, &its_controls, &its_counters, 0));
        OK(MPI_T_category_get_index(name, &found));
        CHECK_EQ(found, category);
        OK(MPI_T_category_get_cvars(category, LENGTH(members), members));
        for (int i = 0; i < its_controls; i++, controls--) {
            MPI_T_cvar_handle handle;
            length = sizeof name;
            OK(MPI_T_cvar_get_info(members[i], name, &length, 0, 0, 0, 0, 0, 0, 0));
            CHECK_EQ(length, strlen(name) + 1);
            OK(MPI_T_cvar_get_index(name, &found));
            CHECK_EQ(found, members[i]);
            OK(MPI_T_cvar_handle_alloc(found, NULL, &handle, &count));
            CHECK(count <= (int)sizeof value);
            OK(MPI_T_cvar_read(handle, value));
            OK(MPI_T_cvar_handle_free(&handle));
            CHECK_EQ(MPI_T_cvar_read(handle, value), MPI_T_ERR_INVALID_HANDLE);
        }
        OK(MPI_T_category_get_pvars(category, LENGTH(members), members));
        for (int i = 0; i < its_counters; i++, counters--) {
            length = sizeof name;
            OK(MPI_T_pvar_get_info(members[i], name, &length, 0, &class, 0, 0, 0, 0, 0, 0, 0, 0));
            value_of(counter(name, class));
        }
    }
    CHECK(controls == 0 && counters == 0);
}

static void controls_before_init(void)
{
    MPI_T_cvar_handle handle = control("mpi_yield_when_idle", MPI_INT);
    MPI_T_enum items;
    char text[4096];
    int index, number, length = 4;

    OK(MPI_T_cvar_write(handle, &(int){1}));
    CHECK_EQ(read_int(handle), 1);
    OK(MPI_T_cvar_write(handle, &(int){-1}));
    CHECK_EQ(read_int(handle), -1);
    OK(MPI_T_cvar_get_index("mpi_yield_when_idle", &index));
    OK(MPI_T_cvar_get_info(index, text, &length, 0, 0, &items, NULL, &number, 0, 0));
    CHECK_STR(text, "mpi");
    CHECK(number > 20);
    OK(MPI_T_enum_get_info(items, &number, NULL, NULL));
    CHECK_EQ(number, 3);
    length = sizeof text;
    OK(MPI_T_enum_get_item(items, 2, &number, text, &length));
    CHECK(number == -1 && !strcmp(text, "unset"));

    handle = control("mtl_flowctl_stall", MPI_INT);
    CHECK_EQ(MPI_T_cvar_write(handle, &(int){-3}), MPI_T_ERR_INVALID);
    CHECK_EQ(MPI_T_cvar_write(handle, NULL), MPI_T_ERR_INVALID);
    CHECK_EQ(read_int(handle), 1);
    handle = control("mpi_show_mca_params", MPI_CHAR);
    CHECK_EQ(MPI_T_cvar_write(handle, "everything"), MPI_T_ERR_INVALID);
    OK(MPI_T_cvar_write(handle, "0"));
    OK(MPI_T_cvar_read(handle, text));
    CHECK_STR(text, "0");
    CHECK_EQ(MPI_T_cvar_write(control("plm", MPI_CHAR), "ssh"), MPI_T_ERR_CVAR_SET_NEVER);
    CHECK_EQ(MPI_T_cvar_get_index("no_such", &index), MPI_T_ERR_INVALID_NAME);
}

/* A tool's thread may read while the program, which asked for no threads, is in a call. */
static void *sample(void *handle)
{
    for (int i = 0; i < 20; i++)
        CHECK_EQ(value_of(handle), 3 << 20);
    return NULL;
}

static void queues(void)
{
    MPI_T_pvar_handle posted = counter("mtl_posted_receives", MPI_T_PVAR_CLASS_LEVEL);
    MPI_T_pvar_handle waiting = counter("mtl_unexpected_messages", MPI_T_PVAR_CLASS_LEVEL);
    MPI_T_pvar_handle polls = counter("btl_network_polls", MPI_T_PVAR_CLASS_COUNTER);
    unsigned long long total = 40;
    MPI_Request request;
    pthread_t thread;

    OK(MPI_Irecv(NULL, 0, MPI_INT, 0, 1, MPI_COMM_SELF, &request));
    CHECK_EQ(value_of(posted), 1);
    for (int tag = 1; tag <= 3; tag++)
        OK(MPI_Send(NULL, 0, MPI_INT, 0, tag, MPI_COMM_SELF));
    OK(MPI_Probe(0, 3, MPI_COMM_SELF, MPI_STATUS_IGNORE));
    CHECK(value_of(posted) == 0 && value_of(waiting) >= 2);
    wait_for(&request);
    for (int tag = 2; tag <= 3; tag++)
        OK(MPI_Recv(NULL, 0, MPI_INT, 0, tag, MPI_COMM_SELF, MPI_STATUS_IGNORE));
    CHECK(value_of(waiting) == 0 || size > 1);
    CHECK_EQ(MPI_T_pvar_start(session, posted), MPI_T_ERR_PVAR_NO_STARTSTOP);
    CHECK_EQ(MPI_T_pvar_reset(session, posted), MPI_T_ERR_PVAR_NO_WRITE);

    OK(MPI_T_pvar_write(session, polls, &total));
    OK(MPI_Barrier(WORLD));
    CHECK_EQ(value_of(polls), 40);
    OK(MPI_T_pvar_start(session, MPI_T_PVAR_ALL_HANDLES));
    OK(pthread_create(&thread, NULL, sample, counter("mtl_unexpected_limit", MPI_T_PVAR_CLASS_SIZE)));
    for (int i = 0; i < 20; i++)
        OK(MPI_Barrier(WORLD));
    OK(pthread_join(thread, NULL));
    OK(MPI_T_pvar_stop(session, polls));
    OK(MPI_T_pvar_readreset(session, polls, &total));
    CHECK(total >= 40 && value_of(polls) == 0);
    OK(MPI_T_pvar_handle_free(session, &polls));
    CHECK(polls == MPI_T_PVAR_HANDLE_NULL);
}

int main(int argc, char **argv)
{
    MPI_T_event_registration registration;
    unsigned long budget = 3 << 20;
    int number;

    CHECK_EQ(MPI_T_cvar_get_num(&number), MPI_T_ERR_NOT_INITIALIZED);
    for (int i = 0; i < 2; i++)
        OK(MPI_T_init_thread(MPI_THREAD_MULTIPLE, &number));
    CHECK_EQ(number, MPI_THREAD_MULTIPLE);
    OK(MPI_T_finalize());
    OK(MPI_T_pvar_session_create(&session));
    controls_before_init();
    MPI_T_cvar_handle handle = control("mtl_flowctl_budget", MPI_UNSIGNED_LONG);
    OK(MPI_T_cvar_write(handle, &budget));

    test_init(&argc, &argv);
    CHECK_EQ(MPI_T_cvar_write(handle, &budget), MPI_T_ERR_CVAR_SET_NOT_NOW);
    walk();
    queues();
    OK(MPI_T_event_get_num(&number));
    CHECK_EQ(number, 0);
    CHECK_EQ(MPI_T_event_handle_alloc(0, NULL, MPI_INFO_NULL, &registration), MPI_T_ERR_INVALID_INDEX);
    test_finish();

    budget = 0;
    OK(MPI_T_cvar_read(handle, &budget));
    CHECK_EQ(budget, 3 << 20);
    OK(MPI_T_pvar_session_free(&session));
    CHECK_EQ(MPI_T_pvar_start(session, MPI_T_PVAR_ALL_HANDLES), MPI_T_ERR_INVALID_SESSION);
    OK(MPI_T_finalize());
    CHECK_EQ(MPI_T_finalize(), MPI_T_ERR_NOT_INITIALIZED);
    return 0;
}
