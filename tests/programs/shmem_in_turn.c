/* shmem_in_turn mpi|shmem: finalises the library that is named before it initialises the other. */
#include <mpi.h>
#include <shmem.h>
#include <stdio.h>

static int count_ranks(void)
{
    int count = 1;
    MPI_Init(NULL, NULL);
    MPI_Allreduce(MPI_IN_PLACE, &count, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    MPI_Finalize();
    return count;
}

static int count_pes(void)
{
    static int count;
    shmem_init();
    for (int pe = 0; pe < shmem_n_pes(); pe++)
        shmem_int_atomic_inc(&count, pe);
    shmem_finalize();
    return count;
}

int main(int argc, char **argv)
{
    int mpi_first = argc > 1 && argv[1][0] == 'm';
    int first = mpi_first ? count_ranks() : count_pes();
    int second = mpi_first ? count_pes() : count_ranks();
    printf("%d and %d\n", first, second);
    return 0;
}
