/* For a program that is saved and restored from outside until the file `go` is there. */
#include <time.h>
#include <unistd.h>

static inline double now(clockid_t clock)
{
    /* In a program at a fixed address, this is the address of a stub. */
    int (*volatile gettime)(clockid_t, struct timespec *) = clock_gettime;
    struct timespec time;
    CHECK_EQ(gettime(clock, &time), 0);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static inline int is_over(void)
{
    return access("go", F_OK) == 0;
}

/* Prints `life N` if this process has not done so yet. */
static inline void announce(void)
{
    static pid_t known;
    static int lives;
    if (known != getpid()) {
        known = getpid();
        printf("life %d\n", ++lives);
        fflush(stdout);
    }
}
