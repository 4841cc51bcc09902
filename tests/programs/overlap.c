/* A rank begins an operation and then makes no MPI call until the other side has finished.
 * The other side says so with a file. */
#include "p2p.h"

static const int sizes[] = {8, 30000, LARGEST, 16 << 20};

static void overlap(int bytes, int sender_computes)
{
    int sends = rank == 0;
    char *data = test_alloc(bytes), note[32];
    MPI_Request request;

    CONTEXT("%d bytes, the sender computes: %d", bytes, sender_computes);
    snprintf(note, sizeof note, "done-%d-%d", bytes, sender_computes);
    if (sends)
        fill_pattern(data, bytes, bytes);
    OK(MPI_Barrier(WORLD));
    if (sends == sender_computes) {
        OK(sends ? MPI_Isend(data, bytes, MPI_BYTE, 1, 0, WORLD, &request)
                 : MPI_Irecv(data, bytes, MPI_BYTE, 0, 0, WORLD, &request));
        for (int waited = 0; access(note, F_OK) != 0; waited++) {
            CHECK(waited < 30000);
            usleep(1000);
        }
        wait_for(&request);
    } else {
        /* Let the other rank leave the library first. */
        usleep(20000);
        OK(sends ? MPI_Ssend(data, bytes, MPI_BYTE, 1, 0, WORLD)
                 : MPI_Recv(data, bytes, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE));
        CHECK(fclose(fopen(note, "w")) == 0);
    }
    CHECK_PATTERN(data, bytes, bytes);
    free(data);
}

int main(int argc, char **argv)
{
    test_init(&argc, &argv);
    for (int s = 0; s < LENGTH(sizes); s++) {
        overlap(sizes[s], 1);
        overlap(sizes[s], 0);
    }
    return test_finish();
}
