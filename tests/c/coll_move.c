/* Every collective that moves data: all roots, in place, v forms, and layouts that differ. */
#include "coll_move.h"

#include <time.h>

static void every_choice(struct team *world)
{
    static const int counts[] = {0, 6, 66, 2400};
    for (int i = 0; i < LENGTH(counts); i++)
        for (int root = 0; root < size; root++)
            for (int choice = 0; choice < 8; choice++)
                check_all_moving(world, (struct call){
                    .count = counts[i], .root = root,
                    .in_place = choice & 1, .ragged = choice >> 1 & 1, .wide = choice >> 2,
                    .send = &layouts[(rank + choice) % 3], .recv = &layouts[(rank + root + i) % 3]});
}

/* The ranks of one host share a clock. */
static void barrier_waits_for_the_last_rank(void)
{
    CONTEXT("barrier");
    for (int late = 0; late < size; late++) {
        struct timespec now;
        if (rank == late)
            usleep(5000);
        clock_gettime(CLOCK_MONOTONIC, &now);
        long long last_arrival = now.tv_sec * 1000000000LL + now.tv_nsec;
        OK(MPI_Barrier(MPI_COMM_WORLD));
        clock_gettime(CLOCK_MONOTONIC, &now);
        OK(MPI_Bcast(&last_arrival, 1, MPI_LONG_LONG, late, MPI_COMM_WORLD));
        CHECK(now.tv_sec * 1000000000LL + now.tv_nsec >= last_arrival);
    }
}

static void bcast_only_reads_the_root(void)
{
    static const unsigned char constant[300000] = {1, [sizeof constant - 1] = 2};
    unsigned char *copy = test_alloc(sizeof constant);
    CONTEXT("bcast of constant memory");
    OK(MPI_Bcast(rank ? copy : (void *)constant, sizeof constant, MPI_BYTE, 0, MPI_COMM_WORLD));
    CHECK(rank == 0 || !memcmp(copy, constant, sizeof constant));
    free(copy);
}

static void bcast_from_absolute_addresses(void)
{
    int number = rank ? 0 : 7;
    double *real = test_alloc(sizeof *real);
    MPI_Aint addresses[2];
    MPI_Datatype both;
    CONTEXT("bcast at MPI_BOTTOM");
    *real = rank ? 0 : 2.5;
    OK(MPI_Get_address(&number, &addresses[0]));
    OK(MPI_Get_address(real, &addresses[1]));
    OK(MPI_Type_create_struct(2, (int[]){1, 1}, addresses, (MPI_Datatype[]){MPI_INT, MPI_DOUBLE}, &both));
    OK(MPI_Type_commit(&both));
    OK(MPI_Bcast(MPI_BOTTOM, 1, both, 0, MPI_COMM_WORLD));
    CHECK(number == 7 && *real == 2.5);
    OK(MPI_Type_free(&both));
    free(real);
}

/* The ranks' blocks interleave in the receive buffer. */
static void allgather_into_columns(void)
{
    enum { ROWS = 4 };
    int own[ROWS], matrix[ROWS][size];
    MPI_Datatype strided, column;
    CONTEXT("allgather into columns");
    for (int row = 0; row < ROWS; row++)
        own[row] = 100 * row + rank;
    OK(MPI_Type_vector(ROWS, 1, size, MPI_INT, &strided));
    OK(MPI_Type_create_resized(strided, 0, sizeof(int), &column));
    OK(MPI_Type_commit(&column));
    OK(MPI_Allgather(own, ROWS, MPI_INT, matrix, 1, column, MPI_COMM_WORLD));
    for (int at = 0; at < ROWS * size; at++)
        CHECK_EQ(matrix[at / size][at % size], 100 * (at / size) + at % size);
    OK(MPI_Type_free(&strided));
    OK(MPI_Type_free(&column));
}

int main(int argc, char **argv)
{
    test_init(&argc, &argv);
    layouts_init();
    struct team world = team_of(MPI_COMM_WORLD, 0);
    every_choice(&world);
    barrier_waits_for_the_last_rank();
    bcast_only_reads_the_root();
    bcast_from_absolute_addresses();
    allgather_into_columns();
    return test_finish();
}
