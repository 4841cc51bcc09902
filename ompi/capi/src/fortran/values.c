/* Scratch memory, and arrays of numbers. */

#include <stdio.h>

#include "fortran.h"

void out_of_memory(void) {
    fputs("skein: no memory is left for the arguments of a Fortran call\n", stderr);
    PMPI_Abort(MPI_COMM_WORLD, MPI_ERR_NO_MEM);
    abort();
}

/* Zeroed memory. It ends the job if there is none, as the core library does. */
void *allocate(size_t count, size_t size) {
    void *memory = calloc(count ? count : 1, size);
    if (!memory) out_of_memory();
    return memory;
}

/* Copies integers into an array of addresses. A negative count is left for the C function to refuse. */
MPI_Aint *widened(const int *values, int count) {
    MPI_Aint *wide = allocate(count < 0 ? 0 : count, sizeof *wide);
    for (int i = 0; i < count; i++) wide[i] = values[i];
    return wide;
}

/* Converts the indices that MPI_Waitsome or a call like it gave, if `code` says that it gave any. */
void count_from_one(int *indices, int count, int code) {
    if (code != MPI_SUCCESS && code != MPI_ERR_IN_STATUS) return;
    for (int i = 0; i < count; i++) indices[i]++;
}
