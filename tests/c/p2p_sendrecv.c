/* MPI_Sendrecv and MPI_Sendrecv_replace, round a ring and along a chain with open ends. */
#include "p2p.h"

static const int sizes[] = SOME_SIZES;
static char *out, *in;

static void shift(int bytes, int to, int from)
{
    int source = from == MPI_PROC_NULL ? from : MPI_ANY_SOURCE;
    MPI_Status statuses[2];

    CONTEXT("%d bytes to %d and from %d", bytes, to, from);
    fill_pattern(out, bytes, rank);
    fill_pattern(in, bytes, rank);
    OK(MPI_Sendrecv(out, bytes, MPI_BYTE, to, rank, in, LARGEST, MPI_BYTE, source, MPI_ANY_TAG,
                    WORLD, &statuses[0]));
    OK(MPI_Sendrecv_replace(out, bytes, MPI_BYTE, to, rank, from, MPI_ANY_TAG, WORLD, &statuses[1]));
    for (int i = 0; i < 2; i++) {
        if (from == MPI_PROC_NULL)
            CHECK_STATUS(statuses[i], MPI_PROC_NULL, MPI_ANY_TAG, 0);
        else
            CHECK_STATUS(statuses[i], from, from, bytes);
        CHECK_PATTERN(i ? out : in, bytes, from == MPI_PROC_NULL ? rank : from);
    }
    OK(MPI_Barrier(WORLD));
}

static void replace_keeps_the_gaps(int count)
{
    int *values = test_alloc(2 * count * sizeof(int));
    MPI_Datatype evens;
    CONTEXT("%d strided values", count);
    OK(MPI_Type_vector(count, 1, 2, MPI_INT, &evens));
    OK(MPI_Type_commit(&evens));
    for (int i = 0; i < 2 * count; i++)
        values[i] = i * size + rank;
    OK(MPI_Sendrecv_replace(values, 1, evens, NEXT, 0, PREVIOUS, 0, WORLD, MPI_STATUS_IGNORE));
    for (int i = 0; i < 2 * count; i++)
        CHECK_EQ(values[i], i * size + (i % 2 ? rank : PREVIOUS));
    OK(MPI_Type_free(&evens));
    free(values);
}

int main(int argc, char **argv)
{
    test_init(&argc, &argv);
    out = test_alloc(LARGEST);
    in = test_alloc(LARGEST);
    for (int s = 0; s < LENGTH(sizes); s++) {
        shift(sizes[s], NEXT, PREVIOUS);
        shift(sizes[s], rank, rank);
        shift(sizes[s], rank + 1 < size ? NEXT : MPI_PROC_NULL, rank ? PREVIOUS : MPI_PROC_NULL);
    }
    replace_keeps_the_gaps(3);
    replace_keeps_the_gaps(100001);
    return test_finish();
}
