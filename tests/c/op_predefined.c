/* Every predefined reduction on every type that C can compute with, against scalar code. */
#include "check.h"

#include <complex.h>
#include <stdbool.h>

enum op { SUM, PROD, MAX, MIN, LAND, LOR, LXOR, BAND, BOR, BXOR, MAXLOC, MINLOC };

/* Sets of operations. */
enum {
    ARITHMETIC = 1 << SUM | 1 << PROD,
    REAL = ARITHMETIC | 1 << MAX | 1 << MIN,
    LOGICAL = 1 << LAND | 1 << LOR | 1 << LXOR,
    BITS = 1 << BAND | 1 << BOR | 1 << BXOR,
    INTEGER = REAL | LOGICAL | BITS,
    LOCATION = 1 << MAXLOC | 1 << MINLOC,
};

/* How to draw, combine and compare elements of one C type, at any alignment. */
struct model {
    size_t extent;
    void (*draw)(void *, uint64_t *);
    void (*fold)(enum op, const void *, void *);
    bool (*equal)(const void *, const void *);
};

#define MODEL(name, T, DRAW, FOLD, EQUAL)                                  \
    static void name##_draw(void *to, uint64_t *state)                     \
    {                                                                      \
        T a = DRAW;                                                        \
        memcpy(to, &a, sizeof a);                                          \
    }                                                                      \
    static void name##_fold(enum op op, const void *in, void *inout)       \
    {                                                                      \
        T a, b;                                                            \
        memcpy(&a, in, sizeof a), memcpy(&b, inout, sizeof b);             \
        b = FOLD;                                                          \
        memcpy(inout, &b, sizeof b);                                       \
    }                                                                      \
    static bool name##_equal(const void *left, const void *right)          \
    {                                                                      \
        T a, b;                                                            \
        memcpy(&a, left, sizeof a), memcpy(&b, right, sizeof b);           \
        return EQUAL;                                                      \
    }                                                                      \
    static const struct model name = {sizeof(T), name##_draw, name##_fold, name##_equal};

/* Small enough that floating point is exact in any order, and that ties and zeros are common. */
#define SMALL (random_below(state, 7) - 3)
#define ORDERED ((a > b) == (op == MAX) ? a : b)

static uint64_t wrapping(enum op op, uint64_t a, uint64_t b)
{
    const uint64_t results[] = {[SUM] = a + b, [PROD] = a * b, [LAND] = a && b, [LOR] = a || b,
                                [LXOR] = !a != !b, [BAND] = a & b, [BOR] = a | b, [BXOR] = a ^ b};
    return results[op];
}

#define INTEGER_MODEL(name, T)                                                  \
    MODEL(name, T, random_below(state, 2) ? (T)SMALL : (T)random_next(state),   \
          op == MAX || op == MIN ? ORDERED : (T)wrapping(op, (uint64_t)a, (uint64_t)b), a == b)
#define REAL_MODEL(name, T) \
    MODEL(name, T, (T)SMALL / 2, op == SUM ? a + b : op == PROD ? a * b : ORDERED, a == b)
#define COMPLEX_MODEL(name, T) MODEL(name, T, SMALL + SMALL * I, op == SUM ? a + b : a * b, a == b)
#define PAIR_MODEL(name, V, X)                                                                      \
    struct name { V value; X index; };                                                              \
    MODEL(name, struct name, ((struct name){(V)SMALL, (X)SMALL}),                                   \
          (a.value == b.value ? a.index < b.index : (a.value > b.value) == (op == MAXLOC)) ? a : b, \
          a.value == b.value && a.index == b.index)

INTEGER_MODEL(i8, int8_t)
INTEGER_MODEL(i16, int16_t)
INTEGER_MODEL(i32, int32_t)
INTEGER_MODEL(i64, int64_t)
INTEGER_MODEL(u8, uint8_t)
INTEGER_MODEL(u16, uint16_t)
INTEGER_MODEL(u32, uint32_t)
INTEGER_MODEL(u64, uint64_t)
MODEL(boolean, bool, random_below(state, 2), wrapping(op, a, b), a == b)
MODEL(logical, int, random_below(state, 2), (int)wrapping(op, !!a, !!b), a == b)
REAL_MODEL(f32, float)
REAL_MODEL(f64, double)
REAL_MODEL(extended, long double)
COMPLEX_MODEL(c32, float complex)
COMPLEX_MODEL(c64, double complex)
COMPLEX_MODEL(c_extended, long double complex)
PAIR_MODEL(short_int, short, int)
PAIR_MODEL(two_int, int, int)
PAIR_MODEL(long_int, long, int)
PAIR_MODEL(float_int, float, int)
PAIR_MODEL(double_int, double, int)
PAIR_MODEL(extended_int, long double, int)
PAIR_MODEL(two_float, float, float)
PAIR_MODEL(two_double, double, double)

#define ROW(type, model, ops) {#type, type, &model, ops}

static const struct row {
    const char *name;
    MPI_Datatype type;
    const struct model *model;
    int ops;
} rows[] = {
    ROW(MPI_SIGNED_CHAR, i8, INTEGER), ROW(MPI_UNSIGNED_CHAR, u8, INTEGER),
    ROW(MPI_SHORT, i16, INTEGER), ROW(MPI_UNSIGNED_SHORT, u16, INTEGER),
    ROW(MPI_INT, i32, INTEGER), ROW(MPI_UNSIGNED, u32, INTEGER),
    ROW(MPI_LONG, i64, INTEGER), ROW(MPI_UNSIGNED_LONG, u64, INTEGER),
    ROW(MPI_LONG_LONG, i64, INTEGER), ROW(MPI_UNSIGNED_LONG_LONG, u64, INTEGER),
    ROW(MPI_INT8_T, i8, INTEGER), ROW(MPI_UINT8_T, u8, INTEGER),
    ROW(MPI_INT16_T, i16, INTEGER), ROW(MPI_UINT16_T, u16, INTEGER),
    ROW(MPI_INT32_T, i32, INTEGER), ROW(MPI_UINT32_T, u32, INTEGER),
    ROW(MPI_INT64_T, i64, INTEGER), ROW(MPI_UINT64_T, u64, INTEGER),
    ROW(MPI_AINT, i64, REAL | BITS), ROW(MPI_OFFSET, i64, REAL | BITS),
    ROW(MPI_COUNT, i64, REAL | BITS), ROW(MPI_INTEGER, i32, REAL | BITS),
    ROW(MPI_INTEGER1, i8, REAL | BITS), ROW(MPI_INTEGER2, i16, REAL | BITS),
    ROW(MPI_INTEGER4, i32, REAL | BITS), ROW(MPI_INTEGER8, i64, REAL | BITS),
    ROW(MPI_BYTE, u8, BITS), ROW(MPI_LOGICAL, logical, LOGICAL),
    ROW(MPI_C_BOOL, boolean, LOGICAL), ROW(MPI_CXX_BOOL, boolean, LOGICAL),
    ROW(MPI_FLOAT, f32, REAL), ROW(MPI_DOUBLE, f64, REAL), ROW(MPI_LONG_DOUBLE, extended, REAL),
    ROW(MPI_REAL, f32, REAL), ROW(MPI_DOUBLE_PRECISION, f64, REAL),
    ROW(MPI_REAL4, f32, REAL), ROW(MPI_REAL8, f64, REAL),
    ROW(MPI_C_FLOAT_COMPLEX, c32, ARITHMETIC), ROW(MPI_CXX_FLOAT_COMPLEX, c32, ARITHMETIC),
    ROW(MPI_C_DOUBLE_COMPLEX, c64, ARITHMETIC), ROW(MPI_CXX_DOUBLE_COMPLEX, c64, ARITHMETIC),
    ROW(MPI_C_LONG_DOUBLE_COMPLEX, c_extended, ARITHMETIC),
    ROW(MPI_CXX_LONG_DOUBLE_COMPLEX, c_extended, ARITHMETIC),
    ROW(MPI_COMPLEX, c32, ARITHMETIC), ROW(MPI_DOUBLE_COMPLEX, c64, ARITHMETIC),
    ROW(MPI_COMPLEX8, c32, ARITHMETIC), ROW(MPI_COMPLEX16, c64, ARITHMETIC),
    ROW(MPI_SHORT_INT, short_int, LOCATION), ROW(MPI_2INT, two_int, LOCATION),
    ROW(MPI_LONG_INT, long_int, LOCATION), ROW(MPI_FLOAT_INT, float_int, LOCATION),
    ROW(MPI_DOUBLE_INT, double_int, LOCATION), ROW(MPI_LONG_DOUBLE_INT, extended_int, LOCATION),
    ROW(MPI_2INTEGER, two_int, LOCATION), ROW(MPI_2REAL, two_float, LOCATION),
    ROW(MPI_2DOUBLE_PRECISION, two_double, LOCATION),
};

static const MPI_Op handles[] = {MPI_SUM,  MPI_PROD, MPI_MAX, MPI_MIN,  MPI_LAND,   MPI_LOR,
                                 MPI_LXOR, MPI_BAND, MPI_BOR, MPI_BXOR, MPI_MAXLOC, MPI_MINLOC};

static void draw(const struct model *model, char *to, int count, int owner)
{
    uint64_t state = (uint64_t)(1000 * count + owner);
    for (int i = 0; i < count; i++)
        model->draw(to + (size_t)i * model->extent, &state);
}

/* Reduces two local arrays, or one array from every rank. */
static void check(const struct row *row, enum op op, int count, size_t shift, bool local)
{
    const struct model *model = row->model;
    size_t bytes = (size_t)count * model->extent;
    char *memory[] = {test_alloc(bytes + shift), test_alloc(bytes + 3 * shift), test_alloc(bytes)};
    char *in = memory[0] + shift, *out = memory[1] + 3 * shift, *expected = memory[2];
    CONTEXT("operation %d on %d of %s, shifted %zu", op, count, row->name, shift);
    draw(model, expected, count, 0);
    for (int owner = 1; owner < (local ? 2 : size); owner++) {
        draw(model, in, count, owner);
        for (size_t at = 0; at < bytes; at += model->extent)
            model->fold(op, in + at, expected + at);
    }
    if (local) {
        draw(model, out, count, 0);
        OK(MPI_Reduce_local(in, out, count, row->type, handles[op]));
    } else {
        draw(model, in, count, rank);
        OK(MPI_Allreduce(in, out, count, row->type, handles[op], MPI_COMM_WORLD));
    }
    for (size_t at = 0; at < bytes; at += model->extent)
        CHECK(model->equal(out + at, expected + at));
    CHECK_EQ(out[bytes], 0);
    for (int i = 0; i < LENGTH(memory); i++)
        free(memory[i]);
}

int main(int argc, char **argv)
{
    const int counts[] = {0, 1, 3, 17, 67, 259};
    int turn = 0;
    test_init(&argc, &argv);
    for (const struct row *row = rows; row < rows + LENGTH(rows); row++) {
        for (enum op op = SUM; op <= MINLOC; op++) {
            if (!(row->ops >> op & 1))
                continue;
            /* Other libraries need their operands aligned. */
            size_t unit = is_skein() ? 1 : row->model->extent;
            turn++;
            for (int i = 0; turn % size == rank && i < LENGTH(counts); i++)
                check(row, op, counts[i], unit * (size_t)((turn + i) % 8), true);
            check(row, op, counts[1 + turn % 5], unit * (size_t)(turn % 4), false);
        }
    }
    return test_finish();
}
