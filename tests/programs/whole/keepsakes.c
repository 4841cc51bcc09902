/* Has something of every kind that a restore brings back. It prints `ready`, and waits for the file
 * `go` without calling MPI. Once the file `spoil` is there, it changes its files and prints `spoilt`.
 * In the end it checks everything. With the argument `reads`, that includes standard input. With
 * any other, its own file may have been replaced. */
#define _GNU_SOURCE
#include "check.h"

#include <dirent.h>
#include <fcntl.h>
#include <fenv.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PAGE = 4096, LONG = 300000, SPARSE = 256 << 20 };

static __thread int own = 1;
static volatile sig_atomic_t caught;
static pthread_mutex_t held = PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
static pthread_barrier_t meeting;

static void note(int signal)
{
    caught = signal;
}

static int is_there(const char *path)
{
    return access(path, F_OK) == 0;
}

static void *companion(void *value)
{
    char name[16];
    own = (int)(long)value;
    pthread_setname_np(pthread_self(), "companion");
    pthread_mutex_lock(&held);
    pthread_barrier_wait(&meeting);
    pthread_barrier_wait(&meeting);
    while (caught != SIGUSR1)
        sched_yield();
    pthread_getname_np(pthread_self(), name, sizeof name);
    CHECK(strcmp(name, "companion") == 0 && sched_getcpu() >= 0);
    CHECK_EQ(pthread_mutex_unlock(&held), 0);
    return (void *)(long)own;
}

/* Needs more stack than the process has had so far. */
static int descend(int depth)
{
    volatile char frame[1 << 16];
    frame[0] = 1;
    return depth ? descend(depth - 1) + frame[0] : 0;
}

static int file_with(const char *path, const char *text)
{
    int fd = open(path, O_RDWR | O_CREAT | O_TRUNC, 0600);
    CHECK_EQ(write(fd, text, strlen(text)), (long)strlen(text));
    return fd;
}

static int holds(int fd, const char *text)
{
    char found[64] = "";
    return pread(fd, found, sizeof found - 1, 0) >= 0 && strcmp(found, text) == 0;
}

static void say(const char *word)
{
    puts(word);
    fflush(stdout);
}

int main(int argc, char **argv)
{
    test_init(&argc, &argv);
    char home[16], program[2][4096] = {"", ""};
    snprintf(home, sizeof home, "home%d", rank);
    CHECK(mkdir(home, 0700) == 0 && chdir(home) == 0);
    CHECK(readlink("/proc/self/exe", program[0], sizeof program[0]) > 0);
    umask(027);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});

    int log = file_with("log", "one\n"), twin = dup(log), gone = file_with("gone", "nameless");
    int appended = open("appended", O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    close(file_with("input", "abcdef"));
    int input = open("input", O_RDONLY), mapped = file_with("mapped", "first");
    int flocked = file_with("flocked", ""), locked = file_with("locked", "");
    CHECK(unlink("gone") == 0 && lseek(input, 2, SEEK_SET) == 2);
    CHECK(flock(flocked, LOCK_EX) == 0 && lockf(locked, F_LOCK, 0) == 0);
    char *shared = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, mapped, 0);
    char *copied = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE, input, 0);
    char *sparse = mmap(NULL, SPARSE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    copied[0] = 'A', sparse[0] = 1, sparse[SPARSE - 1] = 2;
    CHECK(mprotect(sparse, PAGE, PROT_NONE) == 0);
    DIR *directory = opendir(".");
    FILE *dice = fopen("/dev/urandom", "r");

    sigset_t blocked;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGUSR2);
    pthread_sigmask(SIG_BLOCK, &blocked, NULL);
    signal(SIGUSR1, note);
    signal(SIGUSR2, note);
    kill(getpid(), SIGUSR2);
    alarm(100000);
    pthread_t thread;
    pthread_barrier_init(&meeting, NULL, 2);
    pthread_create(&thread, NULL, companion, (void *)7);
    pthread_barrier_wait(&meeting);
    own = 5;
    fesetround(FE_UPWARD);

    /* Each rank leaves a short and a long message that the next has not asked for. */
    int next = (rank + 1) % size, last = (rank + size - 1) % size, got = -1, late = -1;
    int *out = calloc(LONG, sizeof *out), *in = calloc(LONG, sizeof *in);
    MPI_Request requests[3];
    out[LONG - 1] = rank;
    OK(MPI_Barrier(MPI_COMM_WORLD));
    OK(MPI_Issend(&rank, 1, MPI_INT, next, 0, MPI_COMM_WORLD, &requests[0]));
    OK(MPI_Isend(out, LONG, MPI_INT, next, 1, MPI_COMM_WORLD, &requests[1]));
    OK(MPI_Irecv(&late, 1, MPI_INT, last, 2, MPI_COMM_WORLD, &requests[2]));
    double began = MPI_Wtime(), latest = began;

    char line[8];
    int reads = argc > 1 && strcmp(argv[1], "reads") == 0;
    CHECK(!reads || read(0, line, 6) == 6);
    say("ready");
    for (int spoilt = 0; !is_there("../go");) {
        if (!spoilt && is_there("../spoil")) {
            CHECK(write(log, "two\n", 4) == 4 && write(appended, "two\n", 4) == 4);
            shared[0] = 'F';
            spoilt = 1;
            say("spoilt");
        }
        struct timespec until;
        clock_gettime(CLOCK_MONOTONIC, &until);
        until.tv_nsec += 5000000;
        until.tv_sec += until.tv_nsec / 1000000000, until.tv_nsec %= 1000000000;
        CHECK_EQ(clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL), 0);
        CHECK(MPI_Wtime() >= latest);
        latest = MPI_Wtime();
    }
    CHECK(latest - began < 10000);

    OK(MPI_Recv(in, LONG, MPI_INT, last, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE));
    OK(MPI_Recv(&got, 1, MPI_INT, last, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE));
    OK(MPI_Send(&rank, 1, MPI_INT, next, 2, MPI_COMM_WORLD));
    for (int at = 0; at < 3; at++)
        OK(MPI_Wait(&requests[at], MPI_STATUS_IGNORE));
    CHECK(got == last && late == last && in[LONG - 1] == last);
    char host[2][MPI_MAX_PROCESSOR_NAME];
    OK(MPI_Get_processor_name(host[0], &got));
    CHECK(gethostname(host[1], sizeof host[1]) == 0 && strcmp(host[0], host[1]) == 0);

    CHECK(own == 5 && fegetround() == FE_UPWARD && descend(64) == 64);
    CHECK(caught == 0 && pthread_sigmask(SIG_UNBLOCK, &blocked, NULL) == 0 && caught == SIGUSR2);
    CHECK(alarm(0) > 90000 && umask(0) == 027);
    struct rlimit core;
    CHECK(getrlimit(RLIMIT_CORE, &core) == 0 && core.rlim_cur == 0);
    void *theirs;
    pthread_barrier_wait(&meeting);
    CHECK(pthread_kill(thread, SIGUSR1) == 0 && pthread_join(thread, &theirs) == 0);
    CHECK_EQ((long)theirs, 7);
    CHECK(readlink("/proc/self/exe", program[1], sizeof program[1]) > 0);
    CHECK((argc > 1 && !reads) || strcmp(program[0], program[1]) == 0);

    CHECK(!reads || (fgets(line, sizeof line, stdin) && strcmp(line, "second\n") == 0));
    char letter;
    CHECK(write(twin, "2\n", 2) == 2 && write(log, "3\n", 2) == 2 && holds(log, "one\n2\n3\n"));
    CHECK(write(appended, "1\n", 2) == 2 && holds(appended, "1\n") && holds(gone, "nameless"));
    CHECK(fcntl(appended, F_GETFD) == FD_CLOEXEC && fcntl(log, F_GETFD) == 0);
    CHECK(read(input, &letter, 1) == 1 && letter == 'c' && strcmp(copied, "Abcdef") == 0);
    shared[1] = 'I';
    CHECK(holds(mapped, "fIrst"));
    CHECK(mprotect(sparse, PAGE, PROT_READ) == 0 && sparse[0] == 1 && sparse[SPARSE - 1] == 2);
    CHECK(readdir(directory) != NULL && fgetc(dice) != EOF);
    /* glibc waits for every thread to take its signal. */
    CHECK_EQ(setuid(getuid()), 0);
    CHECK(sbrk(1 << 20) != (void *)-1);
    int status;
    if (fork() == 0)
        _exit(flock(open("flocked", O_RDWR), LOCK_SH | LOCK_NB) == 0 || lockf(locked, F_TEST, 0) == 0);
    CHECK(wait(&status) > 0 && status == 0);
    return test_finish();
}
