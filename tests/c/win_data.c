/* What one-sided calls move: every length and layout, and every kind of element, in each kind of window. */
#include "window.h"

#include <complex.h>

enum { BYTES = 160 << 10 };

static void lengths(Window *w)
{
    static const int all[] = {0, 1, 2, 4, 8, 9, 65, 513, 2049, 5000, BYTES - 3};
    char *out = test_alloc(BYTES), *in = test_alloc(BYTES);
    MPI_Aint at = w->start[NEXT] + 3;
    for (int i = 0; i < LENGTH(all); i++) {
        int n = all[i];
        fill_pattern(out, n, rank + n);
        OK(MPI_Win_fence(MPI_MODE_NOPRECEDE, w->win));
        OK(MPI_Put(out, n, MPI_BYTE, NEXT, at, n, MPI_BYTE, w->win));
        OK(MPI_Win_fence(0, w->win));
        CHECK_PATTERN((char *)w->base + 3, n, PREVIOUS + n);
        CHECK(n == BYTES - 3 || ((char *)w->base)[n + 3] == 0);
        OK(MPI_Get(in, n, MPI_BYTE, NEXT, at, n, MPI_BYTE, w->win));
        OK(MPI_Win_fence(MPI_MODE_NOSUCCEED, w->win));
        CHECK_PATTERN(in, n, rank + n);
    }
    free(out), free(in);
}

/* Puts, adds and fetches with `theirs` at the target, and every other int at the origin. MPI_Unpack says
 * where the ints belong. */
static void layout(Window *w, MPI_Datatype theirs, int count, int first)
{
    int bytes, position = 0, *expected = test_alloc(BYTES), *packed = test_alloc(BYTES);
    int *out = test_alloc(2 * BYTES), *in = test_alloc(2 * BYTES), *old = test_alloc(BYTES);
    MPI_Aint at = w->start[NEXT] + first * sizeof(int);
    MPI_Datatype ours;
    MPI_Request requests[2];
    OK(MPI_Type_commit(&theirs));
    OK(MPI_Type_size(theirs, &bytes));
    int n = count * bytes / sizeof(int);
    OK(MPI_Type_vector(n, 1, 2, MPI_INT, &ours));
    OK(MPI_Type_commit(&ours));
    for (int i = 0; i < n; i++)
        out[2 * i] = i + rank + 1, packed[i] = 3 * (i + PREVIOUS + 1);
    OK(MPI_Unpack(packed, BYTES, &position, expected + first, count, theirs, MPI_COMM_SELF));
    memset(w->base, 0, BYTES);
    OK(MPI_Barrier(MPI_COMM_WORLD));

    OK(MPI_Win_lock(MPI_LOCK_SHARED, NEXT, 0, w->win));
    OK(MPI_Put(out, 1, ours, NEXT, at, count, theirs, w->win));
    OK(MPI_Win_flush(NEXT, w->win));
    OK(MPI_Raccumulate(out, 1, ours, NEXT, at, count, theirs, MPI_SUM, w->win, &requests[0]));
    OK(MPI_Rget_accumulate(out, 1, ours, old, n, MPI_INT, NEXT, at, count, theirs, MPI_SUM, w->win, &requests[1]));
    OK(MPI_Wait(&requests[1], MPI_STATUS_IGNORE));
    OK(MPI_Wait(&requests[0], MPI_STATUS_IGNORE));
    for (int i = 0; i < n; i++)
        CHECK_EQ(old[i], 2 * out[2 * i]);
    OK(MPI_Win_flush_all(w->win));
    OK(MPI_Get(in, 1, ours, NEXT, at, count, theirs, w->win));
    OK(MPI_Rget(old, n, MPI_INT, NEXT, at, count, theirs, w->win, &requests[0]));
    OK(MPI_Type_free(&ours));
    OK(MPI_Type_free(&theirs));
    OK(MPI_Wait(&requests[0], MPI_STATUS_IGNORE));
    for (int i = 0; i < n; i++)
        CHECK_EQ(old[i], 3 * out[2 * i]);
    OK(MPI_Win_flush_local(NEXT, w->win));
    for (int i = 0; i < 2 * n; i++)
        CHECK_EQ(in[i], 3 * out[i]);
    OK(MPI_Win_unlock(NEXT, w->win));

    OK(MPI_Barrier(MPI_COMM_WORLD));
    CHECK(memcmp(w->base, expected, BYTES) == 0);
    free(expected), free(packed), free(out), free(in), free(old);
}

static void layouts(Window *w)
{
    int lengths[] = {3, 1, 5, 2}, places[] = {40, 7, 11, 0};
    MPI_Datatype type;
    OK(MPI_Type_contiguous(9000, MPI_INT, &type));
    layout(w, type, 1, 1);
    OK(MPI_Type_vector(3000, 3, 5, MPI_INT, &type));
    layout(w, type, 1, 2);
    OK(MPI_Type_vector(50, 1, -3, MPI_INT, &type));
    layout(w, type, 2, 200);
    OK(MPI_Type_vector(2, 4200, 5000, MPI_INT, &type));
    layout(w, type, 1, 0);
    OK(MPI_Type_indexed(4, lengths, places, MPI_INT, &type));
    layout(w, type, 800, 5);
}

/* All ranks fold into rank 0 at once, by whichever route each has. */
#define CONTEND(T, datatype, op, mine, is_right) do { \
    T values[COUNT], *held = w->base; \
    memset(values, 0, sizeof values), memset(w->base, 0, sizeof values); \
    OK(MPI_Win_fence(0, w->win)); \
    for (int round = 0; round < ROUNDS; round++) { \
        for (int i = 0; i < COUNT; i++) \
            values[i] = mine; \
        OK(MPI_Accumulate(values, COUNT, datatype, 0, w->start[0], COUNT, datatype, op, w->win)); \
        OK(MPI_Win_fence(0, w->win)); \
    } \
    for (int i = 0; rank == 0 && i < COUNT; i++) \
        CHECK(is_right); \
    OK(MPI_Win_fence(MPI_MODE_NOSUCCEED, w->win)); \
} while (0)

static void elements(Window *w)
{
    enum { COUNT = 1700, ROUNDS = 2 };
    typedef struct { short value; int index; } ShortInt;
    typedef struct { long double value; int index; } LongDoubleInt;
    int times = ROUNDS * size;
    CONTEND(unsigned char, MPI_UNSIGNED_CHAR, MPI_SUM, i, held[i] == (unsigned char)(i * times));
    CONTEND(float, MPI_FLOAT, MPI_MAX, i + rank, held[i] == i + size - 1);
    CONTEND(long, MPI_LONG, MPI_BOR, 1L << rank, held[i] == (1L << size) - 1);
    CONTEND(long double, MPI_LONG_DOUBLE, MPI_SUM, i, held[i] == i * times);
    CONTEND(double complex, MPI_C_DOUBLE_COMPLEX, MPI_SUM, i + I, held[i] == times * (i + I));
    CONTEND(ShortInt, MPI_SHORT_INT, MPI_MAXLOC, ((ShortInt){1 + (rank == i % size), rank}),
            held[i].value == 2 && held[i].index == i % size);
    CONTEND(LongDoubleInt, MPI_LONG_DOUBLE_INT, MPI_MINLOC, ((LongDoubleInt){-1 - (rank == i % size), rank}),
            held[i].value == -2 && held[i].index == i % size);
}

/* Single elements and whole arrays change the same words, and no update is lost. */
static void counters(Window *w)
{
    enum { COUNT = 600, ROUNDS = 30 };
    long ones[COUNT], got, last = -1, seen, sum = 0, *held = w->base;
    for (int i = 0; i < COUNT; i++)
        ones[i] = 1, held[i] = 0;
    held[COUNT] = 0;
    OK(MPI_Barrier(MPI_COMM_WORLD));
    OK(MPI_Win_lock_all(0, w->win));
    for (int round = 0; round < ROUNDS; round++) {
        OK(MPI_Accumulate(ones, COUNT, MPI_LONG, 0, w->start[0], COUNT, MPI_LONG, MPI_SUM, w->win));
        OK(MPI_Accumulate(ones, 1, MPI_LONG, 0, w->start[0], 1, MPI_LONG, MPI_SUM, w->win));
        OK(MPI_Fetch_and_op(ones, &got, MPI_LONG, 0, w->start[0], MPI_SUM, w->win));
        OK(MPI_Win_flush(0, w->win));
        CHECK(got >= last + 3);
        last = got;
    }
    MPI_Aint word = w->start[0] + sizeof ones;
    OK(MPI_Fetch_and_op(NULL, &seen, MPI_LONG, 0, word, MPI_NO_OP, w->win));
    OK(MPI_Win_flush_local_all(w->win));
    for (int won = 0; won < 5; seen = got) {
        long next = seen + 1;
        OK(MPI_Compare_and_swap(&next, &seen, &got, MPI_LONG, 0, word, w->win));
        OK(MPI_Win_flush(0, w->win));
        if (got == seen)
            won++, sum += next;
    }
    OK(MPI_Win_unlock_all(w->win));
    OK(MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD));
    CHECK_EQ(sum, 5 * size * (5 * size + 1) / 2);
    for (int i = 0; rank == 0 && i < COUNT; i++)
        CHECK_EQ(held[i], (i ? 1 : 3) * ROUNDS * size);
}

int main(int argc, char **argv)
{
    test_init(&argc, &argv);
    for (enum flavor flavor = 0; flavor < FLAVORS; flavor++) {
        Window w = open_window(flavor, BYTES);
        lengths(&w);
        if (flavor != SHARED) {
            layouts(&w);
            elements(&w);
        }
        counters(&w);
        close_window(&w);
    }
    return test_finish();
}
