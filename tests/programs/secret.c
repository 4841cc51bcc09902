/* Passes the text of the variable MESSAGE between ranks in every kind of call, and to a spawned process. */
#include "check.h"

enum { LONG = 3 << 20 };

static char ours[LONG], theirs[LONG];

static void arrived(int length)
{
    CHECK(memcmp(ours, theirs, length) == 0);
    memset(theirs, 0, length);
}

int main(int argc, char **argv)
{
    const char *text = getenv("MESSAGE");
    MPI_Comm other;
    MPI_Win window;

    test_init(&argc, &argv);
    for (size_t at = 0, length = strlen(text); at < LONG; at++)
        ours[at] = text[at % length];
    OK(MPI_Comm_get_parent(&other));
    if (other != MPI_COMM_NULL) {
        OK(MPI_Bcast(theirs, 100, MPI_CHAR, 0, other));
        arrived(100);
        OK(MPI_Comm_disconnect(&other));
        return MPI_Finalize();
    }

    int next = (rank + 1) % size, previous = (rank + size - 1) % size;
    for (int length = 40; length <= LONG; length *= 9) {
        OK(MPI_Sendrecv(ours, length, MPI_CHAR, next, 0, theirs, length, MPI_CHAR, previous, 0, MPI_COMM_WORLD,
                        MPI_STATUS_IGNORE));
        arrived(length);
    }
    OK(MPI_Allreduce(ours, theirs, LONG, MPI_BYTE, MPI_BOR, MPI_COMM_WORLD));
    arrived(LONG);
    OK(MPI_Win_create(theirs, LONG, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window));
    OK(MPI_Win_fence(0, window));
    OK(MPI_Put(ours, LONG, MPI_CHAR, next, 0, LONG, MPI_CHAR, window));
    OK(MPI_Win_fence(0, window));
    arrived(LONG);
    OK(MPI_Win_free(&window));

    OK(MPI_Comm_spawn(argv[0], MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &other, MPI_ERRCODES_IGNORE));
    OK(MPI_Bcast(ours, 100, MPI_CHAR, rank == 0 ? MPI_ROOT : MPI_PROC_NULL, other));
    OK(MPI_Comm_disconnect(&other));
    return test_finish();
}
