/* Two PEs keep puts, gets, atomics and MPI's messages under way, and check them all. PE 0 makes the
 * file "running" after the first round. They end two rounds after the file "stop" has appeared. */
#include "shmem_check.h"

enum { LONG = 150000, SHORT = 200, PIECES = 8 };

static char longs[LONG], shorts[PIECES][SHORT], source[LONG];
static long counter;

int main(void)
{
    static char out[LONG], in[LONG], fetched[LONG], piece[SHORT];
    pe_init();
    OK(MPI_Init(NULL, NULL));
    for (int round = 0, left = 2; left; round++) {
        MPI_Request requests[2];
        CONTEXT("round %d", round);
        fill_pattern(out, LONG, 2 * round + rank);
        memcpy(source, out, LONG);
        shmem_barrier_all();

        OK(MPI_Irecv(in, LONG, MPI_BYTE, previous, 0, MPI_COMM_WORLD, &requests[0]));
        OK(MPI_Isend(out, LONG, MPI_BYTE, next, 0, MPI_COMM_WORLD, &requests[1]));
        shmem_getmem_nbi(fetched, source, LONG, next);
        shmem_putmem_nbi(longs, out, LONG, next);
        for (int i = 0; i < PIECES; i++) {
            /* The second put must win. */
            shmem_putmem(shorts[i], out, SHORT, next);
            shmem_fence();
            fill_pattern(piece, SHORT, round + i);
            shmem_putmem(shorts[i], piece, SHORT, next);
            CHECK_EQ(shmem_long_atomic_fetch_inc(&counter, next), round * PIECES + i);
            OK(MPI_Send(&(int){round + i}, 1, MPI_INT, next, 1, MPI_COMM_WORLD));
        }
        OK(MPI_Waitall(2, requests, MPI_STATUSES_IGNORE));
        shmem_barrier_all();

        CHECK_PATTERN(in, LONG, 2 * round + previous);
        CHECK_PATTERN(longs, LONG, 2 * round + previous);
        CHECK_PATTERN(fetched, LONG, 2 * round + next);
        for (int i = 0, got; i < PIECES; i++) {
            CHECK_PATTERN(shorts[i], SHORT, round + i);
            OK(MPI_Recv(&got, 1, MPI_INT, previous, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE));
            CHECK_EQ(got, round + i);
        }
        int stop = rank == 0 && access("stop", F_OK) == 0;
        OK(MPI_Bcast(&stop, 1, MPI_INT, 0, MPI_COMM_WORLD));
        left -= stop;
        if (rank == 0 && round == 0)
            CHECK(fclose(fopen("running", "w")) == 0);
    }
    OK(MPI_Finalize());
    return pe_finish();
}
