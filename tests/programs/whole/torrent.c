/* Writes more than any pipe holds with one call, and fails if that call is cut short. */
#include <mpi.h>
#include <stdlib.h>
#include <unistd.h>

enum { BYTES = 50000000 };

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    char *lines = calloc(BYTES, 1);
    for (int at = 0; at < BYTES; at += 1 << 20)
        lines[at] = '\n';
    return write(STDOUT_FILENO, lines, BYTES) != BYTES || MPI_Finalize();
}
