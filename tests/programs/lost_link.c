/* Four ranks on two hosts, which lose each other once the file "cut" exists. The argument says what they do then. */
#include "p2p.h"

#define LOST(call) CHECK_CLASS(call, MPI_ERR_PROC_ABORTED)

static char data[1 << 20];

static void announce(const char *mode, const char *event)
{
    char name[64];
    snprintf(name, sizeof name, "%s.%s.%d", mode, event, rank);
    CHECK(fclose(fopen(name, "w")) == 0);
}

static void await_file(const char *name)
{
    while (access(name, F_OK) != 0)
        usleep(10000);
}

/* Every call that needs the lost peer fails, and those with the neighbour on this host go on. */
static void every_call_fails(MPI_Comm comm, MPI_Win win)
{
    int far = rank ^ 2, near = rank ^ 1, value = rank, flag;
    MPI_Request requests[2];
    MPI_Status statuses[2];
    OK(MPI_Irecv(&flag, 1, MPI_INT, far, 1, comm, &requests[0]));
    OK(MPI_Isend(data, sizeof data, MPI_BYTE, far, 0, comm, &requests[1]));
    CHECK_CLASS(MPI_Waitall(2, requests, statuses), MPI_ERR_IN_STATUS);
    LOST(statuses[0].MPI_ERROR);
    LOST(statuses[1].MPI_ERROR);
    LOST(MPI_Send(&value, 1, MPI_INT, far, 0, comm));
    LOST(MPI_Recv(&flag, 1, MPI_INT, far, 0, comm, MPI_STATUS_IGNORE));
    LOST(MPI_Recv(&flag, 1, MPI_INT, MPI_ANY_SOURCE, 0, comm, MPI_STATUS_IGNORE));
    LOST(MPI_Sendrecv_replace(&value, 1, MPI_INT, far, 0, MPI_PROC_NULL, 0, comm, MPI_STATUS_IGNORE));
    LOST(MPI_Probe(far, 0, comm, MPI_STATUS_IGNORE));
    LOST(MPI_Iprobe(far, 0, comm, &flag, MPI_STATUS_IGNORE));

    int code = MPI_SUCCESS;
    OK(MPI_Irecv(data, 1, MPI_BYTE, far, 0, comm, &requests[0]));
    for (flag = 0; !flag;)
        code = MPI_Test(&requests[0], &flag, MPI_STATUS_IGNORE);
    LOST(code);

    MPI_Comm copy;
    LOST(MPI_Barrier(comm));
    LOST(MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, comm));
    LOST(MPI_Ibcast(&value, 1, MPI_INT, 0, comm, &requests[0]));
    LOST(MPI_Comm_dup(comm, &copy));
    LOST(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, far, 0, win));
    LOST(MPI_Win_lock_all(0, win));
    /* The failed calls have left no lock and no epoch behind. */
    OK(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, near, 0, win));
    LOST(MPI_Win_unlock(near, win));
    OK(MPI_Sendrecv_replace(&value, 1, MPI_INT, near, 2, near, 2, comm, MPI_STATUS_IGNORE));
    CHECK_EQ(value, near);
}

int main(int argc, char **argv)
{
    test_init(&argc, &argv);
    const char *mode = argv[1];
    int value = 1;
    MPI_Comm comm;
    MPI_Win win;
    OK(MPI_Comm_dup(WORLD, &comm));
    OK(MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL));
    OK(MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN));
    OK(MPI_Win_create(data, sizeof data, 1, MPI_INFO_NULL, comm, &win));
    OK(MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN));
    for (int round = 0; round < 20; round++)
        OK(MPI_Barrier(comm));
    announce(mode, "ready");
    await_file("cut");

    if (strcmp(mode, "errors") == 0) {
        every_call_fails(comm, win);
        announce(mode, "done");
        await_file("finish");
    } else if (strcmp(mode, "collective") == 0) {
        /* Only the leaders notice. The others must not get a sum, and so they never send. */
        LOST(MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, comm));
        announce(mode, "done");
        MPI_Recv(&value, 1, MPI_INT, rank ^ 1, 0, comm, MPI_STATUS_IGNORE);
        FAIL("a receive that nobody serves has returned");
    } else {
        MPI_Request request;
        OK(MPI_Issend(&value, 1, MPI_INT, rank ^ 2, 0, WORLD, &request));
        MPI_Waitall(1, &request, MPI_STATUSES_IGNORE);
        FAIL("a fatal handler has returned");
    }
    MPI_Finalize();
    FAIL("MPI_Finalize has returned without the other host");
}
