/* Spawns copies of itself. The first argument says what to try; children get theirs from it. */
#include "check.h"

#include <limits.h>
#include <pthread.h>
#include <signal.h>

static char self[PATH_MAX];

static int attribute(int key)
{
    int *value, found;
    OK(MPI_Comm_get_attr(MPI_COMM_WORLD, key, &value, &found));
    CHECK(found);
    return *value;
}

static MPI_Info hint(const char *key, const char *value)
{
    MPI_Info info;
    OK(MPI_Info_create(&info));
    OK(MPI_Info_set(info, key, value));
    return info;
}

static MPI_Comm spawn(char *role, int count, MPI_Comm comm)
{
    char *words[] = {role, NULL};
    MPI_Comm children;
    OK(MPI_Comm_spawn(self, words, count, MPI_INFO_NULL, 0, comm, &children, MPI_ERRCODES_IGNORE));
    return children;
}

/* Every pair trades short and long messages, and collectives and derived communicators work. */
static void exercise(MPI_Comm all)
{
    enum { LONG = 300000 };
    int me, count, sum, near;
    char *out = test_alloc(LONG), *in = test_alloc(LONG);
    void *base;
    MPI_Comm half, shared;
    MPI_Win window;
    OK(MPI_Comm_rank(all, &me));
    OK(MPI_Comm_size(all, &count));
    fill_pattern(out, LONG, me);
    for (int step = 1; step < count; step++)
        for (int bytes = 8; bytes <= LONG; bytes += LONG - 8) {
            int from = (me + count - step) % count;
            OK(MPI_Sendrecv(out, bytes, MPI_BYTE, (me + step) % count, 0, in, bytes, MPI_BYTE, from,
                            0, all, MPI_STATUS_IGNORE));
            CHECK_PATTERN(in, bytes, from);
        }
    OK(MPI_Allreduce(&me, &sum, 1, MPI_INT, MPI_SUM, all));
    CHECK_EQ(sum, count * (count - 1) / 2);
    OK(MPI_Bcast(out, LONG, MPI_BYTE, count - 1, all));
    CHECK_PATTERN(out, LONG, count - 1);
    OK(MPI_Comm_split(all, me % 2, 0, &half));
    OK(MPI_Allreduce(&me, &sum, 1, MPI_INT, MPI_MIN, half));
    CHECK_EQ(sum, me % 2);
    OK(MPI_Comm_split_type(all, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &shared));
    OK(MPI_Comm_size(shared, &near));
    CHECK(near <= size);
    OK(MPI_Win_allocate_shared(8, 1, MPI_INFO_NULL, shared, &base, &window));
    OK(MPI_Win_free(&window));
    OK(MPI_Comm_free(&shared));
    OK(MPI_Comm_free(&half));
    free(out);
    free(in);
}

/* A window outlives its communicator, and counts the members of both jobs. */
static void share_counter(MPI_Comm all)
{
    int count, one = 1, *counter;
    MPI_Comm copy;
    MPI_Win win;
    OK(MPI_Comm_size(all, &count));
    OK(MPI_Comm_dup(all, &copy));
    OK(MPI_Win_allocate(sizeof(int), sizeof(int), MPI_INFO_NULL, copy, &counter, &win));
    OK(MPI_Comm_free(&copy));
    *counter = 0;
    OK(MPI_Barrier(all));
    for (int target = 0; target < count; target++) {
        OK(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, win));
        OK(MPI_Accumulate(&one, 1, MPI_INT, target, 0, 1, MPI_INT, MPI_SUM, win));
        OK(MPI_Win_unlock(target, win));
    }
    OK(MPI_Barrier(all));
    CHECK_EQ(*counter, count);
    OK(MPI_Win_free(&win));
}

/* Each member reads what its neighbour has written. */
static void share_file(MPI_Comm all)
{
    int me, count, got = -1;
    MPI_File file;
    OK(MPI_Comm_rank(all, &me));
    OK(MPI_Comm_size(all, &count));
    int last = (me + count - 1) % count;
    OK(MPI_File_open(all, "shared", MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE,
                     MPI_INFO_NULL, &file));
    OK(MPI_File_set_atomicity(file, 1));
    OK(MPI_File_write_ordered(file, &me, 1, MPI_INT, MPI_STATUS_IGNORE));
    OK(MPI_Barrier(all));
    OK(MPI_File_read_at_all(file, last * sizeof me, &got, 1, MPI_INT, MPI_STATUS_IGNORE));
    CHECK_EQ(got, last);
    OK(MPI_File_close(&file));
}

static MPI_Comm merge(MPI_Comm inter, int high)
{
    MPI_Comm all;
    OK(MPI_Intercomm_merge(inter, high, &all));
    exercise(all);
    share_counter(all);
    return all;
}

static void work_together(MPI_Comm *inter, int high)
{
    MPI_Comm all = merge(*inter, high);
    OK(MPI_Comm_free(&all));
    OK(MPI_Comm_disconnect(inter));
    CHECK(*inter == MPI_COMM_NULL);
}

/* Two programs, their arguments and directories, from a root that alone has the arguments. */
static void two_programs(void)
{
    char *commands[] = {self, strrchr(self, '/') + 1}, directory[PATH_MAX];
    char *first[] = {"first", "a b", "", NULL}, *second[] = {"second", NULL};
    char **words[] = {first, second};
    int counts[] = {1, 2}, codes[] = {-1, -1, -1, -1}, remote, universe;
    MPI_Comm children;
    snprintf(directory, sizeof directory, "%.*s", (int)(commands[1] - self), self);
    MPI_Info infos[] = {hint("wdir", "/usr"), hint("path", directory)};
    if (rank == size - 1)
        OK(MPI_Comm_spawn_multiple(2, commands, words, counts, infos, rank, MPI_COMM_WORLD,
                                   &children, codes));
    else
        OK(MPI_Comm_spawn_multiple(-1, NULL, NULL, NULL, NULL, size - 1, MPI_COMM_WORLD, &children,
                                   codes));
    for (int at = 0; at < 4; at++)
        CHECK_EQ(codes[at], at < 3 ? MPI_SUCCESS : -1);
    OK(MPI_Comm_remote_size(children, &remote));
    CHECK_EQ(remote, 3);
    OK(MPI_Bcast(&universe, 1, MPI_INT, 0, children));
    CHECK(universe >= 3 && universe >= attribute(MPI_UNIVERSE_SIZE));
    work_together(&children, 0);
}

static void one_of_two(MPI_Comm parent, int argc, char **argv)
{
    char name[MPI_MAX_OBJECT_NAME], directory[PATH_MAX];
    int length, universe = attribute(MPI_UNIVERSE_SIZE), is_first = !strcmp(argv[1], "first");
    CHECK(size == 3 && is_first == (rank == 0) && argc == (is_first ? 4 : 2));
    CHECK_EQ(atoi(getenv("OMPI_COMM_WORLD_RANK")), rank);
    CHECK_EQ(attribute(MPI_APPNUM), !is_first);
    CHECK_EQ(!strcmp(getcwd(directory, sizeof directory), "/usr"), is_first);
    CHECK(!is_first || (!strcmp(argv[2], "a b") && !strcmp(argv[3], "")));
    OK(MPI_Comm_get_name(parent, name, &length));
    CHECK_STR(name, "MPI_COMM_PARENT");
    OK(MPI_Bcast(&universe, 1, MPI_INT, rank == 0 ? MPI_ROOT : MPI_PROC_NULL, parent));
    work_together(&parent, 1);
    OK(MPI_Comm_get_parent(&parent));
    CHECK(parent == MPI_COMM_NULL);
}

/* None of these ends the job, or leaves a process. */
static void refusals(void)
{
    char *commands[] = {self, "./missing"}, *role[] = {"idle", NULL}, **words[] = {role, role};
    int codes[3], counts[] = {2, 1};
    MPI_Info infos[] = {MPI_INFO_NULL, MPI_INFO_NULL};
    MPI_Info bad[] = {hint("wdir", "/missing"), hint("host", "nowhere")};
    MPI_Comm none, world = MPI_COMM_WORLD;
    for (int at = 0; at < 3; at++) {
        commands[1] = (char *[]){"./missing", "/dev/null", "true"}[at];
        CHECK_CLASS(MPI_Comm_spawn_multiple(2, commands, words, counts, infos, 0, world, &none, codes),
                    MPI_ERR_SPAWN);
        CHECK(none == MPI_COMM_NULL && test_class(codes[2]) == MPI_ERR_SPAWN);
    }
    for (int at = 0; at < LENGTH(bad); at++)
        CHECK_CLASS(MPI_Comm_spawn(self, role, 1, bad[at], 0, world, &none, codes), MPI_ERR_SPAWN);
    CHECK_CLASS(MPI_Comm_spawn(self, role, -1, infos[0], 0, world, &none, codes),
                rank == 0 ? MPI_ERR_ARG : MPI_ERR_SPAWN);
    CHECK_CLASS(MPI_Comm_spawn(self, role, 1, infos[0], size, world, &none, codes), MPI_ERR_ROOT);
    CHECK_CLASS(MPI_Comm_disconnect(&world), MPI_ERR_COMM);
}

/* MPI_Intercomm_create joins those that have never met. Nobody disconnects. */
static void join_strangers(MPI_Comm local, MPI_Comm bridge, int leader, int high)
{
    MPI_Comm inter;
    OK(MPI_Intercomm_create(local, 0, bridge, leader, 7, &inter));
    merge(inter, high);
}

/* Only the leaders know both groups: the parents' leader has spawned alone. The last communicator is
 * made of groups whose members have parted. */
static void join_groups(MPI_Comm leaders, int high)
{
    MPI_Group own, remote = MPI_GROUP_NULL, both;
    MPI_Comm inter, all;
    MPI_Errhandler fatal = MPI_ERRORS_ARE_FATAL;
    OK(MPI_Comm_group(MPI_COMM_WORLD, &own));
    if (!high && rank == 0)
        OK(MPI_Comm_remote_group(leaders, &remote));
    /* The children's leader alone meets all parents. */
    if (!high || rank == 0) {
        OK(MPI_Intercomm_create(high ? MPI_COMM_SELF : MPI_COMM_WORLD, 0, leaders, 0, 7, &inter));
        if (high)
            OK(MPI_Comm_remote_group(inter, &remote));
        OK(MPI_Comm_disconnect(&inter));
    }
    if (high || rank == 0)
        OK(MPI_Comm_disconnect(&leaders));
    OK(MPI_Intercomm_create_from_groups(own, 0, remote, 0, "two", MPI_INFO_NULL, fatal, &inter));
    all = merge(inter, high);
    OK(MPI_Comm_group(all, &both));
    OK(MPI_Comm_disconnect(&all));
    OK(MPI_Comm_disconnect(&inter));
    OK(MPI_Comm_create_from_group(both, "one", MPI_INFO_NULL, fatal, &all));
    exercise(all);
    share_counter(all);
    share_file(all);
    OK(MPI_Comm_disconnect(&all));
}

/* Children say one word and end, without disconnecting. */
static void *spawn_brief_jobs(void *comm)
{
    for (int round = 0; round < 3; round++) {
        int word = 0;
        MPI_Comm children = spawn("brief", 1, *(MPI_Comm *)comm);
        OK(MPI_Bcast(&word, 1, MPI_INT, 0, children));
        CHECK_EQ(word, 42);
        OK(MPI_Comm_free(&children));
    }
    return NULL;
}

static void spawn_in_threads(void)
{
    pthread_t threads[3];
    MPI_Comm comms[3];
    for (int at = 0; at < LENGTH(threads); at++) {
        OK(MPI_Comm_dup(at ? MPI_COMM_WORLD : MPI_COMM_SELF, &comms[at]));
        CHECK(!pthread_create(&threads[at], NULL, spawn_brief_jobs, &comms[at]));
    }
    for (int at = 0; at < LENGTH(threads); at++)
        CHECK(!pthread_join(threads[at], NULL));
}

/* The child of the first attempt is killed, after a snapshot has been refused. */
static void recover(void)
{
    static int saved;
    int restored;
    OK(MPIX_Checkpoint_protect("saved", &saved, sizeof saved));
    OK(MPIX_Checkpoint_restore(&restored));
    CHECK_EQ(saved, restored);
    saved = 1;
    /* The second waits until the first is on disk. */
    for (int count = 0; count < 2 && !restored; count++)
        OK(MPIX_Checkpoint());
    MPI_Comm children = spawn(restored ? "survivor" : "victim", 1, MPI_COMM_WORLD);
    saved = 2;
    OK(MPIX_Checkpoint());
    work_together(&children, 0);
}

/* Two jobs part, and find each other again by a published name. */
static void meet_by_name(MPI_Comm inter, int serves)
{
    char port[MPI_MAX_PORT_NAME] = "", name[64];
    int id = getpid();
    MPI_Comm again;
    OK(MPI_Bcast(&id, 1, MPI_INT, !serves ? 0 : rank == 0 ? MPI_ROOT : MPI_PROC_NULL, inter));
    snprintf(name, sizeof name, "family %d", id);
    if (serves && rank == 0) {
        OK(MPI_Open_port(MPI_INFO_NULL, port));
        OK(MPI_Publish_name(name, MPI_INFO_NULL, port));
    }
    OK(MPI_Comm_disconnect(&inter));
    if (!serves && rank == 0)
        OK(MPI_Lookup_name(name, MPI_INFO_NULL, port));
    OK((serves ? MPI_Comm_accept : MPI_Comm_connect)(port, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &again));
    work_together(&again, serves);
}

static void child(MPI_Comm parent, int argc, char **argv)
{
    const char *role = argv[1];
    char host[MPI_MAX_PROCESSOR_NAME];
    int length;
    if (!strcmp(role, "first") || !strcmp(role, "second")) {
        one_of_two(parent, argc, argv);
    } else if (!strcmp(role, "middle")) {
        MPI_Comm below = spawn("last", 1, MPI_COMM_WORLD);
        join_strangers(merge(below, 0), parent, 0, 1);
    } else if (!strcmp(role, "last")) {
        join_strangers(merge(parent, 1), MPI_COMM_NULL, 0, 1);
    } else if (!strcmp(role, "server")) {
        meet_by_name(parent, 1);
    } else if (!strcmp(role, "groups")) {
        join_groups(parent, 1);
    } else if (!strcmp(role, "brief")) {
        OK(MPI_Bcast(&(int){42}, 1, MPI_INT, MPI_ROOT, parent));
    } else if (!strcmp(role, "survivor")) {
        OK(MPIX_Checkpoint());
        work_together(&parent, 1);
    } else if (!strcmp(role, "victim")) {
        merge(parent, 1);
        raise(SIGKILL);
    } else if (!strcmp(role, "where")) {
        OK(MPI_Get_processor_name(host, &length));
        printf("child %d on %s\n", rank, host);
        work_together(&parent, 1);
    } else if (!strcmp(role, "kill")) {
        raise(SIGKILL);
    } else if (!strcmp(role, "abort")) {
        MPI_Abort(MPI_COMM_WORLD, 9);
    } else if (!strcmp(role, "late")) {
        OK(MPI_Comm_disconnect(&parent));
        OK(MPI_Finalize());
        usleep(200000);
        exit(7);
    } else {
        puts("waiting");
        fflush(stdout);
        MPI_Recv(NULL, 0, MPI_INT, 0, 0, parent, MPI_STATUS_IGNORE);
    }
}

int main(int argc, char **argv)
{
    MPI_Comm parent, children;
    CHECK(readlink("/proc/self/exe", self, sizeof self - 1) > 0);
    int provided, threads = argc > 1 && !strcmp(argv[1], "threads");
    OK(MPI_Init_thread(&argc, &argv, threads ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &provided));
    test_started();
    OK(MPI_Comm_get_parent(&parent));
    if (parent != MPI_COMM_NULL) {
        child(parent, argc, argv);
        return MPI_Finalize();
    }
    if (argc == 1) {
        test_return_errors();
        refusals();
        two_programs();
        join_strangers(MPI_COMM_WORLD, rank ? MPI_COMM_NULL : spawn("middle", 1, MPI_COMM_SELF), 0, 0);
        meet_by_name(spawn("server", 2, MPI_COMM_WORLD), 0);
        join_groups(rank ? MPI_COMM_NULL : spawn("groups", 2, MPI_COMM_SELF), 0);
    } else if (threads) {
        spawn_in_threads();
    } else if (!strcmp(argv[1], "recover")) {
        recover();
    } else if (!strcmp(argv[1], "where")) {
        /* Each further pair of arguments is a count and a list of hosts. */
        test_return_errors();
        for (int at = 2; at < argc; at += 2) {
            char *words[] = {"where", NULL}, why[MPI_MAX_ERROR_STRING];
            MPI_Info info = *argv[at + 1] ? hint("host", argv[at + 1]) : MPI_INFO_NULL;
            int length, code = MPI_Comm_spawn(self, words, atoi(argv[at]), info, 0, MPI_COMM_WORLD,
                                              &children, MPI_ERRCODES_IGNORE);
            if (code == MPI_SUCCESS) {
                work_together(&children, 0);
            } else {
                CHECK_EQ(test_class(code), MPI_ERR_SPAWN);
                OK(MPI_Error_string(code, why, &length));
                printf("refused: %s\n", why);
            }
        }
    } else {
        children = spawn(argv[1], 1, MPI_COMM_WORLD);
        if (!strcmp(argv[1], "late"))
            OK(MPI_Comm_disconnect(&children));
        else
            MPI_Recv(NULL, 0, MPI_INT, 0, 0, children, MPI_STATUS_IGNORE);
    }
    return test_finish();
}
