/* The short calls whose instructions callgrind counts, on 2 ranks. Each counted_ function compiles
 * to a jump. */
#include "check.h"

#include <shmem.h>

#define WORLD MPI_COMM_WORLD
#define COUNTED __attribute__((noipa, optimize("O2")))

enum { CALLS = 100 };

COUNTED int counted_send(void *data, int n, MPI_Datatype type, int to, int tag, MPI_Comm comm)
{
    return MPI_Send(data, n, type, to, tag, comm);
}

COUNTED int counted_recv(void *data, int n, MPI_Datatype type, int from, int tag, MPI_Comm comm, MPI_Status *status)
{
    return MPI_Recv(data, n, type, from, tag, comm, status);
}

COUNTED int counted_barrier(MPI_Comm comm)
{
    return MPI_Barrier(comm);
}

COUNTED int counted_put(void *data, int n, MPI_Datatype type, int to, MPI_Aint at, int m, MPI_Datatype theirs,
                        MPI_Win window)
{
    return MPI_Put(data, n, type, to, at, m, theirs, window);
}

COUNTED void counted_shmem_put(void *to, void *from, size_t bytes, int pe)
{
    shmem_putmem(to, from, bytes, pe);
}

int main(int argc, char **argv)
{
    test_init(&argc, &argv);
    shmem_init();
    volatile long *symmetric = shmem_calloc(1, sizeof(long));
    long *exposed;
    MPI_Win window;
    OK(MPI_Win_allocate(sizeof(long), sizeof(long), MPI_INFO_NULL, WORLD, &exposed, &window));
    OK(MPI_Win_lock_all(0, window));
    for (long i = 1, word; i <= CALLS; i++) {
        OK(counted_put(&i, 1, MPI_LONG, !rank, 0, 1, MPI_LONG, window));
        OK(MPI_Win_flush(!rank, window));
        /* The put tells the other rank that the message is there, with no call that could take it in. */
        OK(counted_send(&i, 1, MPI_LONG, !rank, 0, WORLD));
        counted_shmem_put((long *)symmetric, &i, sizeof i, !rank);
        while (*symmetric != i)
            usleep(50);
        OK(counted_recv(&word, 1, MPI_LONG, !rank, 0, WORLD, MPI_STATUS_IGNORE));
        CHECK(word == i && *exposed == i);
        /* In one of these, some rank finds the other there and still awake. */
        for (int again = 0; again < 4; again++)
            OK(counted_barrier(WORLD));
    }
    OK(MPI_Win_unlock_all(window));
    OK(MPI_Win_free(&window));
    shmem_finalize();
    return test_finish();
}
