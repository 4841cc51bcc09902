/* What the benchmarks of MPI share. Include it first. */
#include "common.h"

#include <mpi.h>

#define WORLD MPI_COMM_WORLD

/* Learns this rank's place, and says which library runs how many ranks. */
static inline void introduce(void) {
    char version[MPI_MAX_LIBRARY_VERSION_STRING];
    int length;
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    MPI_Get_library_version(version, &length);
    if (rank == 0) printf("library %.*s\nresult ranks %d\n", (int)strcspn(version, ",\n"), version, size);
}

/* Sums of small whole numbers are exact in any order. */
VECTORISED static inline void fill_doubles(double *to, int n, int first) {
    for (int i = 0; i < n; i++) to[i] = first + i;
}

VECTORISED static inline void check_doubles(const double *got, int n, int first, int slope) {
    uint64_t wrong = 0;
    for (int i = 0; i < n; i++) {
        double expected = first + i * slope;
        uint64_t a, b;
        memcpy(&a, &got[i], 8);
        memcpy(&b, &expected, 8);
        wrong |= a ^ b;
    }
    if (wrong) die("WRONG DATA");
}
