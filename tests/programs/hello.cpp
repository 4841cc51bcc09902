// Needs the C++ library, and mpi.h with C linkage.
#include "check.h"

#include <numeric>
#include <vector>

int main(int argc, char **argv)
{
    test_init(&argc, &argv);
    std::vector<int> ranks(size), expected(size);
    std::iota(expected.begin(), expected.end(), 0);
    OK(MPI_Allgather(&rank, 1, MPI_INT, ranks.data(), 1, MPI_INT, MPI_COMM_WORLD));
    CHECK(ranks == expected);
    return test_finish();
}
