/* The least that shows a working job: a ring and a sum. With an argument, it asks for the highest
 * thread level. */
#include "p2p.h"

int main(int argc, char **argv)
{
    int provided, value, sum;
    OK(MPI_Init_thread(&argc, &argv, argc > 1 ? MPI_THREAD_MULTIPLE : MPI_THREAD_FUNNELED, &provided));
    test_started();
    CHECK_EQ(provided, argc > 1 ? MPI_THREAD_MULTIPLE : MPI_THREAD_FUNNELED);
    OK(MPI_Sendrecv(&rank, 1, MPI_INT, NEXT, 0, &value, 1, MPI_INT, PREVIOUS, 0, WORLD, MPI_STATUS_IGNORE));
    CHECK_EQ(value, PREVIOUS);
    OK(MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, WORLD));
    CHECK_EQ(sum, size * (size - 1) / 2);
    return test_finish();
}
