/* MPI and OpenSHMEM in one program. The argument says which starts first and which ends first, as
 * in "sm" for OpenSHMEM and then MPI. The default is "ms". */
#include "shmem_check.h"

enum { BYTES = 100000 };

int main(int argc, char **argv)
{
    static char global[BYTES];
    static long flag;
    const char *order = argc > 1 ? argv[1] : "ms";
    int flagged, mpi_rank, mpi_size, sum;
    MPI_Request request;

    if (order[0] == 's') {
        pe_init();
        OK(MPI_Init(NULL, NULL));
    } else {
        OK(MPI_Init(NULL, NULL));
        pe_init();
    }
    OK(MPI_Comm_rank(MPI_COMM_WORLD, &mpi_rank));
    OK(MPI_Comm_size(MPI_COMM_WORLD, &mpi_size));
    CHECK(mpi_rank == rank && mpi_size == size);

    /* Symmetric memory is an MPI buffer, and a wildcard receive takes nothing of OpenSHMEM's. */
    char *heap = symmetric(BYTES);
    fill_pattern(heap, BYTES, rank);
    OK(MPI_Irecv(global, BYTES, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &request));
    shmem_barrier_all();
    OK(MPI_Test(&request, &flagged, MPI_STATUS_IGNORE));
    CHECK(!flagged);
    shmem_barrier_all();

    /* A wait in either library lets the other's operations through. */
    OK(MPI_Ssend(heap, BYTES, MPI_BYTE, next, 0, MPI_COMM_WORLD));
    shmem_long_atomic_set(&flag, 1, next);
    shmem_long_wait_until(&flag, SHMEM_CMP_EQ, 1);
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    CHECK_PATTERN(global, BYTES, previous);
    shmem_putmem(heap, global, BYTES, previous);
    shmem_quiet();
    OK(MPI_Barrier(MPI_COMM_WORLD));
    CHECK_PATTERN(heap, BYTES, rank);

    /* Either goes on when the other has ended. */
    if (order[1] == 's') {
        shmem_finalize();
        OK(MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD));
        CHECK_EQ(sum, size * (size - 1) / 2);
        OK(MPI_Finalize());
    } else {
        OK(MPI_Finalize());
        CHECK_EQ(shmem_long_atomic_fetch_inc(&flag, next), 1);
        shmem_barrier_all();
        CHECK_EQ(flag, 2);
        shmem_finalize();
    }
    return pe_passed();
}
