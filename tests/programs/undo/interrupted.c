/* Changes files under a fast timer whose handler has no SA_RESTART. No such call may fail, though
 * each is held for the journal, and calls that wait by themselves must still be cut short. */
#include "check.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/time.h>

static volatile sig_atomic_t ticks;

static void tick(int signal)
{
    ticks += signal == SIGALRM;
}

static void change_files(void)
{
    for (int turn = 0, before = ticks; turn < 500 || ticks < before + 500; turn++) {
        FILE *file = fopen("draft", "w");
        CHECK(file && fprintf(file, "%d\n", turn) > 0 && fclose(file) == 0);
        CHECK(mkdir("room", 0700) == 0 && rename("draft", "room/final") == 0);
        CHECK(truncate("room/final", 1) == 0 && unlink("room/final") == 0 && rmdir("room") == 0);
    }
}

int main(int argc, char **argv)
{
    struct sigaction action = {.sa_handler = tick}, found;
    CHECK_EQ(sigaction(SIGALRM, &action, NULL), 0);
    test_init(&argc, &argv);
    CHECK_EQ(setitimer(ITIMER_REAL, &(struct itimerval){{0, 100}, {0, 100}}, NULL), 0);
    change_files();

    CHECK(sigaction(SIGALRM, NULL, &found) == 0 && found.sa_handler == tick && !(found.sa_flags & SA_RESTART));
    CHECK(signal(SIGALRM, SIG_IGN) == tick);
    CHECK_EQ(sigaction(SIGALRM, &action, NULL), 0);
    /* Linux stops the timer if it expires while its signal is ignored. */
    CHECK_EQ(setitimer(ITIMER_REAL, &(struct itimerval){{0, 100}, {0, 100}}, NULL), 0);
    change_files();

    int ends[2];
    static char bytes[4096];
    CHECK(mkfifo("pipe", 0600) == 0 && open("pipe", O_WRONLY) == -1 && errno == EINTR);
    CHECK_EQ(pipe(ends), 0);
    int written = 0;
    while (write(ends[1], bytes, sizeof bytes) > 0)
        written += sizeof bytes;
    CHECK_EQ(errno, EINTR);
    CHECK_EQ(written, fcntl(ends[1], F_GETPIPE_SZ));
    signal(SIGALRM, SIG_IGN);
    return test_finish();
}
