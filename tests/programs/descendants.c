/* A rank's children, forked or run anew, which must never act as the rank. */
#include "check.h"

#include <sys/wait.h>

static MPI_Comm copy;
static MPI_Win window;
static char *self;

/* What a program may leave for its exit, and every forked child inherits. */
static void end_mpi(void)
{
    int ended;
    OK(MPI_Finalized(&ended));
    if (ended)
        return;
    OK(MPI_Barrier(copy));
    OK(MPI_Win_free(&window));
    OK(MPI_Comm_free(&copy));
    OK(MPI_Finalize());
}

static void exits(void)
{
    exit(0);
}

static void looks_things_up(void)
{
    int value;
    MPI_Group group;
    OK(MPI_Comm_rank(copy, &value));
    CHECK_EQ(value, rank);
    OK(MPI_Comm_group(MPI_COMM_WORLD, &group));
    OK(MPI_Group_size(group, &value));
    CHECK_EQ(value, size);
}

/* Workers of libraries such as PETSc solve their own problems on MPI_COMM_SELF. */
static void works_alone(void)
{
    int out = 5, in = 0, *cell;
    MPI_Comm own;
    MPI_Request request;
    MPI_Win own_window;
    OK(MPI_Comm_dup(size == 1 ? MPI_COMM_WORLD : MPI_COMM_SELF, &own));
    OK(MPI_Allreduce(&out, &in, 1, MPI_INT, MPI_SUM, own));
    CHECK_EQ(in, 5);
    OK(MPI_Irecv(&in, 1, MPI_INT, 0, 1, MPI_COMM_SELF, &request));
    out = 6;
    OK(MPI_Send(&out, 1, MPI_INT, 0, 1, MPI_COMM_SELF));
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    CHECK_EQ(in, 6);
    OK(MPI_Win_allocate(sizeof *cell, 1, MPI_INFO_NULL, own, &cell, &own_window));
    OK(MPI_Win_free(&own_window));
    CHECK(own_window == MPI_WIN_NULL);
    OK(MPI_Comm_free(&own));
}

static void communicates(void)
{
    int value = -1, next = (rank + 1) % size, flag;
    MPI_Session session;
    test_return_errors();
    OK(MPI_Win_set_errhandler(window, MPI_ERRORS_RETURN));
    CHECK_CLASS(MPI_Send(&value, 1, MPI_INT, next, 0, MPI_COMM_WORLD), MPI_ERR_OTHER);
    CHECK_CLASS(MPI_Recv(&value, 1, MPI_INT, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE),
                MPI_ERR_OTHER);
    CHECK_CLASS(MPI_Iprobe(MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &flag, MPI_STATUS_IGNORE), MPI_ERR_OTHER);
    CHECK_CLASS(MPI_Barrier(MPI_COMM_WORLD), MPI_ERR_OTHER);
    CHECK_CLASS(MPI_Put(&value, 1, MPI_INT, next, 0, 1, MPI_INT, window), MPI_ERR_OTHER);
    CHECK_CLASS(MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_RETURN, &session), MPI_ERR_OTHER);
}

static void aborts(void)
{
    CHECK(freopen("/dev/null", "w", stderr));
    MPI_Abort(MPI_COMM_WORLD, 9);
}

static void runs_a_worker(void)
{
    execl(self, self, "worker", (char *)NULL);
    FAIL("cannot run %s", self);
}

static void runs_a_worker_through_a_shell(void)
{
    execl("/bin/sh", "sh", "-c", "\"$0\" worker && true", self, (char *)NULL);
    FAIL("cannot run a shell");
}

static int status_of(void (*child)(void))
{
    int status;
    pid_t pid = fork();
    if (pid == 0) {
        child();
        _exit(0);
    }
    CHECK_EQ(waitpid(pid, &status, 0), pid);
    CHECK(WIFEXITED(status));
    return WEXITSTATUS(status);
}

/* Only mpirun can tell a worker whose parent has gone. The worker's output ends when it does. */
static void leaves_an_orphan(void)
{
    char command[4096], line[16] = "";
    if (!getenv("SKEIN_SERVER"))
        return;
    snprintf(command, sizeof command, "(while kill -0 $$ 2> /dev/null; do sleep .01; done; '%s' worker && echo alone) &", self);
    FILE *output = popen(command, "r");
    int descriptor = dup(fileno(output));
    CHECK_EQ(pclose(output), 0);
    CHECK_EQ(read(descriptor, line, sizeof line), 6);
    CHECK_STR(line, "alone\n");
    close(descriptor);
}

int main(int argc, char **argv)
{
    int value, *cell;
    self = argv[0];
    test_init(&argc, &argv);
    if (argc > 1) {
        CHECK_EQ(size, 1);
        return MPI_Finalize();
    }
    OK(MPI_Comm_dup(MPI_COMM_WORLD, &copy));
    OK(MPI_Win_allocate(sizeof *cell, 1, MPI_INFO_NULL, copy, &cell, &window));
    *cell = 7;
    OK(MPI_Win_fence(0, window));
    atexit(end_mpi);
    OK(MPI_Send(&rank, 1, MPI_INT, (rank + 1) % size, 0, MPI_COMM_WORLD));

    CHECK_EQ(status_of(exits), 0);
    CHECK_EQ(status_of(looks_things_up), 0);
    CHECK_EQ(status_of(works_alone), 0);
    if (size > 1)
        CHECK_EQ(status_of(communicates), 0);
    CHECK_EQ(status_of(aborts), 9);
    leaves_an_orphan();
    CHECK_EQ(status_of(runs_a_worker), 0);
    CHECK_EQ(status_of(runs_a_worker_through_a_shell), 0);

    OK(MPI_Recv(&value, 1, MPI_INT, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE));
    CHECK_EQ(value, (rank + size - 1) % size);
    OK(MPI_Win_fence(0, window));
    CHECK_EQ(*cell, 7);
    OK(MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &value, MPI_STATUS_IGNORE));
    CHECK(!value);
    end_mpi();
    if (rank == 0)
        CHECK_EQ(status_of(runs_a_worker), 0);
    printf("rank %d of %d passed on %s\n", rank, size, test_library);
    return 0;
}
