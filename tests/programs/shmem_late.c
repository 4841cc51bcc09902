/* shmem_late receive|window: OpenSHMEM starts while MPI is using a global variable. Moving the
 * variables then would lose a peer's or a device's stores. */
#include "shmem_check.h"

enum { BYTES = 1 << 20 };

static char global[BYTES], source[BYTES];
static long flag;

int main(int argc, char **argv)
{
    MPI_Request requests[2];
    MPI_Win window;
    test_init(&argc, &argv);
    int peer = 1 - rank, by_window = strcmp(argv[1], "window") == 0;
    fill_pattern(source, BYTES, rank);
    if (by_window) {
        OK(MPI_Win_create(global, BYTES, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window));
        OK(MPI_Win_fence(0, window));
        OK(MPI_Put(source, BYTES, MPI_BYTE, peer, 0, BYTES, MPI_BYTE, window));
        pe_init();
        OK(MPI_Win_fence(0, window));
        OK(MPI_Win_free(&window));
    } else {
        OK(MPI_Irecv(global, BYTES, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &requests[0]));
        pe_init();
        OK(MPI_Isend(source, BYTES, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &requests[1]));
        OK(MPI_Waitall(2, requests, MPI_STATUSES_IGNORE));
    }
    CHECK_PATTERN(global, BYTES, peer);

    /* They are symmetric all the same. */
    CHECK(shmem_ptr(&flag, peer) == NULL);
    shmem_long_atomic_set(&flag, 1, peer);
    shmem_long_wait_until(&flag, SHMEM_CMP_EQ, 1);
    OK(MPI_Finalize());
    return pe_finish();
}
