/* Waits in every way that a signal would cut short, on threads that block all signals, while
 * snapshots are taken. Each wait must last its time and give its usual result. Rank 1 computes. */
#define _GNU_SOURCE
#include "check.h"

#include <errno.h>
#include <linux/futex.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/select.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { WAYS = 10, SPAN = 1000 };

static void ignore(int signal)
{
    (void)signal;
}

/* Whether a wait of a second has ended as one that nothing disturbs. */
static int waits(long way)
{
    struct timespec span = {1, 0}, until;
    sigset_t none;
    sem_t never;
    int word = 0;
    sigemptyset(&none);
    sem_init(&never, 0, 0);
    clock_gettime(way == 7 ? CLOCK_MONOTONIC : CLOCK_REALTIME, &until);
    until.tv_sec++;
    switch (way) {
    case 0: return sleep(1) == 0;
    case 1: return usleep(SPAN * 1000) == 0;
    case 2: return poll(NULL, 0, SPAN) == 0;
    case 3: return select(0, NULL, NULL, NULL, &(struct timeval){1, 0}) == 0;
    case 4: return ppoll(NULL, 0, &span, NULL) == 0;
    case 5: return sem_timedwait(&never, &until) == -1 && errno == ETIMEDOUT;
    case 6: return sigtimedwait(&none, NULL, &span) == -1 && errno == EAGAIN;
    case 7: return clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL) == 0;
    case 8: return syscall(SYS_futex, &word, FUTEX_WAIT, 0, &span) == -1 && errno == ETIMEDOUT;
    default:
        for (int nap = 0; nap < SPAN; nap++)
            if (usleep(1000) != 0)
                return 0;
        return 1;
    }
}

static void *sleeper(void *way)
{
    do {
        double began = MPI_Wtime();
        CHECK_EQ(waits((long)way) ? -1 : (long)way, -1);
        CHECK_EQ(MPI_Wtime() - began > 0.99 ? -1 : (long)way, -1);
    } while (access("go", F_OK) != 0);
    return NULL;
}

static void *doomed(void *unused)
{
    sleep(100000);
    return unused;
}

int main(int argc, char **argv)
{
    test_init(&argc, &argv);
    sigset_t all, before;
    pthread_t threads[WAYS], cancelled;
    void *result;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    for (long way = 0; way < WAYS && rank == 0; way++)
        pthread_create(&threads[way], NULL, sleeper, (void *)way);
    pthread_create(&cancelled, NULL, doomed, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    puts("ready");
    fflush(stdout);

    /* The program's own signals still cut a wait short. */
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore}, NULL);
    while (rank == 0 && access("go", F_OK) != 0) {
        ualarm(200000, 200000);
        CHECK(sleep(100000) > 0);
        CHECK(pause() == -1 && errno == EINTR);
        ualarm(0, 0);
    }
    while (access("go", F_OK) != 0)
        for (volatile int spin = 0; spin < 1000000; spin++) {}
    for (long way = 0; way < WAYS && rank == 0; way++)
        pthread_join(threads[way], NULL);
    pthread_cancel(cancelled);
    CHECK(pthread_join(cancelled, &result) == 0 && result == PTHREAD_CANCELED);
    /* glibc's own use of the signal goes on. */
    CHECK_EQ(setuid(getuid()), 0);
    return test_finish();
}
