/* One message past 2 GiB, from rank 0 to rank 1. */
#include "p2p.h"

int main(int argc, char **argv)
{
    const int count = (1 << 28) + 1001;
    uint64_t *words = test_alloc(count * sizeof *words);
    MPI_Status status;
    MPI_Count bytes;
    int received;

    test_init(&argc, &argv);
    if (rank == 0) {
        for (int i = 0; i < count; i++)
            words[i] = ~(uint64_t)i;
        OK(MPI_Send(words, count, MPI_UINT64_T, 1, 0, WORLD));
    } else {
        OK(MPI_Recv(words, count, MPI_UINT64_T, 0, 0, WORLD, &status));
        OK(MPI_Get_count(&status, MPI_UINT64_T, &received));
        CHECK_EQ(received, count);
        CHECK_EQ(bytes_of(&status), MPI_UNDEFINED);
        OK(MPI_Get_elements_x(&status, MPI_BYTE, &bytes));
        CHECK_EQ(bytes, count * sizeof *words);
        for (int i = 0; i < count; i++)
            CHECK(words[i] == ~(uint64_t)i);
    }
    return test_finish();
}
