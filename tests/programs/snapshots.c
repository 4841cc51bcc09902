/* snapshots ACTION...: does each action in turn on all ranks. A restart checks its memory, and goes
 * on after the action that took the snapshot. The file `bytes`, if there is one, sizes that memory.
 *
 *   save        takes a snapshot
 *   wait        polls until the file `go` is there
 *   pending     tries a snapshot while a receive is pending
 *   unreceived  tries a snapshot while a message is unreceived
 *   window      takes a snapshot while puts that fill the memory have not been flushed
 *   kill        the last rank is killed, if it can take a byte from the named pipe `doom`
 *   crash, abort, exit   the last rank does that, every time
 *   !COMMAND    rank 0 runs a shell command, and the others wait
 */
#include "check.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/resource.h>

static int next = 1;
static size_t bytes = 100000;
static void *memory;

#define SAY(...) (rank == 0 ? (void)(printf(__VA_ARGS__), fflush(stdout)) : (void)0)

static uint64_t seed(void)
{
    return (uint64_t)(1000 * next + rank);
}

static void wait_for_go(void)
{
    int go = 0, taken;
    SAY("waiting\n");
    while (!go) {
        OK(MPIX_Checkpoint_poll(&taken));
        if (taken)
            SAY("taken\n");
        usleep(2000);
        go = access("go", F_OK) == 0;
        OK(MPI_Bcast(&go, 1, MPI_INT, 0, MPI_COMM_WORLD));
    }
}

static void save_with_traffic(int receive_first)
{
    int last = size - 1, value = rank == 0 ? 42 : 0;
    MPI_Request request = MPI_REQUEST_NULL;
    for (int turn = 0; turn < 2; turn++) {
        if (rank == 0 && turn == receive_first)
            OK(MPI_Send(&value, 1, MPI_INT, last, 77, MPI_COMM_WORLD));
        if (rank == last && turn != receive_first)
            OK(MPI_Irecv(&value, 1, MPI_INT, 0, 77, MPI_COMM_WORLD, &request));
        if (turn == 0)
            OK(MPIX_Checkpoint());
    }
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    CHECK(rank != last || value == 42);
}

static void save_with_window(void)
{
    int target = (rank + 1) % size;
    void *theirs = test_alloc(bytes);
    MPI_Win win;
    memset(memory, 0, bytes);
    fill_pattern(theirs, bytes, seed() - rank + target);
    OK(MPI_Win_create(memory, bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win));
    OK(MPI_Win_lock_all(0, win));
    OK(MPI_Put(theirs, bytes, MPI_BYTE, target, 0, bytes, MPI_BYTE, win));
    OK(MPIX_Checkpoint());
    OK(MPI_Win_unlock_all(win));
    OK(MPI_Win_free(&win));
    free(theirs);
}

static void act(const char *action)
{
    int is_last = rank == size - 1;
    if (!strcmp(action, "save")) {
        OK(MPIX_Checkpoint());
    } else if (!strcmp(action, "wait")) {
        wait_for_go();
    } else if (!strcmp(action, "pending") || !strcmp(action, "unreceived")) {
        save_with_traffic(*action == 'p');
    } else if (!strcmp(action, "window")) {
        save_with_window();
    } else if (!strcmp(action, "kill")) {
        if (is_last && read(open("doom", O_RDONLY | O_NONBLOCK), &(char){0}, 1) == 1)
            raise(SIGKILL);
    } else if (!strcmp(action, "crash")) {
        if (is_last && setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}) == 0)
            raise(SIGSEGV);
    } else if (!strcmp(action, "abort")) {
        if (is_last)
            MPI_Abort(MPI_COMM_WORLD, 7);
    } else if (!strcmp(action, "exit")) {
        if (is_last)
            exit(9);
    } else {
        CHECK(*action == '!');
        CHECK(rank != 0 || system(action + 1) == 0);
    }
}

int main(int argc, char **argv)
{
    int restored = -1, discarded;
    FILE *file = fopen("bytes", "r");
    test_init(&argc, &argv);
    CHECK(!file || fscanf(file, "%zu", &bytes) == 1);
    memory = test_alloc(bytes);

    OK(MPIX_Checkpoint_protect("next", &next, sizeof next));
    OK(MPIX_Checkpoint_protect("memory", &discarded, sizeof discarded));
    OK(MPIX_Checkpoint_protect("memory", memory, bytes));
    OK(MPIX_Checkpoint_restore(&restored));
    CHECK_EQ(restored, next > 1);
    if (restored)
        CHECK_PATTERN(memory, bytes, seed());
    SAY("from %d\n", next - 1);

    while (next < argc) {
        const char *action = argv[next++];
        fill_pattern(memory, bytes, seed());
        act(action);
        /* A snapshot that is still being written must not see this. */
        memset(memory, 0, bytes);
        OK(MPI_Barrier(MPI_COMM_WORLD));
    }
    SAY("done\n");
    OK(MPI_Finalize());
    return 0;
}
