/* On two ranks: rank 0 puts and gets while every thread of rank 1 is stopped, which only a device or
 * mapped memory allows. A request would wait for ever. */
#include "../c/window.h"

#include <glob.h>
#include <signal.h>

enum { BYTES = 100000 };

static int is_stopped(int pid)
{
    char pattern[64];
    glob_t threads;
    size_t stopped = 0, count;
    snprintf(pattern, sizeof pattern, "/proc/%d/task/*/stat", pid);
    CHECK_EQ(glob(pattern, 0, NULL, &threads), 0);
    for (size_t at = 0; at < threads.gl_pathc; at++) {
        char line[512];
        FILE *file = fopen(threads.gl_pathv[at], "r");
        CHECK(file && fgets(line, sizeof line, file));
        stopped += strrchr(line, ')')[2] == 'T';
        fclose(file);
    }
    count = threads.gl_pathc;
    globfree(&threads);
    return stopped == count;
}

int main(int argc, char **argv)
{
    char *out = test_alloc(BYTES), *in = test_alloc(BYTES);
    int pid = getpid();
    test_init(&argc, &argv);
    OK(MPI_Bcast(&pid, 1, MPI_INT, 1, MPI_COMM_WORLD));
    for (enum flavor flavor = CREATED; flavor <= ALLOCATED; flavor++) {
        Window w = open_window(flavor, BYTES);
        if (rank == 0)
            OK(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, w.win));
        OK(MPI_Ssend(NULL, 0, MPI_INT, rank == 0 ? 1 : MPI_PROC_NULL, 0, MPI_COMM_WORLD));
        if (rank == 1) {
            OK(MPI_Recv(NULL, 0, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE));
            OK(MPI_Ssend(NULL, 0, MPI_INT, 0, 0, MPI_COMM_WORLD));
            raise(SIGSTOP);
            CHECK_PATTERN(w.base, BYTES, BYTES);
        } else {
            OK(MPI_Recv(NULL, 0, MPI_INT, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE));
            while (!is_stopped(pid))
                usleep(1000);
            for (int bytes = 10; bytes <= BYTES; bytes *= 100) {
                fill_pattern(out, bytes, bytes);
                OK(MPI_Put(out, bytes, MPI_BYTE, 1, 0, bytes, MPI_BYTE, w.win));
                OK(MPI_Win_flush(1, w.win));
                OK(MPI_Get(in, bytes, MPI_BYTE, 1, 0, bytes, MPI_BYTE, w.win));
                OK(MPI_Win_flush(1, w.win));
                CHECK_PATTERN(in, bytes, bytes);
            }
            CHECK(is_stopped(pid));
            CHECK_EQ(kill(pid, SIGCONT), 0);
            OK(MPI_Win_unlock(1, w.win));
        }
        close_window(&w);
    }
    return test_finish();
}
