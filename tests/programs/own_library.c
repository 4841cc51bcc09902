/* Uses what an MPI library asks of its launcher. argv[1] may name a way for rank 1 to fail. */
#include "check.h"

static int attribute(int key)
{
    int *value, found;
    OK(MPI_Comm_get_attr(MPI_COMM_WORLD, key, &value, &found));
    CHECK(found);
    return *value;
}

static void use_names(void)
{
    char port[MPI_MAX_PORT_NAME];
    if (rank == 0)
        OK(MPI_Publish_name("service", MPI_INFO_NULL, "the-port"));
    OK(MPI_Barrier(MPI_COMM_WORLD));
    OK(MPI_Lookup_name("service", MPI_INFO_NULL, port));
    CHECK_STR(port, "the-port");
    OK(MPI_Barrier(MPI_COMM_WORLD));
    if (rank == 0)
        OK(MPI_Unpublish_name("service", MPI_INFO_NULL, port));
    OK(MPI_Barrier(MPI_COMM_WORLD));
    CHECK(MPI_Lookup_name("service", MPI_INFO_NULL, port) != MPI_SUCCESS);
}

int main(int argc, char **argv)
{
    int sum, neighbours;
    MPI_Comm node;
    test_init(&argc, &argv);
    if (argc > 1 && rank == 1 && !strcmp(argv[1], "abort"))
        MPI_Abort(MPI_COMM_WORLD, 7);
    if (argc > 1 && rank == 1 && !strcmp(argv[1], "leave"))
        exit(0);
    OK(MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD));
    CHECK_EQ(sum, size * (size - 1) / 2);
    OK(MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node));
    OK(MPI_Comm_size(node, &neighbours));
    OK(MPI_Comm_free(&node));
    test_return_errors();
    use_names();
    printf("%.5s %d/%d app %d universe %d near %d\n", test_library, rank, size,
           attribute(MPI_APPNUM), attribute(MPI_UNIVERSE_SIZE), neighbours);
    return MPI_Finalize();
}
