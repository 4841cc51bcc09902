/* Every collective that reduces: all roots, in place, pairs with holes, and user operations. */
#include "coll_reduce.h"

static void every_choice(struct team *world)
{
    static const int counts[] = {0, 1, 7, 300};
    for (int kind = 0; kind < REDUCTIONS; kind++)
        for (int i = 0; i < LENGTH(counts); i++)
            for (int choice = 0; choice < 4; choice++) {
                struct call call = {.count = counts[i], .reduction = &reductions[kind],
                                    .in_place = choice & 1, .ragged = choice >> 1, .wide = (kind + i) % 2};
                check_all_reducing(world, call);
                for (call.root = 1; call.root < size; call.root++)
                    check_reduce(world, call);
            }
}

static void local_reductions(struct team *world)
{
    for (int kind = 0; kind < REDUCTIONS; kind++) {
        struct call call = {.count = 700, .reduction = &reductions[kind]};
        call_begin(world, &call, "reduce_local");
        struct vectors v = vectors_new(world, &call, 0, call.count, call.count);
        write_vector(v.out.model, world, &call, 1, 0, 0, call.count);
        area_load(v.out);
        call.reduction->apply(v.in.model, v.out.model, &call.count, NULL);
        OK(MPI_Reduce_local(v.in.data, v.out.data, call.count, OPERATION));
        vectors_finish(v);
    }
}

/* Rank r gives (r + i) % 4 at index i, which no type overflows on in a small job. */
#define CHECK_OP(T, type, op, expression) \
    do { \
        T own[8], all[8]; \
        CONTEXT(#op " on " #type); \
        for (int i = 0; i < 8; i++) \
            own[i] = (T)((rank + i) % 4); \
        OK(MPI_Allreduce(own, all, 8, type, op, MPI_COMM_WORLD)); \
        for (int i = 0; i < 8; i++) { \
            T a = (T)(i % 4); \
            for (int r = 1; r < size; r++) { \
                T b = (T)((r + i) % 4); \
                a = (T)(expression); \
            } \
            CHECK(all[i] == a); \
        } \
    } while (0)

#define CHECK_REAL(T, type) \
    CHECK_OP(T, type, MPI_SUM, a + b); \
    CHECK_OP(T, type, MPI_PROD, a * b); \
    CHECK_OP(T, type, MPI_MAX, a > b ? a : b); \
    CHECK_OP(T, type, MPI_MIN, a < b ? a : b)

#define CHECK_INTEGER(T, type) \
    CHECK_REAL(T, type); \
    CHECK_OP(T, type, MPI_LAND, a && b); \
    CHECK_OP(T, type, MPI_LOR, a || b); \
    CHECK_OP(T, type, MPI_LXOR, !a != !b); \
    CHECK_OP(T, type, MPI_BAND, a & b); \
    CHECK_OP(T, type, MPI_BOR, a | b); \
    CHECK_OP(T, type, MPI_BXOR, a ^ b)

static void predefined_operations(void)
{
    CHECK_INTEGER(unsigned char, MPI_UNSIGNED_CHAR);
    CHECK_INTEGER(short, MPI_SHORT);
    CHECK_INTEGER(int, MPI_INT);
    CHECK_INTEGER(uint64_t, MPI_UINT64_T);
    CHECK_REAL(float, MPI_FLOAT);
    CHECK_REAL(double, MPI_DOUBLE);
    CHECK_REAL(long double, MPI_LONG_DOUBLE);
    CHECK_OP(double _Complex, MPI_C_DOUBLE_COMPLEX, MPI_SUM, a + b);
    CHECK_OP(float _Complex, MPI_C_FLOAT_COMPLEX, MPI_PROD, a * b);
    CHECK_OP(_Bool, MPI_C_BOOL, MPI_LXOR, a != b);
}

/* Terms of very different sizes, whose sum depends on the order of addition. */
static void sums_have_the_same_bits_everywhere(void)
{
    static const int counts[] = {1, 5, 129, 3001, 70001};
    uint64_t seed = (uint64_t)rank;
    for (int i = 0; i < LENGTH(counts); i++) {
        int count = counts[i];
        double *own = test_alloc(3 * sizeof(double) * count), *first = own + count, *again = first + count;
        CONTEXT("the bits of a sum of %d", count);
        for (int at = 0; at < count; at++)
            own[at] = (random_below(&seed, 2001) - 1000) / 7.0 * (double)(1LL << random_below(&seed, 50));
        OK(MPI_Allreduce(own, first, count, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD));
        for (int late = 0; late < size; late++) {
            if (rank == late)
                usleep(500);
            OK(MPI_Allreduce(own, again, count, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD));
            OK(MPI_Bcast(again, count, MPI_DOUBLE, late, MPI_COMM_WORLD));
            CHECK(!memcmp(first, again, sizeof(double) * count));
        }
        free(own);
    }
}

/* Each element is the int before the pointer, and the next lies 8 bytes lower. */
static void add_backwards(void *in, void *inout, int *count, MPI_Datatype *type)
{
    MPI_Aint lb, extent;
    OK(MPI_Type_get_extent(*type, &lb, &extent));
    CHECK_EQ(extent, -8);
    for (int i = 0; i < *count; i++)
        ((int *)inout)[-1 - 2 * i] += ((int *)in)[-1 - 2 * i];
}

static void user_operation_on_a_negative_extent(void)
{
    int own[6] = {-1, rank, -1, 1, -1, 2}, all[6] = {0};
    MPI_Datatype before, backwards;
    MPI_Op op = user_op(add_backwards, 1);
    CONTEXT("negative extent");
    OK(MPI_Type_create_hindexed_block(1, 1, (MPI_Aint[]){-4}, MPI_INT, &before));
    OK(MPI_Type_create_resized(before, 0, -8, &backwards));
    OK(MPI_Type_commit(&backwards));
    OK(MPI_Allreduce(own + 6, all + 6, 3, backwards, op, MPI_COMM_WORLD));
    CHECK(!memcmp(all, (int[]){0, size * (size - 1) / 2, 0, size, 0, 2 * size}, sizeof all));
    OK(MPI_Type_free(&before));
    OK(MPI_Type_free(&backwards));
    OK(MPI_Op_free(&op));
}

/* MPI forbids it, but a program that turns the check off must not get a wrong answer. */
static void one_array_as_both_buffers(void)
{
    int sum = rank + 1, prefix = 1;
    double_int best = {rank, rank};
    void *volatile same = &sum;
    CONTEXT("aliased buffers");
    if (!is_skein())
        return;
    setenv("MPIR_CVAR_COLL_ALIAS_CHECK", "0", 1);
    OK(MPI_Allreduce(same, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD));
    CHECK_EQ(sum, size * (size + 1) / 2);
    same = &prefix;
    OK(MPI_Scan(same, &prefix, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD));
    CHECK_EQ(prefix, rank + 1);
    same = &best;
    OK(MPI_Allreduce(same, &best, 1, MPI_DOUBLE_INT, MPI_MAXLOC, MPI_COMM_WORLD));
    CHECK_EQ(best.index, size - 1);
}

int main(int argc, char **argv)
{
    test_init(&argc, &argv);
    reductions_init();
    struct team world = team_of(MPI_COMM_WORLD, 0);
    every_choice(&world);
    local_reductions(&world);
    predefined_operations();
    sums_have_the_same_bits_everywhere();
    if (is_skein()) {
        user_operation_on_a_negative_extent();
        one_array_as_both_buffers();
    }
    return test_finish();
}
