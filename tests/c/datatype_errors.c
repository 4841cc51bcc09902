/* Bad arguments to the calls for datatypes and operations give the right error class. */
#include "check.h"

#define WORLD MPI_COMM_WORLD

static int one = 1, two = 2, zero, buffer[4];

static void on_every_library(void)
{
    MPI_Datatype type = MPI_INT;
    MPI_Op op = MPI_SUM;
    int number;
    CHECK_CLASS(MPI_Type_free(&type), MPI_ERR_TYPE);
    CHECK_CLASS(MPI_Op_free(&op), MPI_ERR_OP);
    CHECK(!is_skein() || (type == MPI_INT && op == MPI_SUM));
    CHECK_CLASS(MPI_Type_contiguous(-1, MPI_INT, &type), MPI_ERR_COUNT);
    CHECK_CLASS(MPI_Type_contiguous(1, MPI_DATATYPE_NULL, &type), MPI_ERR_TYPE);
    CHECK_CLASS(MPI_Type_size(MPI_DATATYPE_NULL, &number), MPI_ERR_TYPE);
    CHECK_CLASS(MPI_Type_size(MPI_INT, NULL), MPI_ERR_ARG);
    CHECK_CLASS(MPI_Type_indexed(1, NULL, &zero, MPI_INT, &type), MPI_ERR_ARG);
    CHECK_CLASS(MPI_Type_create_subarray(1, &two, &one, &one, -7, MPI_INT, &type), MPI_ERR_ARG);
    CHECK_CLASS(MPI_Type_match_size(MPI_TYPECLASS_REAL, 3, &type), MPI_ERR_ARG);
    CHECK_CLASS(MPI_Pack_size(1, MPI_INT, MPI_COMM_NULL, &number), MPI_ERR_COMM);
    CHECK_CLASS(MPI_Reduce_local(buffer, buffer + 2, 1, MPI_FLOAT, MPI_BAND), MPI_ERR_OP);
    CHECK_CLASS(MPI_Reduce_local(buffer, buffer + 2, 1, MPI_INT, MPI_MAXLOC), MPI_ERR_OP);
    CHECK(!is_skein() || type == MPI_DATATYPE_NULL);

    OK(MPI_Type_contiguous(2, MPI_INT, &type));
    CHECK_CLASS(MPI_Send(buffer, 1, type, rank, 0, WORLD), MPI_ERR_TYPE);
    CHECK_CLASS(MPI_Pack(buffer, 1, type, buffer + 2, 8, &zero, WORLD), MPI_ERR_TYPE);
    OK(MPI_Type_free(&type));
}

/* Other libraries choose other classes for these, or do not notice. */
static void on_skein(void)
{
    MPI_Datatype type, copy;
    MPI_Aint at = 0;
    MPI_Op op;
    int n[4], block = MPI_DISTRIBUTE_BLOCK, position = 1;
    CHECK_CLASS(MPI_Type_create_subarray(1, &two, &two, &one, MPI_ORDER_C, MPI_INT, &type), MPI_ERR_ARG);
    CHECK_CLASS(MPI_Type_vector(1, -1, 1, MPI_INT, &type), MPI_ERR_COUNT);
    CHECK_CLASS(MPI_Type_contiguous_c(INT64_MAX / 2, MPI_INT, &type), MPI_ERR_ARG);
    CHECK_CLASS(MPI_Pack_size_c(INT64_MAX / 2, MPI_INT, WORLD, &(MPI_Count){0}), MPI_ERR_COUNT);
    CHECK_CLASS(MPI_Type_create_darray(3, 0, 1, &two, &block, &one, &two, MPI_ORDER_C, MPI_INT, &type), MPI_ERR_ARG);
    CHECK_CLASS(MPI_Type_create_darray(2, 2, 1, &two, &block, &one, &two, MPI_ORDER_C, MPI_INT, &type), MPI_ERR_ARG);
    CHECK_CLASS(MPI_Type_create_darray(2, 0, 1, &two, &zero, &one, &two, MPI_ORDER_C, MPI_INT, &type), MPI_ERR_ARG);
    CHECK_CLASS(MPI_Type_create_f90_real(34, 0, &type), MPI_ERR_ARG);
    CHECK_CLASS(MPI_Type_create_f90_real(MPI_UNDEFINED, MPI_UNDEFINED, &type), MPI_ERR_ARG);
    CHECK_CLASS(MPI_Type_create_f90_integer(39, &type), MPI_ERR_ARG);
    CHECK_CLASS(MPI_Op_create(NULL, 1, &op), MPI_ERR_ARG);
    OK(MPI_Type_create_f90_integer(4, &type));
    CHECK_CLASS(MPI_Type_free(&type), MPI_ERR_TYPE);

    CHECK_CLASS(MPI_Pack(&two, 1, MPI_INT, buffer, 4, &position, WORLD), MPI_ERR_TRUNCATE);
    CHECK_CLASS(MPI_Unpack(&two, 4, &position, buffer, 1, MPI_INT, WORLD), MPI_ERR_TRUNCATE);
    CHECK_CLASS(MPI_Pack_external("external32", &two, 1, MPI_INT, buffer, 3, &at), MPI_ERR_TRUNCATE);
    CHECK_CLASS(MPI_Pack_external("native", &two, 1, MPI_INT, buffer, 4, &at), MPI_ERR_ARG);
    CHECK(position == 1 && at == 0 && buffer[0] == 0);

    CHECK_CLASS(MPI_Type_get_contents(MPI_INT, 4, 1, 1, n, &at, &copy), MPI_ERR_TYPE);
    OK(MPI_Type_vector(2, 1, 2, MPI_INT, &type));
    CHECK_CLASS(MPI_Type_get_contents(type, 2, 1, 1, n, &at, &copy), MPI_ERR_ARG);
    copy = type;
    OK(MPI_Type_free(&type));
    CHECK_CLASS(MPI_Type_size(copy, n), MPI_ERR_TYPE);
    CHECK_CLASS(MPI_Type_free(&copy), MPI_ERR_TYPE);
    OK(MPI_Type_contiguous_c(2, MPI_INT, &type));
    CHECK_CLASS(MPI_Type_get_envelope(type, n, n + 1, n + 2, n + 3), MPI_ERR_TYPE);
    OK(MPI_Type_free(&type));
}

int main(int argc, char **argv)
{
    test_init(&argc, &argv);
    test_return_errors();
    on_every_library();
    if (is_skein())
        on_skein();
    return test_finish();
}
