/* `stencil STEPS`: heat on a grid of rows, with no code for snapshots. At any moment it has halos
 * under way, messages that nobody has asked for yet, and a collective half done. */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A row is too long to be sent eagerly. */
enum { WIDTH = 12000, ROWS = 6, SUMS = 5000 };

static uint64_t mix(uint64_t digest, const void *bytes, size_t len)
{
    for (size_t at = 0; at < len; at++)
        digest = (digest ^ ((const unsigned char *)bytes)[at]) * 0x100000001b3;
    return digest;
}

int main(int argc, char **argv)
{
    int rank, size;
    MPI_Init(&argc, &argv);
    MPI_Comm ring, half;
    MPI_Comm_dup(MPI_COMM_WORLD, &ring);
    MPI_Comm_rank(ring, &rank);
    MPI_Comm_size(ring, &size);
    int up = (rank + size - 1) % size, down = (rank + 1) % size;
    MPI_Datatype column;
    MPI_Type_vector(ROWS, 1, WIDTH, MPI_DOUBLE, &column);
    MPI_Type_commit(&column);

    double(*old)[WIDTH] = calloc(ROWS + 2, sizeof *old), (*new)[WIDTH] = calloc(ROWS + 2, sizeof *new);
    static double sums[SUMS];
    for (int row = 1; row <= ROWS; row++)
        for (int at = 0; at < WIDTH; at++)
            old[row][at] = (rank * 31 + row * 7 + at) % 101 / 3.0;
    uint64_t digest = 0;
    double last = MPI_Wtime();
    for (long step = 0, steps = atol(argv[1]); step < steps; step++) {
        MPI_Request requests[6];
        double edge[ROWS], heat = 0, total;
        long most, own = step * rank;
        MPI_Isend(&old[1][step % WIDTH], 1, column, down, 2, ring, &requests[0]);
        MPI_Isend(old[1], WIDTH, MPI_DOUBLE, up, 0, ring, &requests[1]);
        MPI_Isend(old[ROWS], WIDTH, MPI_DOUBLE, down, 1, ring, &requests[2]);
        MPI_Irecv(old[0], WIDTH, MPI_DOUBLE, up, 1, ring, &requests[3]);
        MPI_Iallreduce(&own, &most, 1, MPI_LONG, MPI_MAX, ring, &requests[4]);
        for (int row = 2; row < ROWS; row++)
            for (int at = 1; at < WIDTH - 1; at++)
                new[row][at] = (old[row - 1][at] + old[row + 1][at] + old[row][at - 1] + old[row][at + 1]) / 4;
        MPI_Irecv(old[ROWS + 1], WIDTH, MPI_DOUBLE, down, 0, ring, &requests[5]);
        MPI_Status statuses[6];
        MPI_Waitall(6, requests, statuses);
        for (int row = 1; row <= ROWS; row += ROWS - 1)
            for (int at = 1; at < WIDTH - 1; at++)
                heat += new[row][at] = (old[row - 1][at] + old[row + 1][at] + old[row][at]) / 3;
        MPI_Allreduce(&heat, &total, 1, MPI_DOUBLE, MPI_SUM, ring);
        MPI_Recv(edge, ROWS, MPI_DOUBLE, MPI_ANY_SOURCE, 2, ring, MPI_STATUS_IGNORE);
        MPI_Allreduce(new[1], sums, SUMS, MPI_DOUBLE, MPI_SUM, ring);
        MPI_Bcast(new[2], WIDTH, MPI_DOUBLE, step % size, ring);
        new[3][1 + step % 99] += total / 1e6 + edge[step % ROWS] + sums[step % SUMS] + most % 3;
        if (step % 16 == 0) {
            MPI_Comm_split(ring, rank % 2, rank, &half);
            MPI_Allreduce(MPI_IN_PLACE, &new[4][1], 1, MPI_DOUBLE, MPI_SUM, half);
            MPI_Comm_free(&half);
        }
        digest = mix(mix(digest, &total, sizeof total), edge, sizeof edge);
        double(*spare)[WIDTH] = old, now = MPI_Wtime();
        old = new, new = spare;
        if (now < last)
            MPI_Abort(ring, 3);
        last = now;
    }
    digest = mix(digest, old[1], ROWS * sizeof *old);
    MPI_Allreduce(MPI_IN_PLACE, &digest, 1, MPI_UINT64_T, MPI_SUM, ring);
    if (rank == 0)
        printf("digest %016llx\n", (unsigned long long)digest);
    fflush(stdout);
    return MPI_Finalize();
}
