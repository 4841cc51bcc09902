/* Prints where the launcher put this rank, after it has talked to every other. */
#include "check.h"

/* Whether this process has mapped memory that the library shares between ranks. */
static int shares_memory(void)
{
    char line[512];
    int found = 0;
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof line, maps))
        found |= strstr(line, "memfd:skein") != NULL;
    fclose(maps);
    return found;
}

int main(int argc, char **argv)
{
    test_init(&argc, &argv);
    int *out = calloc(size, sizeof *out), *in = calloc(size, sizeof *in);
    for (int peer = 0; peer < size; peer++)
        out[peer] = rank * size + peer;
    OK(MPI_Alltoall(out, 1, MPI_INT, in, 1, MPI_INT, MPI_COMM_WORLD));
    for (int peer = 0; peer < size; peer++)
        CHECK_EQ(in[peer], peer * size + rank);

    MPI_Comm node;
    char host[MPI_MAX_PROCESSOR_NAME];
    int length, neighbours, *appnum, has_appnum;
    OK(MPI_Get_processor_name(host, &length));
    OK(MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node));
    OK(MPI_Comm_size(node, &neighbours));
    OK(MPI_Comm_free(&node));
    OK(MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_APPNUM, &appnum, &has_appnum));
    CHECK(has_appnum);
    CHECK(neighbours == 1 || shares_memory());
    OK(MPI_Finalize());
    printf("%d/%d app %d: one of %d on %s\n", rank, size, *appnum, neighbours, host);
    return 0;
}
