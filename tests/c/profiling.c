/* A profiler's MPI_ functions replace the library's, and see only the program's own calls. */
#include "check.h"

static int sends, receives, controls;

int MPI_Send(const void *buf, int count, MPI_Datatype datatype, int dest, int tag, MPI_Comm comm)
{
    sends++;
    return PMPI_Send(buf, count, datatype, dest, tag, comm);
}

int MPI_Irecv(void *buf, int count, MPI_Datatype datatype, int source, int tag, MPI_Comm comm,
              MPI_Request *request)
{
    receives++;
    return PMPI_Irecv(buf, count, datatype, source, tag, comm, request);
}

int MPI_Pcontrol(const int level, ...)
{
    controls += level;
    return PMPI_Pcontrol(level, "any", 1.5);
}

int main(int argc, char **argv)
{
    test_init(&argc, &argv);
    int next = (rank + 1) % size, previous = (rank + size - 1) % size, got = -1;

    MPI_Request request;
    OK(MPI_Irecv(&got, 1, MPI_INT, previous, 0, MPI_COMM_WORLD, &request));
    OK(MPI_Send(&rank, 1, MPI_INT, next, 0, MPI_COMM_WORLD));
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    CHECK_EQ(got, previous);

    /* These send and receive too, but not through the public names. */
    OK(MPI_Sendrecv(&rank, 1, MPI_INT, previous, 1, &got, 1, MPI_INT, next, 1, MPI_COMM_WORLD,
                    MPI_STATUS_IGNORE));
    CHECK_EQ(got, next);
    OK(MPI_Rsend(&rank, 1, MPI_INT, MPI_PROC_NULL, 0, MPI_COMM_WORLD));
    OK(MPI_Pcontrol(3));

    CHECK_EQ(sends, 1);
    CHECK_EQ(receives, 1);
    CHECK_EQ(controls, 3);
    return test_finish();
}
