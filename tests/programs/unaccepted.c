/* Connects, with no info, to a port that is open and at which nobody accepts. */
#include "check.h"

int main(int argc, char **argv)
{
    char port[MPI_MAX_PORT_NAME] = "";
    MPI_Comm server;
    test_init(&argc, &argv);
    test_return_errors();
    if (rank == 0)
        OK(MPI_Open_port(MPI_INFO_NULL, port));
    CHECK_CLASS(MPI_Comm_connect(port, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &server), MPI_ERR_PORT);
    CHECK(server == MPI_COMM_NULL);
    return test_finish();
}
