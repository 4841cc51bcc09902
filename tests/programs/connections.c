/* Checks how many TCP connections this rank has after MPI_Init; with an argument, all. */
#include "p2p.h"
#include <netinet/in.h>
#include <sys/socket.h>

static int connections(void)
{
    int count = 0;
    for (int fd = 0; fd < 256; fd++) {
        struct sockaddr_storage peer;
        socklen_t length = sizeof peer;
        count += getpeername(fd, (struct sockaddr *)&peer, &length) == 0 && peer.ss_family != AF_UNIX;
    }
    return count;
}

int main(int argc, char **argv)
{
    test_init(&argc, &argv);
    if (argc > 1) {
        CHECK(connections() >= size - 1);
    } else if (rank == 0) {
        CHECK_EQ(connections(), 0);
        OK(MPI_Ssend(NULL, 0, MPI_BYTE, 1, 0, WORLD));
        CHECK_EQ(connections(), 1);
        CHECK(fclose(fopen("counted", "w")) == 0);
    } else if (rank == 1) {
        OK(MPI_Recv(NULL, 0, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE));
    }
    /* MPI_Finalize makes connections too. */
    while (argc == 1 && access("counted", F_OK) != 0)
        usleep(1000);
    return test_finish();
}
