/* A function that is not implemented refuses through the error handler, which is fatal given argv[1]. */
#include "p2p.h"

int main(int argc, char **argv)
{
    MPI_Request request = MPI_REQUEST_NULL;

    test_init(&argc, &argv);
    if (argc == 1)
        test_return_errors();
    CHECK_CLASS(MPIX_Isend_enqueue(&rank, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, &request),
                MPI_ERR_UNSUPPORTED_OPERATION);
    CHECK_CLASS(MPIX_Waitall_enqueue(1, &request, MPI_STATUSES_IGNORE), MPI_ERR_UNSUPPORTED_OPERATION);
    return test_finish();
}
