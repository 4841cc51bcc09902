/* Solves the wave equation on a periodic membrane, and survives being killed:
 *
 *     mpirun -n 4 --checkpoint-dir snapshots --checkpoint-every 0.5 ./wave [STEPS]
 *
 * The scheme (leapfrog) damps nothing, so one wrong bit at any step changes the final digest. */
#include <inttypes.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ROWS = 32, COLUMNS = 128 }; /* the size of each rank's strip */

/* Holds all that a restart needs. Rows 0 and ROWS + 1 of a time level are halo rows. */
static struct {
    uint64_t step;
    double levels[2][ROWS + 2][COLUMNS];
} state;

static void pluck(int rank)
{
    for (int i = 1; i <= ROWS; i++)
        for (int j = 0; j < COLUMNS; j++) {
            double height = i * (ROWS - i) * j * (COLUMNS - j) / (1e6 * (rank + 1));
            state.levels[0][i][j] = state.levels[1][i][j] = height;
        }
}

/* Advances by one step, which overwrites the previous time level with the next. */
static void advance(int above, int below)
{
    double(*now)[COLUMNS] = state.levels[state.step % 2];
    double(*other)[COLUMNS] = state.levels[1 - state.step % 2];

    MPI_Sendrecv(now[1], COLUMNS, MPI_DOUBLE, above, 0, now[ROWS + 1], COLUMNS, MPI_DOUBLE, below, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Sendrecv(now[ROWS], COLUMNS, MPI_DOUBLE, below, 1, now[0], COLUMNS, MPI_DOUBLE, above, 1,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    for (int i = 1; i <= ROWS; i++)
        for (int j = 0; j < COLUMNS; j++) {
            int left = (j + COLUMNS - 1) % COLUMNS, right = (j + 1) % COLUMNS;
            double around = now[i - 1][j] + now[i + 1][j] + now[i][left] + now[i][right];
            other[i][j] = now[i][j] - other[i][j] + around / 4;
        }
    state.step++;
}

static uint64_t digest(int rank)
{
    uint64_t hash = (uint64_t)rank, bits;
    for (int i = 1; i <= ROWS; i++)
        for (int j = 0; j < COLUMNS; j++) {
            memcpy(&bits, &state.levels[state.step % 2][i][j], sizeof bits);
            hash = (hash ^ hash >> 32 ^ bits) * 0x9e3779b97f4a7c15u;
        }
    return hash;
}

int main(int argc, char **argv)
{
    int rank, size, restored, taken;
    uint64_t steps = 1000000, mine, all;
    char *end = "";

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (argc > 1)
        steps = strtoull(argv[1], &end, 10);
    if (*end) {
        fprintf(stderr, "%s is not a number of steps\n", argv[1]);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }

    MPIX_Checkpoint_protect("state", &state, sizeof state);
    MPIX_Checkpoint_restore(&restored);
    if (!restored)
        pluck(rank);
    if (rank == 0) {
        printf("starting at step %" PRIu64 "\n", state.step);
        fflush(stdout);
    }

    while (state.step < steps) {
        advance((rank + size - 1) % size, (rank + 1) % size);
        MPIX_Checkpoint_poll(&taken); /* no message is in flight here */
    }

    mine = digest(rank);
    MPI_Reduce(&mine, &all, 1, MPI_UINT64_T, MPI_BXOR, 0, MPI_COMM_WORLD);
    if (rank == 0) {
        printf("digest %016" PRIx64 "\n", all);
        fflush(stdout);
    }
    MPI_Finalize();
    return 0;
}
