/* `patient FILE`: reads a number from the file, and keeps summing it over the ranks until the file
 * `go` is there. Rank 0 says when it has begun, and the sum at the end. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    int rank, own[2] = {0, 0}, sums[2] = {0, 0};
    FILE *input = fopen(argv[1], "r");
    if (!input || fscanf(input, "%d", &own[0]) != 1 || fclose(input) != 0)
        return 2;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0)
        puts("ready");
    fflush(stdout);
    while (!sums[1]) {
        usleep(10000);
        own[1] = access("go", F_OK) == 0;
        MPI_Allreduce(own, sums, 2, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    }
    if (rank == 0)
        printf("sum %d\n", sums[0]);
    fflush(stdout);
    return MPI_Finalize();
}
