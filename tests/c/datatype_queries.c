/* Large counts, Fortran kinds, MPI-1's calls, external32, and the lifetime of a datatype. */
#include "check.h"

#include <stddef.h>

static void check_bounds(MPI_Datatype type, MPI_Count bytes, MPI_Count lb, MPI_Count extent)
{
    MPI_Count got[3];
    OK(MPI_Type_size_c(type, &got[0]));
    OK(MPI_Type_get_extent_c(type, &got[1], &got[2]));
    CHECK_EQ(got[0], bytes);
    CHECK_EQ(got[1], lb);
    CHECK_EQ(got[2], extent);
}

/* The type came from a `_c` constructor on MPI_INT with these arguments. Frees it. */
static void check_large(MPI_Datatype type, int combiner, int ints, const int *integers, int counts,
                        const MPI_Count *large)
{
    MPI_Count numbers[4], got_large[8];
    int got_combiner, got_integers[8];
    MPI_Datatype old;
    CONTEXT("combiner %d", combiner);
    OK(MPI_Type_get_envelope_c(type, numbers, numbers + 1, numbers + 2, numbers + 3, &got_combiner));
    CHECK_EQ(got_combiner, combiner);
    CHECK(numbers[0] == ints && numbers[1] == 0 && numbers[2] == counts && numbers[3] == 1);
    OK(MPI_Type_get_contents_c(type, ints, 0, counts, 1, got_integers, NULL, got_large, &old));
    for (int i = 0; i < ints; i++)
        CHECK_EQ(got_integers[i], integers[i]);
    for (int i = 0; i < counts; i++)
        CHECK_EQ(got_large[i], large[i]);
    CHECK(old == MPI_INT);
    OK(MPI_Type_free(&type));
}

static void large_counts(void)
{
    const MPI_Count big = 5000000000, two[] = {2, 1, 3, big, -4}, array[] = {big, 3, 7};
    const MPI_Count block[] = {2, 1, big, -4}, vector[] = {3, 2, big};
    const int grid[] = {2, 1, 1, MPI_DISTRIBUTE_BLOCK, MPI_DISTRIBUTE_DFLT_DARG, 2, MPI_ORDER_C};
    MPI_Datatype type, both[] = {MPI_INT};
    MPI_Status status;
    MPI_Count wide;
    int narrow;

    OK(MPI_Type_contiguous_c(big, MPI_INT, &type));
    check_bounds(type, 4 * big, 0, 4 * big);
    OK(MPI_Type_size(type, &narrow));
    CHECK_EQ(narrow, MPI_UNDEFINED);
    check_large(type, MPI_COMBINER_CONTIGUOUS, 0, NULL, 1, &big);
    OK(MPI_Type_vector_c(3, 2, big, MPI_INT, &type));
    check_bounds(type, 24, 0, 8 * big + 8);
    check_large(type, MPI_COMBINER_VECTOR, 0, NULL, 3, vector);
    OK(MPI_Type_create_hvector_c(3, 2, big, MPI_INT, &type));
    check_large(type, MPI_COMBINER_HVECTOR, 0, NULL, 3, vector);
    OK(MPI_Type_indexed_c(2, two + 1, two + 3, MPI_INT, &type));
    check_bounds(type, 16, -16, 4 * big + 20);
    check_large(type, MPI_COMBINER_INDEXED, 0, NULL, 5, two);
    OK(MPI_Type_create_hindexed_c(2, two + 1, two + 3, MPI_INT, &type));
    check_large(type, MPI_COMBINER_HINDEXED, 0, NULL, 5, two);
    OK(MPI_Type_create_indexed_block_c(2, 1, block + 2, MPI_INT, &type));
    check_large(type, MPI_COMBINER_INDEXED_BLOCK, 0, NULL, 4, block);
    OK(MPI_Type_create_hindexed_block_c(2, 1, block + 2, MPI_INT, &type));
    check_large(type, MPI_COMBINER_HINDEXED_BLOCK, 0, NULL, 4, block);
    OK(MPI_Type_create_struct_c(1, two + 2, two + 3, both, &type));
    check_large(type, MPI_COMBINER_STRUCT, 0, NULL, 3, two + 1);
    OK(MPI_Type_create_resized_c(MPI_INT, 2, big, &type));
    check_large(type, MPI_COMBINER_RESIZED, 0, NULL, 2, vector + 1);
    OK(MPI_Type_create_subarray_c(1, array, array + 1, array + 2, MPI_ORDER_C, MPI_INT, &type));
    check_large(type, MPI_COMBINER_SUBARRAY, 2, (int[]){1, MPI_ORDER_C}, 3, array);
    OK(MPI_Type_create_darray_c(2, 1, 1, &big, grid + 3, grid + 4, grid + 5, MPI_ORDER_C, MPI_INT, &type));
    check_bounds(type, 2 * big, 0, 4 * big);
    check_large(type, MPI_COMBINER_DARRAY, 7, grid, 1, &big);

    memset(&status, 0, sizeof status);
    OK(MPI_Status_set_elements_x(&status, MPI_INT, big));
    OK(MPI_Get_count_c(&status, MPI_INT, &wide));
    CHECK_EQ(wide, big);
    OK(MPI_Get_elements_x(&status, MPI_SHORT, &wide));
    CHECK_EQ(wide, 2 * big);
    OK(MPI_Get_count(&status, MPI_INT, &narrow));
    CHECK_EQ(narrow, MPI_UNDEFINED);
    OK(MPI_Pack_size_c(big, MPI_INT, MPI_COMM_WORLD, &wide));
    CHECK_EQ(wide, 4 * big);
}

static void kinds(void)
{
    MPI_Datatype type, again;
    int integers, addresses, types, combiner, arguments[2];
    double in = 1.5, inout = 2;
    CONTEXT("kinds");
    OK(MPI_Type_create_f90_real(10, MPI_UNDEFINED, &type));
    OK(MPI_Type_create_f90_real(10, MPI_UNDEFINED, &again));
    CHECK(type == again);
    OK(MPI_Type_get_envelope(type, &integers, &addresses, &types, &combiner));
    CHECK(integers == 2 && addresses == 0 && types == 0 && combiner == MPI_COMBINER_F90_REAL);
    OK(MPI_Type_get_contents(type, 2, 0, 0, arguments, NULL, NULL));
    CHECK(arguments[0] == 10 && arguments[1] == MPI_UNDEFINED);
    OK(MPI_Reduce_local(&in, &inout, 1, type, MPI_SUM));
    CHECK(inout == 3.5);
    OK(MPI_Type_create_f90_complex(6, 37, &type));
    check_bounds(type, 8, 0, 8);
    OK(MPI_Type_create_f90_integer(10, &type));
    check_bounds(type, 8, 0, 8);

    OK(MPI_Type_match_size(MPI_TYPECLASS_REAL, 8, &type));
    CHECK(type == MPI_REAL8);
    OK(MPI_Type_match_size(MPI_TYPECLASS_INTEGER, 2, &type));
    CHECK(type == MPI_INTEGER2);
    OK(MPI_Type_match_size(MPI_TYPECLASS_COMPLEX, 8, &type));
    CHECK(type == MPI_COMPLEX8);
    OK(MPI_Type_get_value_index(MPI_DOUBLE, MPI_INT, &type));
    CHECK(type == MPI_DOUBLE_INT);
    OK(MPI_Type_get_value_index(MPI_INT, MPI_C_DOUBLE_COMPLEX, &type));
    CHECK(type == MPI_DATATYPE_NULL);
}

static void removed_calls(void)
{
#ifdef MPI_LB
    MPI_Datatype marked, twice, members[] = {MPI_LB, MPI_INT, MPI_UB};
    MPI_Aint places[] = {-3, 0, 6}, value;
    int lengths[] = {1, 1, 1};
    CONTEXT("MPI-1");
    OK(MPI_Type_struct(3, lengths, places, members, &marked));
    OK(MPI_Type_hvector(2, 1, 9, marked, &twice));
    OK(MPI_Type_lb(twice, &value));
    CHECK_EQ(value, -3);
    OK(MPI_Type_ub(twice, &value));
    CHECK_EQ(value, 15);
    OK(MPI_Type_extent(twice, &value));
    CHECK_EQ(value, 18);
    OK(MPI_Type_free(&twice));
    OK(MPI_Type_hindexed(2, lengths, places + 1, marked, &twice));
    check_bounds(twice, 8, -3, 15);
    OK(MPI_Address(lengths, &value));
    CHECK_EQ(value, (MPI_Aint)lengths);
    OK(MPI_Type_free(&twice));
    OK(MPI_Type_free(&marked));
#endif
}

static void addresses(void)
{
    struct record { double x; char c; } from = {2.5, 'q'}, to = {0, 0};
    MPI_Datatype absolute, relative, members[] = {MPI_DOUBLE, MPI_CHAR};
    MPI_Aint places[2];
    int lengths[] = {1, 1};
    CONTEXT("addresses");
    OK(MPI_Get_address(&from.x, &places[0]));
    OK(MPI_Get_address(&from.c, &places[1]));
    CHECK_EQ(MPI_Aint_add(places[0], offsetof(struct record, c)), places[1]);
    OK(MPI_Type_create_struct(2, lengths, places, members, &absolute));
    places[1] = MPI_Aint_diff(places[1], places[0]);
    places[0] = 0;
    OK(MPI_Type_create_struct(2, lengths, places, members, &relative));
    check_bounds(relative, 9, 0, sizeof from);
    OK(MPI_Type_commit(&absolute));
    OK(MPI_Type_commit(&relative));

    /* Freeing a datatype does not disturb an operation that uses it. */
    MPI_Request request;
    OK(MPI_Irecv(&to, 1, relative, (rank + size - 1) % size, 0, MPI_COMM_WORLD, &request));
    OK(MPI_Type_free(&relative));
    CHECK(relative == MPI_DATATYPE_NULL);
    OK(MPI_Send(MPI_BOTTOM, 1, absolute, (rank + 1) % size, 0, MPI_COMM_WORLD));
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    CHECK(to.x == 2.5 && to.c == 'q');
    OK(MPI_Type_free(&absolute));
}

static void empty_type(void)
{
    MPI_Datatype empty;
    MPI_Status status;
    int count = -1;
    CONTEXT("empty");
    OK(MPI_Type_create_struct(0, NULL, NULL, NULL, &empty));
    OK(MPI_Type_commit(&empty));
    check_bounds(empty, 0, 0, 0);
    OK(MPI_Sendrecv(&rank, 3, empty, 0, 0, &count, 3, empty, 0, 0, MPI_COMM_SELF, &status));
    OK(MPI_Get_count(&status, empty, &count));
    CHECK_EQ(count, 0);
    OK(MPI_Type_free(&empty));
}

static void external32(void)
{
    enum { MANY = 40001 };
    const unsigned char expected[28] = {0xff, 0xff, 0xff, 0xfe, 0x3f, 0xf8, 0, 0, 0, 0, 0, 0, 0xc0, 0, 0x40};
    unsigned char *stream = test_alloc(4 * MANY);
    long integer = -2;
    double real = 1.5;
    long double extended = -2.5L;
    MPI_Aint position = 0, bytes;
    CONTEXT("external32");
    OK(MPI_Pack_external("external32", &integer, 1, MPI_LONG, stream, 28, &position));
    OK(MPI_Pack_external("external32", &real, 1, MPI_DOUBLE, stream, 28, &position));
    CHECK(position == 12 && !memcmp(stream, expected, 12));
    /* MPICH does not convert long double. */
    if (is_skein()) {
        OK(MPI_Pack_external("external32", &extended, 1, MPI_LONG_DOUBLE, stream, 28, &position));
        CHECK(position == 28 && !memcmp(stream, expected, 28));
        position = 12, extended = 0;
        OK(MPI_Unpack_external("external32", stream, 28, &position, &extended, 1, MPI_LONG_DOUBLE));
        CHECK(extended == -2.5L);
    }
    position = 0, integer = 0;
    OK(MPI_Unpack_external("external32", stream, 28, &position, &integer, 1, MPI_LONG));
    CHECK(position == 4 && integer == -2);

    MPI_Datatype alternate;
    int *from = test_alloc(8 * MANY), *to = test_alloc(8 * MANY);
    OK(MPI_Type_create_resized(MPI_INT, 0, 8, &alternate));
    OK(MPI_Type_commit(&alternate));
    OK(MPI_Pack_external_size("external32", MANY, alternate, &bytes));
    CHECK_EQ(bytes, 4 * MANY);
    for (int i = 0; i < MANY; i++)
        from[2 * i] = i;
    position = 0;
    OK(MPI_Pack_external("external32", from, MANY, alternate, stream, bytes, &position));
    for (int i = 0; i < MANY; i++)
        CHECK_EQ(stream[4 * i + 2] << 8 | stream[4 * i + 3], i);
    position = 0;
    OK(MPI_Unpack_external("external32", stream, bytes, &position, to, MANY, alternate));
    CHECK(position == bytes && !memcmp(from, to, 8 * MANY));
    OK(MPI_Type_free(&alternate));
    free(stream), free(from), free(to);
}

/* Each duplicate remembers the one before, and freeing the last must not overflow the stack. */
static void long_chain(void)
{
    MPI_Datatype type, next;
    CONTEXT("chain");
    OK(MPI_Type_dup(MPI_INT, &type));
    for (int i = 0; i < 100000; i++, type = next) {
        OK(MPI_Type_dup(type, &next));
        OK(MPI_Type_free(&type));
    }
    check_bounds(type, 4, 0, 4);
    OK(MPI_Type_free(&type));
}

int main(int argc, char **argv)
{
    test_init(&argc, &argv);
    large_counts();
    kinds();
    removed_calls();
    addresses();
    empty_type();
    external32();
    if (is_skein() && rank == 0)
        long_chain();
    return test_finish();
}
