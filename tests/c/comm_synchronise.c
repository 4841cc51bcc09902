/* No rank leaves a communicator's constructor before all its callers have entered it. The standard
 * does not promise that, but programs use it to keep two rounds of messages with one tag apart.
 * The same holds for MPI_File_set_info. */
#include "p2p.h"

static MPI_Group everybody;
static MPI_Comm half, inter, grid;
static MPI_File file;

static const char *const CONSTRUCTORS[] = {
    "dup", "idup", "split", "split_type", "create", "create_none", "create_group", "from_group", "cart",
    "cart_of_one", "cart_sub", "graph", "adjacent", "dist_graph", "intercomm", "inter_dup", "merge",
};

static MPI_Comm construct(const char *name)
{
    MPI_Comm comm = MPI_COMM_NULL;
    MPI_Request request;
    int zero = 0, one = 1;
#define IS(text) (!strcmp(name, text))
    if (IS("dup"))
        OK(MPI_Comm_dup(WORLD, &comm));
    if (IS("idup")) {
        OK(MPI_Comm_idup(WORLD, &comm, &request));
        wait_for(&request);
    }
    if (IS("split"))
        OK(MPI_Comm_split(WORLD, rank, 0, &comm));
    if (IS("split_type"))
        OK(MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &comm));
    if (IS("create") || IS("create_none"))
        OK(MPI_Comm_create(WORLD, IS("create") ? everybody : MPI_GROUP_EMPTY, &comm));
    if (IS("create_group"))
        OK(MPI_Comm_create_group(WORLD, everybody, 3, &comm));
    if (IS("from_group"))
        OK(MPI_Comm_create_from_group(everybody, "tag", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm));
    if (IS("cart") || IS("cart_of_one"))
        OK(MPI_Cart_create(WORLD, 1, IS("cart") ? &size : &one, &zero, 0, &comm));
    if (IS("cart_sub"))
        OK(MPI_Cart_sub(grid, &zero, &comm));
    if (IS("graph"))
        OK(MPI_Graph_create(WORLD, 1, &zero, &zero, 0, &comm));
    if (IS("adjacent"))
        OK(MPI_Dist_graph_create_adjacent(WORLD, 0, &zero, &zero, 0, &zero, &zero, MPI_INFO_NULL, 0, &comm));
    if (IS("dist_graph"))
        OK(MPI_Dist_graph_create(WORLD, 0, &zero, &zero, &zero, &zero, MPI_INFO_NULL, 0, &comm));
    if (IS("intercomm"))
        OK(MPI_Intercomm_create(half, 0, WORLD, 1 - rank % 2, 4, &comm));
    if (IS("inter_dup"))
        OK(MPI_Comm_dup(inter, &comm));
    if (IS("merge"))
        OK(MPI_Intercomm_merge(inter, rank % 2, &comm));
    if (IS("file_set_info"))
        OK(MPI_File_set_info(file, MPI_INFO_NULL));
    return comm;
}

/* Each rank sends to the late one after the constructor. None of that may come before it enters. */
static void check(const char *name, int late)
{
    CONTEXT("%s, rank %d late", name, late);
    OK(MPI_Barrier(WORLD));
    for (int i = 0, found; rank == late && i < 4; i++) {
        usleep(1000);
        OK(MPI_Iprobe(MPI_ANY_SOURCE, 7, WORLD, &found, MPI_STATUS_IGNORE));
        CHECK(!found);
    }
    MPI_Comm comm = construct(name);
    if (rank != late)
        OK(MPI_Send(NULL, 0, MPI_BYTE, late, 7, WORLD));
    for (int i = 1; rank == late && i < size; i++)
        OK(MPI_Recv(NULL, 0, MPI_BYTE, MPI_ANY_SOURCE, 7, WORLD, MPI_STATUS_IGNORE));
    if (comm != MPI_COMM_NULL)
        OK(MPI_Comm_free(&comm));
}

int main(int argc, char **argv)
{
    test_init(&argc, &argv);
    if (size == 1)
        return test_finish();
    OK(MPI_Comm_group(WORLD, &everybody));
    OK(MPI_Comm_split(WORLD, rank % 2, 0, &half));
    inter = construct("intercomm");
    grid = construct("cart");
    for (int i = 0; i < LENGTH(CONSTRUCTORS); i++) {
        check(CONSTRUCTORS[i], 0);
        check(CONSTRUCTORS[i], size - 1);
    }
    OK(MPI_File_open(WORLD, "/dev/null", MPI_MODE_RDONLY, MPI_INFO_NULL, &file));
    check("file_set_info", 0);
    check("file_set_info", size - 1);
    OK(MPI_File_close(&file));
    return test_finish();
}
