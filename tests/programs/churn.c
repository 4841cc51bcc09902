/* All ranks trade checked messages of every size, and sum them up, until the file "stop" exists.
 * Rank 0 makes the file "running" once every connection is in use. */
#include "p2p.h"

enum { LONGEST = 1500000, BURST = 20 };

static int length(int round, int from, int to)
{
    static const int longest[] = {40, 3000, 100000, LONGEST};
    uint64_t seed = (uint64_t)round << 32 | from << 16 | to;
    return random_below(&seed, longest[round % LENGTH(longest)]);
}

int main(int argc, char **argv)
{
    test_init(&argc, &argv);
    char *out = test_alloc(LONGEST), *in = test_alloc(LONGEST);
    for (int round = 0, stop = 0; !stop; round++) {
        for (int step = 1; step < size; step++) {
            int to = (rank + step) % size, from = (rank + size - step) % size, bytes;
            MPI_Status status;
            CONTEXT("round %d, from %d", round, from);
            for (int i = 0; i < BURST; i++)
                OK(MPI_Send(&(int){round * BURST + i}, 1, MPI_INT, to, 1, WORLD));
            fill_pattern(out, length(round, rank, to), round + rank);
            OK(MPI_Sendrecv(out, length(round, rank, to), MPI_BYTE, to, 0, in, LONGEST, MPI_BYTE, from,
                            0, WORLD, &status));
            OK(MPI_Get_count(&status, MPI_BYTE, &bytes));
            CHECK_EQ(bytes, length(round, from, rank));
            CHECK_PATTERN(in, bytes, round + from);
            for (int i = 0, got; i < BURST; i++) {
                OK(MPI_Recv(&got, 1, MPI_INT, from, 1, WORLD, MPI_STATUS_IGNORE));
                CHECK_EQ(got, round * BURST + i);
            }
        }
        int sums[2] = {round + rank, rank == 0 && access("stop", F_OK) == 0};
        OK(MPI_Allreduce(MPI_IN_PLACE, sums, 2, MPI_INT, MPI_SUM, WORLD));
        CHECK_EQ(sums[0], round * size + size * (size - 1) / 2);
        stop = sums[1];
        if (rank == 0 && round == 0)
            CHECK(fclose(fopen("running", "w")) == 0);
    }
    return test_finish();
}
