/* Rank 1 commits the fault named by argv[1], while rank 0 sleeps and the others wait for it in MPI. */
#include "p2p.h"

#include <signal.h>

static const char *fault;

static int is(const char *name)
{
    return strcmp(fault, name) == 0;
}

static void commit_fault(void)
{
    int values[2] = {0};
    MPI_Request request;
    printf("last words\n");
    if (is("exit"))
        exit(3);
    if (is("no-finalize"))
        exit(0);
    if (is("abort"))
        MPI_Abort(WORLD, 7);
    if (is("segv"))
        raise(SIGSEGV);
    if (is("bad-rank"))
        MPI_Send(values, 1, MPI_INT, 99, 0, WORLD);
    if (is("bad-count"))
        MPI_Recv(values, -5, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
    if (is("truncate")) {
        MPI_Isend(values, 2, MPI_INT, rank, 0, WORLD, &request);
        MPI_Recv(values, 1, MPI_INT, rank, 0, WORLD, MPI_STATUS_IGNORE);
    }
    if (is("second-init"))
        MPI_Init(NULL, NULL);
    if (!is("hang"))
        FAIL("survived %s", fault);
}

/* Rank 0 asks for too much memory and handles the error, so another rank reports it. */
static void allocate_huge_window(void)
{
    void *base;
    MPI_Win win;
    if (rank == 0)
        test_return_errors();
    MPI_Win_allocate_shared(rank == 0 ? (MPI_Aint)1 << 55 : 8, 1, MPI_INFO_NULL, WORLD, &base, &win);
}

int main(int argc, char **argv)
{
    fault = argv[1];
    if (is("before-init"))
        MPI_Barrier(WORLD);
    test_init(&argc, &argv);
    if (is("after-finalize")) {
        OK(MPI_Finalize());
        MPI_Barrier(WORLD);
        return 0;
    }
    OK(MPI_Barrier(WORLD));
    if (is("huge-window"))
        allocate_huge_window();
    if (is("hang")) {
        printf("ready\n");
        fflush(stdout);
    }
    if (rank == 1 % size)
        commit_fault();
    if (rank == 0)
        sleep(999);
    OK(MPI_Barrier(WORLD));
    return test_finish();
}
