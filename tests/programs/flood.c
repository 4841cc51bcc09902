/* Rank 0 floods rank 1, which is waiting for something else.
 *
 *   flood wait COUNT BYTES   rank 1 waits two seconds for rank 2, then receives; it must stay small
 *   flood crowd COUNT BYTES  all other ranks send to rank 1, which receives in rank order; rank 0
 *                            is late, so its messages come when the budget is spent
 *   flood away COUNT BYTES   the same, but rank 1 is the late one, so its service thread takes the flood
 *   flood reverse COUNT      COUNT Isends, received last first
 *   flood rely COUNT BYTES   rank 1 receives only after rank 0's last send has returned
 *   flood poll COUNT BYTES   as `rely`, but rank 1 polls, as one that is only late might do */
#include "p2p.h"
#include <sys/resource.h>

enum { DATA, GO };

static void send_all(long count, char *data, int bytes)
{
    for (long i = 0; i < count; i++) {
        memcpy(data, &i, 8);
        memcpy(data + bytes - 8, &i, 8);
        OK(MPI_Send(data, bytes, MPI_BYTE, 1, DATA, WORLD));
    }
}

static void receive_all(int from, long count, char *data, int bytes)
{
    for (long i = 0; i < count; i++) {
        OK(MPI_Recv(data, bytes, MPI_BYTE, from, DATA, WORLD, MPI_STATUS_IGNORE));
        CHECK(memcmp(data, &i, 8) == 0 && memcmp(data + bytes - 8, &i, 8) == 0);
    }
}

static void reverse(int count)
{
    enum { BYTES = 1024 };
    char *data = test_alloc((size_t)(rank == 0 ? count : 1) * BYTES);
    MPI_Request *requests = test_alloc(count * sizeof *requests);
    for (int i = 0; rank == 0 && i < count; i++) {
        fill_pattern(data + (size_t)i * BYTES, BYTES, i);
        OK(MPI_Isend(data + (size_t)i * BYTES, BYTES, MPI_BYTE, 1, i, WORLD, &requests[i]));
    }
    for (int i = 0; rank == 0 && i < count; i++)
        wait_for(&requests[i]);
    for (int i = count - 1; rank == 1 && i >= 0; i--) {
        OK(MPI_Recv(data, BYTES, MPI_BYTE, 0, i, WORLD, MPI_STATUS_IGNORE));
        CHECK_PATTERN(data, BYTES, i);
    }
}

int main(int argc, char **argv)
{
    test_init(&argc, &argv);
    long count = atol(argv[2]);
    int bytes = argc > 3 ? atoi(argv[3]) : 0, waits = !strcmp(argv[1], "wait");
    int is_away = !strcmp(argv[1], "away"), releaser = waits ? 2 : 0;
    char *data = test_alloc(bytes);
    if (!strcmp(argv[1], "reverse")) {
        reverse((int)count);
    } else if (is_away || !strcmp(argv[1], "crowd")) {
        sleep(rank == (is_away ? 1 : 0) ? 2 : 0);
        for (int from = 0; rank == 1 && from < size; from += from == 0 ? 2 : 1)
            receive_all(from, count, data, bytes);
        if (rank != 1)
            send_all(count, data, bytes);
    } else if (rank == 1) {
        for (int is_over = strcmp(argv[1], "poll"); !is_over;)
            OK(MPI_Iprobe(releaser, GO, WORLD, &is_over, MPI_STATUS_IGNORE));
        OK(MPI_Recv(NULL, 0, MPI_BYTE, releaser, GO, WORLD, MPI_STATUS_IGNORE));
        for (int spare = 0; spare < 16; spare++)
            CHECK(dup(STDERR_FILENO) >= 0); /* The backlog's files have left some descriptors. */
        receive_all(0, count, data, bytes);
    } else {
        rank == 0 ? send_all(count, data, bytes) : (void)sleep(2);
        if (rank == releaser)
            OK(MPI_Send(NULL, 0, MPI_BYTE, 1, GO, WORLD));
    }
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    if (rank == 1 || waits)
        CHECK(usage.ru_maxrss < (is_away ? 116 : 128) << 10);
    return test_finish();
}
