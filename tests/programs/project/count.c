/* Prints the number of ranks, as they add it up. */
#include <mpi.h>
#include <stdio.h>

int main(void)
{
    int ranks = 1;
    MPI_Init(NULL, NULL);
    MPI_Allreduce(MPI_IN_PLACE, &ranks, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    printf("%d\n", ranks);
    return MPI_Finalize();
}
