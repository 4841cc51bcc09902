/* Keeps timers of every kind running, and signals pending. It announces a life only once every
 * timer has expired several times in it. */
#define _GNU_SOURCE
#include "check.h"
#include "lives.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <sys/time.h>

enum { REAL, VIRTUAL, PROFILE, REPEATING, DATE, CPU, CALLBACK, CHAINED, KINDS };

static atomic_long expirations[KINDS];
static pthread_barrier_t meeting;

static void count(int signal, siginfo_t *info, void *context)
{
    (void)context;
    int kind = signal == SIGALRM ? REAL : signal == SIGVTALRM ? VIRTUAL : PROFILE;
    expirations[signal == SIGRTMIN ? info->si_value.sival_int : kind]++;
}

static void call_back(union sigval value)
{
    expirations[value.sival_int]++;
}

static timer_t made(clockid_t clock, struct sigevent event, struct itimerspec setting)
{
    timer_t timer;
    CHECK(timer_create(clock, &event, &timer) == 0 && timer_settime(timer, 0, &setting, NULL) == 0);
    return timer;
}

static sigset_t only(int signal)
{
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, signal);
    return set;
}

/* The value of a signal that is pending, or -1. */
static int pending(int signal)
{
    sigset_t set = only(signal);
    siginfo_t info;
    return sigtimedwait(&set, &info, &(struct timespec){0, 0}) == signal ? info.si_value.sival_int : -1;
}

/* Sets a timer again each time that it expires, which is often during a snapshot. One signal that
 * is lost stops it, and one too many shows in the end. */
static void *chain(void *unused)
{
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGRTMIN + 1};
    struct itimerspec soon = {.it_value = {0, 300000}};
    sigset_t set = only(SIGRTMIN + 1);
    siginfo_t info;
    event._sigev_un._tid = syscall(SYS_gettid);
    event.sigev_value.sival_int = CHAINED;
    pthread_sigqueue(pthread_self(), SIGRTMIN + 2, (union sigval){.sival_int = 7});
    timer_t timer = made(CLOCK_MONOTONIC, event, soon);
    pthread_barrier_wait(&meeting);
    for (;;) {
        CHECK(sigwaitinfo(&set, &info) > 0 && info.si_code == SI_TIMER);
        expirations[info.si_value.sival_int]++;
        if (is_over())
            break;
        CHECK_EQ(timer_settime(timer, 0, &soon, NULL), 0);
    }
    usleep(20000);
    CHECK_EQ(pending(SIGRTMIN + 1), -1);
    pthread_barrier_wait(&meeting);
    CHECK_EQ(pending(SIGRTMIN + 2), 7);
    return unused;
}

int main(int argc, char **argv)
{
    /* Only the main thread takes signals, once the others have been started. */
    sigset_t all, handled = only(SIGRTMIN);
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, NULL);
    struct itimerspec often = {{0, 2000000}, {0, 2000000}}, distant = {.it_value = {100000, 0}};
    struct sigevent silent = {.sigev_notify = SIGEV_NONE};
    timer_t early = made(CLOCK_MONOTONIC, silent, distant);
    test_init(&argc, &argv);
    for (int gap = 0; gap < 100; gap++)
        timer_delete(made(CLOCK_MONOTONIC, silent, distant));
    timer_t idle = made(CLOCK_MONOTONIC, silent, (struct itimerspec){0});

    pthread_t thread;
    pthread_barrier_init(&meeting, NULL, 2);
    pthread_create(&thread, NULL, chain, NULL);
    pthread_barrier_wait(&meeting);
    for (int value = 1; value <= 3; value++)
        sigqueue(getpid(), SIGRTMIN + 2, (union sigval){.sival_int = value});
    /* Its signal stays blocked, and must not pile up. */
    struct sigevent unheard = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGRTMIN + 3};
    timer_t blocked = made(CLOCK_MONOTONIC, unheard, often);

    struct sigaction action = {.sa_sigaction = count, .sa_flags = SA_SIGINFO | SA_RESTART};
    int signals[] = {SIGALRM, SIGVTALRM, SIGPROF};
    clockid_t clocks[] = {CLOCK_MONOTONIC, CLOCK_REALTIME, CLOCK_PROCESS_CPUTIME_ID};
    sigaction(SIGRTMIN, &action, NULL);
    for (int at = 0; at < 3; at++) {
        sigaction(signals[at], &action, NULL);
        sigaddset(&handled, signals[at]);
        setitimer(at, &(struct itimerval){{0, 500}, {0, 500}}, NULL);
        struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGRTMIN};
        event.sigev_value.sival_int = REPEATING + at;
        made(clocks[at], event, often);
    }
    struct sigevent event = {.sigev_notify = SIGEV_THREAD, .sigev_notify_function = call_back};
    /* An older glibc runs the function with no signal blocked, which would take the pending ones. */
    if (!__GLIBC_PREREQ(2, 32))
        event = (struct sigevent){.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGRTMIN};
    event.sigev_value.sival_int = CALLBACK;
    made(CLOCK_MONOTONIC, event, (struct itimerspec){{0, 20000000}, {0, 20000000}});
    pthread_sigmask(SIG_UNBLOCK, &handled, NULL);

    for (int over = 0; !over;) {
        over = is_over();
        pid_t life = getpid();
        for (int kind = 0; kind < KINDS; kind++) {
            double limit = now(CLOCK_MONOTONIC) + 20;
            for (long goal = expirations[kind] + 3; expirations[kind] < goal;) {
                if (kind == CHAINED && is_over())
                    break;
                CHECK_EQ(now(CLOCK_MONOTONIC) < limit ? -1 : kind, -1);
            }
        }
        if (life == getpid())
            announce();
    }
    pthread_sigmask(SIG_BLOCK, &handled, NULL);

    struct itimerspec left;
    CHECK(timer_gettime(early, &left) == 0 && left.it_value.tv_sec > 90000);
    CHECK(left.it_value.tv_sec < 100000);
    CHECK(timer_gettime(idle, &left) == 0 && left.it_value.tv_sec + left.it_value.tv_nsec == 0);
    for (int value = 1; value <= 3; value++)
        CHECK_EQ(pending(SIGRTMIN + 2), value);
    CHECK_EQ(pending(SIGRTMIN + 2), -1);
    CHECK_EQ(timer_delete(blocked), 0);
    int piled = 0;
    while (pending(SIGRTMIN + 3) != -1)
        piled++;
    CHECK(piled <= 2);
    pthread_barrier_wait(&meeting);
    pthread_join(thread, NULL);
    return test_finish();
}
