/* A library that makes the waits of `select`'s family as glibc 2.41 does: through one instruction,
 * with the number on the stack. It also stands in front of `clock_gettime`, as a tracer would. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <poll.h>
#include <sys/select.h>
#include <sys/syscall.h>
#include <time.h>

long shared(long, long, long, long, long, long, long number);
__asm__(".pushsection .text\n.hidden shared\nshared:\n"
        "mov %rcx, %r10\nmov 8(%rsp), %rax\n.fill 16, 1, 0x90\nsyscall\nret\n.popsection");

static int (*next_gettime)(clockid_t, struct timespec *);

__attribute__((constructor)) static void start(void)
{
    next_gettime = dlsym(RTLD_NEXT, "clock_gettime");
}

int clock_gettime(clockid_t clock, struct timespec *time)
{
    return next_gettime(clock, time);
}

__attribute__((noipa)) static int call(long number, long a, void *b, void *c, void *d, void *e, void *f)
{
    long result = shared(a, (long)b, (long)c, (long)d, (long)e, (long)f, number);
    return result < 0 ? (errno = -result, -1) : result;
}

int select(int count, fd_set *in, fd_set *out, fd_set *odd, struct timeval *limit)
{
    return call(SYS_select, count, in, out, odd, limit, NULL);
}

int pselect(int count, fd_set *in, fd_set *out, fd_set *odd, const struct timespec *limit,
            const sigset_t *mask)
{
    struct timespec left = limit ? *limit : (struct timespec){0};
    long signals[] = {(long)mask, 8};
    return call(SYS_pselect6, count, in, out, odd, limit ? &left : NULL, signals);
}

int ppoll(struct pollfd *all, nfds_t count, const struct timespec *limit, const sigset_t *mask)
{
    struct timespec left = limit ? *limit : (struct timespec){0};
    return call(SYS_ppoll, (long)all, (void *)count, limit ? &left : NULL, (void *)mask, (void *)8, NULL);
}
