/* The program's own operations: order of operands, datatypes with gaps, and the `_c` form. */
#include "check.h"

/* The function x -> scale * x + shift. Composing these is associative, but does not commute. */
struct affine {
    unsigned scale, gap, shift;
};

enum { GAP = 77 };

static MPI_Datatype affine_type;

static struct affine compose(struct affine a, struct affine b)
{
    return (struct affine){a.scale * b.scale, GAP, a.scale * b.shift + a.shift};
}

static void compose_wide(void *in, void *inout, MPI_Count *count, MPI_Datatype *type)
{
    struct affine *a = in, *b = inout;
    MPI_Aint lb, extent;
    CHECK(*type == affine_type);
    OK(MPI_Type_get_extent(*type, &lb, &extent));
    CHECK_EQ(extent, sizeof *a);
    for (MPI_Count i = 0; i < *count; i++) {
        struct affine both = compose(a[i], b[i]);
        b[i].scale = both.scale, b[i].shift = both.shift;
    }
}

static void compose_narrow(void *in, void *inout, int *count, MPI_Datatype *type)
{
    compose_wide(in, inout, &(MPI_Count){*count}, type);
}

static void add(void *in, void *inout, int *count, MPI_Datatype *type)
{
    CHECK(*type == MPI_INT);
    for (int i = 0; i < *count; i++)
        ((int *)inout)[i] += ((int *)in)[i];
}

static struct affine operand(int owner, int index)
{
    return (struct affine){(unsigned)(2 * (owner + index) + 3), GAP, (unsigned)(owner * owner + index)};
}

/* The array must be the composition of the operands of ranks 0 to `last`. */
static void check_composed(const struct affine *array, int count, int last)
{
    for (int i = 0; i < count; i++) {
        struct affine expected = operand(0, i);
        for (int owner = 1; owner <= last; owner++)
            expected = compose(expected, operand(owner, i));
        CHECK(!memcmp(&array[i], &expected, sizeof expected));
    }
}

static void check_order(MPI_Op op, int count)
{
    struct affine *in = test_alloc(sizeof *in * (size_t)count), *out = test_alloc(sizeof *in * (size_t)count);
    CONTEXT("%d elements", count);
    for (int i = 0; i < count; i++)
        in[i] = operand(0, i), out[i] = operand(1, i);
    OK(MPI_Reduce_local(in, out, count, affine_type, op));
    check_composed(out, count, 1);
    for (int i = 0; i < count; i++)
        in[i] = operand(rank, i);
    OK(MPI_Reduce(in, out, count, affine_type, op, size / 2, MPI_COMM_WORLD));
    if (rank == size / 2)
        check_composed(out, count, size - 1);
    OK(MPI_Scan(in, out, count, affine_type, op, MPI_COMM_WORLD));
    check_composed(out, count, rank);
    OK(MPI_Allreduce(MPI_IN_PLACE, in, count, affine_type, op, MPI_COMM_WORLD));
    check_composed(in, count, size - 1);
    free(in), free(out);
}

int main(int argc, char **argv)
{
    const int counts[] = {1, 7, 30011};
    MPI_Op ops[3];
    int commutes, sum;
    test_init(&argc, &argv);
    OK(MPI_Type_vector(2, 1, 2, MPI_UNSIGNED, &affine_type));
    OK(MPI_Type_commit(&affine_type));
    OK(MPI_Op_create(compose_narrow, 0, &ops[0]));
    OK(MPI_Op_create_c(compose_wide, 0, &ops[1]));
    OK(MPI_Op_create(add, 1, &ops[2]));
    for (int i = 0; i < 2 * LENGTH(counts); i++)
        check_order(ops[i % 2], counts[i / 2]);
    OK(MPI_Allreduce(&rank, &sum, 1, MPI_INT, ops[2], MPI_COMM_WORLD));
    CHECK_EQ(sum, size * (size - 1) / 2);

    for (int i = 0; i < LENGTH(ops); i++) {
        OK(MPI_Op_commutative(ops[i], &commutes));
        CHECK_EQ(commutes, i == 2);
        OK(MPI_Op_free(&ops[i]));
        CHECK(ops[i] == MPI_OP_NULL);
    }
    OK(MPI_Op_commutative(MPI_MAXLOC, &commutes));
    CHECK_EQ(commutes, 1);
    OK(MPI_Type_free(&affine_type));
    return test_finish();
}
