/* Every rank exchanges argv[1] bytes with every other, by a collective and by plain messages. */
#include "p2p.h"

int main(int argc, char **argv)
{
    test_init(&argc, &argv);
    size_t bytes = atoi(argv[1]);
    char *out = test_alloc(size * bytes), *in = test_alloc(size * bytes);
    MPI_Request *requests = test_alloc(2 * size * sizeof *requests);
    int sum;

    for (int peer = 0; peer < size; peer++)
        fill_pattern(out + peer * bytes, bytes, seed_of(rank, peer));
    OK(MPI_Alltoall(out, bytes, MPI_BYTE, in, bytes, MPI_BYTE, WORLD));
    for (int peer = 0; peer < size; peer++)
        CHECK_PATTERN(in + peer * bytes, bytes, seed_of(peer, rank));

    memset(in, 0, size * bytes);
    for (int peer = 0; peer < size; peer++) {
        OK(MPI_Isend(out + peer * bytes, bytes, MPI_BYTE, peer, 0, WORLD, &requests[peer]));
        OK(MPI_Irecv(in + peer * bytes, bytes, MPI_BYTE, peer, 0, WORLD, &requests[size + peer]));
    }
    OK(MPI_Waitall(2 * size, requests, MPI_STATUSES_IGNORE));
    for (int peer = 0; peer < size; peer++)
        CHECK_PATTERN(in + peer * bytes, bytes, seed_of(peer, rank));

    for (int round = 0; round < 20; round++) {
        OK(MPI_Allreduce(&(int){rank + round}, &sum, 1, MPI_INT, MPI_SUM, WORLD));
        CHECK_EQ(sum, size * (size - 1) / 2 + size * round);
        OK(MPI_Barrier(WORLD));
    }
    return test_finish();
}
