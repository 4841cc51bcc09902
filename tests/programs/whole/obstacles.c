/* Rank 1 has each thing that cannot be saved in turn. It prints the thing's name, and keeps it until
 * a file of that name is there. */
#define _GNU_SOURCE
#include "check.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static void keep(const char *name)
{
    puts(name);
    fflush(stdout);
    while (access(name, F_OK) != 0)
        usleep(2000);
}

static void keep_open(const char *name, int fd)
{
    keep(name);
    CHECK_EQ(close(fd), 0);
}

int main(int argc, char **argv)
{
    test_init(&argc, &argv);
    if (rank == 1) {
        int ends[2];
        timer_t timer;
        char port[MPI_MAX_PORT_NAME];
        keep_open("socket", socket(AF_UNIX, SOCK_STREAM, 0));
        CHECK(pipe(ends) == 0 && close(ends[0]) == 0);
        keep_open("pipe", ends[1]);
        keep_open("eventpoll", epoll_create1(0));
        keep_open("ptmx", open("/dev/ptmx", O_RDWR | O_NOCTTY));

        pid_t child = fork();
        while (child == 0)
            pause();
        keep("child");
        CHECK(kill(child, SIGKILL) == 0 && wait(NULL) == child);

        CHECK_EQ(timer_create(CLOCK_THREAD_CPUTIME_ID, NULL, &timer), 0);
        keep("timer_create");
        timer_delete(timer);

        void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        madvise(page, 4096, MADV_DONTFORK);
        keep("MADV_DONTFORK");
        munmap(page, 4096);

        size_t vast = (size_t)sysconf(_SC_PHYS_PAGES) * 4096;
        int file = open("vast file", O_RDWR | O_CREAT, 0600);
        page = mmap(NULL, vast, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
        CHECK(page != MAP_FAILED);
        keep_open("vast", file);
        munmap(page, vast);

        OK(MPI_Open_port(MPI_INFO_NULL, port));
        keep("port");
        OK(MPI_Close_port(port));
        keep("nothing");
    }
    OK(MPI_Barrier(MPI_COMM_WORLD));
    return test_finish();
}
