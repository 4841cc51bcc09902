/* Integrates 4 / (1 + x^2) from 0 to 1, with the intervals distributed cyclically among the ranks. */
#include <mpi.h>
#include <stdio.h>

int main(int argc, char **argv)
{
    const int intervals = 1000000;
    int rank, size, length;
    char library[MPI_MAX_LIBRARY_VERSION_STRING];
    double part = 0, pi;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);

    for (int i = rank; i < intervals; i += size) {
        double x = (i + 0.5) / intervals;
        part += 4 / (1 + x * x) / intervals;
    }
    printf("rank %d of %d: my part is %.6f\n", rank, size, part);
    MPI_Reduce(&part, &pi, 1, MPI_DOUBLE, MPI_SUM, 0, MPI_COMM_WORLD);

    if (rank == 0) {
        MPI_Get_library_version(library, &length);
        printf("pi is about %.10f, says %s\n", pi, library);
    }
    MPI_Finalize();
    return 0;
}
