/* A floating-point reduction gives the same bits every time, on a new communicator and on one that
 * has been used often enough to get shared memory. */
#include "p2p.h"

enum { ROUNDS = 10 };

static void check(int count, int in_place, int root)
{
    size_t bytes = count * sizeof(double);
    double *input = test_alloc(bytes), *output = test_alloc(bytes), *first = test_alloc(bytes);
    uint64_t seed = seed_of(rank, count);
    int gets_result = root < 0 || root == rank;
    MPI_Comm comm;
    CONTEXT("%d doubles, in place %d, root %d", count, in_place, root);
    for (int i = 0; i < count; i++)
        input[i] = 1.0 / (1 + random_below(&seed, 1 << 20));
    OK(MPI_Comm_dup(WORLD, &comm));
    for (int round = 0; round < ROUNDS; round++) {
        const void *from = in_place && gets_result ? MPI_IN_PLACE : input;
        memcpy(output, input, bytes);
        if (root < 0)
            OK(MPI_Allreduce(from, output, count, MPI_DOUBLE, MPI_SUM, comm));
        else
            OK(MPI_Reduce(from, output, count, MPI_DOUBLE, MPI_SUM, root, comm));
        if (round == 0)
            memcpy(first, output, bytes);
        CHECK(!gets_result || !memcmp(first, output, bytes));
    }
    if (root < 0) {
        OK(MPI_Bcast(first, count, MPI_DOUBLE, 0, comm));
        CHECK(!memcmp(first, output, bytes));
    }
    OK(MPI_Comm_free(&comm));
    free(input), free(output), free(first);
}

int main(int argc, char **argv)
{
    const int counts[] = {100, 2047, 2048, 20011};
    test_init(&argc, &argv);
    for (int i = 0; i < LENGTH(counts); i++) {
        check(counts[i], 0, -1);
        check(counts[i], 1, -1);
        check(counts[i], i % 2, size - 1);
    }
    return test_finish();
}
