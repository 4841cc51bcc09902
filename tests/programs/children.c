/* Two ranks call system and fork while messages are under way, and write to their buffers while a
 * child still shares the pages. */
#include "p2p.h"

#include <sys/wait.h>

enum { BYTES = 1 << 20 };

static char *out, *in;
static MPI_Request requests[2];

static void begin(int bytes, int round)
{
    CONTEXT("round %d, %d bytes", round, bytes);
    fill_pattern(out, bytes, 2 * round + rank);
    OK(MPI_Irecv(in, bytes, MPI_BYTE, !rank, 0, WORLD, &requests[0]));
    OK(MPI_Isend(out, bytes, MPI_BYTE, !rank, 0, WORLD, &requests[1]));
}

static void end(int bytes, int round)
{
    MPI_Status statuses[2];
    OK(MPI_Waitall(2, requests, statuses));
    CHECK_PATTERN(in, bytes, 2 * round + !rank);
}

int main(int argc, char **argv)
{
    static const int lengths[] = {8, 5000, BYTES};
    test_init(&argc, &argv);
    CHECK_EQ(size, 2);
    out = test_alloc(BYTES), in = test_alloc(BYTES);
    for (int i = 0, round = 0; i < LENGTH(lengths); i++) {
        int bytes = lengths[i], gate[2], status;
        begin(bytes, ++round);
        CHECK_EQ(system("exit 7"), 7 << 8);
        end(bytes, round);

        CHECK_EQ(pipe(gate), 0);
        begin(bytes, ++round);
        pid_t child = fork();
        CHECK(child >= 0);
        if (child == 0) {
            close(gate[1]);
            exit(read(gate[0], &status, 1) == 0 ? 5 : 1);
        }
        end(bytes, round);
        begin(bytes, ++round);
        end(bytes, round);
        close(gate[0]), close(gate[1]);
        CHECK_EQ(waitpid(child, &status, 0), child);
        CHECK_EQ(status, 5 << 8);

        /* The child's exit must have taken nothing of ours with it. */
        begin(bytes, ++round);
        end(bytes, round);
    }
    return test_finish();
}
