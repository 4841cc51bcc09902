/* Reads every clock again and again, and waits until a time in every way. No clock may go back or
 * leap, and no wait may end early or late. */
#define _GNU_SOURCE
#include "check.h"
#include "lives.h"

#include <errno.h>
#include <linux/futex.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <sys/times.h>
#include <sys/wait.h>

/* The readings that follow the date come first. */
enum { WALLS = 7, READINGS = 18, WAYS = 12, LATE = 30 };

static clockid_t of_thread, of_process;
static pthread_mutex_t held = PTHREAD_MUTEX_INITIALIZER;
static pthread_rwlock_t written = PTHREAD_RWLOCK_INITIALIZER;

static double used(int who)
{
    struct rusage usage;
    CHECK_EQ(getrusage(who, &usage), 0);
    return usage.ru_utime.tv_sec + usage.ru_stime.tv_sec +
           (usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) * 1e-6;
}

static void read_all(double *into)
{
    struct tms spent;
    struct timespec raw;
    clock_t ticks = times(&spent);
    CHECK_EQ(syscall(SYS_clock_gettime, CLOCK_MONOTONIC, &raw), 0);
    double all[READINGS] = {
        now(CLOCK_MONOTONIC), now(CLOCK_MONOTONIC_RAW), now(CLOCK_MONOTONIC_COARSE),
        now(CLOCK_BOOTTIME), raw.tv_sec + raw.tv_nsec * 1e-9, ticks / 100.0, MPI_Wtime(),
        clock() * 1e-6, now(CLOCK_PROCESS_CPUTIME_ID), now(CLOCK_THREAD_CPUTIME_ID), now(of_thread),
        now(of_process), used(RUSAGE_SELF), used(RUSAGE_THREAD), used(RUSAGE_CHILDREN),
        spent.tms_utime / 100.0, spent.tms_stime / 100.0,
        (spent.tms_cutime + spent.tms_cstime) / 100.0,
    };
    memcpy(into, all, sizeof all);
}

static struct timespec after(clockid_t clock, long milliseconds)
{
    struct timespec time;
    clock_gettime(clock, &time);
    time.tv_nsec += milliseconds * 1000000;
    return (struct timespec){time.tv_sec + time.tv_nsec / 1000000000, time.tv_nsec % 1000000000};
}

static int by_timer(clockid_t clock, const struct timespec *until)
{
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGRTMIN};
    struct itimerspec old;
    sigset_t set;
    timer_t timer;
    event._sigev_un._tid = syscall(SYS_gettid);
    sigemptyset(&set);
    sigaddset(&set, SIGRTMIN);
    pthread_sigmask(SIG_BLOCK, &set, NULL);
    return timer_create(clock, &event, &timer) == 0 &&
           timer_settime(timer, TIMER_ABSTIME, &(struct itimerspec){.it_value = *until}, &old) == 0 &&
           old.it_value.tv_sec == 0 && sigwaitinfo(&set, NULL) == SIGRTMIN && timer_delete(timer) == 0;
}

/* Whether a wait has ended by its time. */
static int waits(int way, clockid_t clock, const struct timespec *until)
{
    pthread_mutex_t own = PTHREAD_MUTEX_INITIALIZER;
    pthread_condattr_t attributes;
    pthread_cond_t condition;
    sem_t never;
    int word = 0;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, way == 4 ? CLOCK_MONOTONIC : CLOCK_REALTIME);
    pthread_cond_init(&condition, &attributes);
    pthread_mutex_lock(&own);
    sem_init(&never, 0, 0);
    switch (way) {
    case 0: case 3: case 6: return by_timer(clock, until);
    case 4: case 5: return pthread_cond_timedwait(&condition, &own, until) == ETIMEDOUT;
    case 7:
        return syscall(SYS_futex, &word, FUTEX_WAIT_BITSET_PRIVATE, 0, until, NULL, -1) == -1 &&
               errno == ETIMEDOUT;
#if __GLIBC_PREREQ(2, 30)
    case 8: return pthread_cond_clockwait(&condition, &own, clock, until) == ETIMEDOUT;
    case 9: return sem_clockwait(&never, clock, until) == -1 && errno == ETIMEDOUT;
    case 10: return pthread_mutex_clocklock(&held, clock, until) == ETIMEDOUT;
    case 11: return pthread_rwlock_clockrdlock(&written, clock, until) == ETIMEDOUT;
#endif
    default: return clock_nanosleep(clock, TIMER_ABSTIME, until, NULL) == 0;
    }
}

static void check_ended(long way, clockid_t clock, struct timespec until)
{
    double late = now(clock) - (until.tv_sec + until.tv_nsec * 1e-9);
    CHECK_EQ(late >= 0 && late < LATE ? -1 : way, -1);
}

/* Each way has a thread whose waits span a restore, and one that begins many. */
static void *waiter(void *number)
{
    long way = (long)number % WAYS, span = (long)number < WAYS ? 2000 : 10;
    clockid_t clock = CLOCK_MONOTONIC;
    if (way == 2 || way == 3)
        clock = CLOCK_BOOTTIME;
    if (way == 5 || way == 6)
        clock = CLOCK_REALTIME;
    do {
        struct timespec until = after(clock, span);
        CHECK_EQ(waits(way, clock, &until) ? -1 : way, -1);
        check_ended(way, clock, until);
    } while (!is_over());
    return NULL;
}

static void *doomed(void *unused)
{
    struct timespec until = after(CLOCK_MONOTONIC, 100000000);
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL);
    return unused;
}

static void work(double seconds)
{
    while (now(CLOCK_THREAD_CPUTIME_ID) < seconds)
        for (volatile int spin = 0; spin < 100000; spin++) {}
}

int main(int argc, char **argv)
{
    double first[READINGS], last[READINGS], next[READINGS];
    CHECK(pthread_getcpuclockid(pthread_self(), &of_thread) == 0);
    CHECK(clock_getcpuclockid(getpid(), &of_process) == 0);
    if (fork() == 0)
        work(0.1), _exit(0);
    CHECK(wait(NULL) > 0);
    test_init(&argc, &argv);
    work(0.5);

    pthread_t threads[2 * WAYS], cancelled;
    pthread_mutex_lock(&held);
    pthread_rwlock_wrlock(&written);
    for (long at = 0; at < 2 * WAYS; at++)
        pthread_create(&threads[at], NULL, waiter, (void *)at);
    pthread_create(&cancelled, NULL, doomed, NULL);
    double began = now(CLOCK_REALTIME);
    read_all(first);
    memcpy(last, first, sizeof last);
    for (int over = 0; !over; usleep(500)) {
        over = is_over();
        read_all(next);
        for (int at = 0; at < READINGS; at++)
            CHECK_EQ(next[at] >= last[at] && next[at] < last[at] + LATE ? -1 : at, -1);
        memcpy(last, next, sizeof last);
        announce();
    }
    for (int at = 0; at < WALLS; at++) {
        double lag = now(CLOCK_REALTIME) - began - (last[at] - first[at]);
        CHECK_EQ(lag > -2 && lag < 2 ? -1 : at, -1);
    }
    for (int at = 0; at < 2 * WAYS; at++)
        pthread_join(threads[at], NULL);
    void *result;
    pthread_cancel(cancelled);
    CHECK(pthread_join(cancelled, &result) == 0 && result == PTHREAD_CANCELED);

    /* Snapshots are refused while one of these is open. */
    int timer = timerfd_create(CLOCK_MONOTONIC, 0);
    struct itimerspec setting = {.it_value = after(CLOCK_MONOTONIC, 50)};
    long long expirations;
    CHECK_EQ(timerfd_settime(timer, TFD_TIMER_ABSTIME, &setting, NULL), 0);
    CHECK_EQ(read(timer, &expirations, sizeof expirations), 8);
    check_ended(WAYS, CLOCK_MONOTONIC, setting.it_value);

    int status;
    if (fork() == 0)
        _exit(clock() > CLOCKS_PER_SEC / 4 || now(CLOCK_MONOTONIC) < last[0]);
    CHECK(wait(&status) > 0 && status == 0);
    return test_finish();
}
