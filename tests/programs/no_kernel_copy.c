/* Large messages where a container's seccomp profile denies process_vm_readv and process_vm_writev.
 * argv[1] says when the denial comes: "start", "midway", or "midway-one" for rank 1 alone. */
#include "p2p.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

enum { BYTES = 8 << 20 };

static void deny(void)
{
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_writev, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
    };
    struct sock_fprog filter = {LENGTH(rules), rules};
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &filter) == 0);
    CHECK(syscall(SYS_process_vm_readv, getpid(), NULL, 0, NULL, 0, 0) == -1 && errno == EPERM);
}

static void exchange(int round)
{
    static char out[BYTES], in[BYTES];
    CONTEXT("round %d", round);
    fill_pattern(out, BYTES, seed_of(rank, round));
    OK(MPI_Sendrecv(out, BYTES, MPI_BYTE, NEXT, 0, in, BYTES, MPI_BYTE, PREVIOUS, 0, WORLD, MPI_STATUS_IGNORE));
    CHECK_PATTERN(in, BYTES, seed_of(PREVIOUS, round));
    OK(MPI_Bcast(out, BYTES, MPI_BYTE, round % size, WORLD));
    CHECK_PATTERN(out, BYTES, seed_of(round % size, round));
    OK(MPI_Alltoall(out, BYTES / size, MPI_BYTE, in, BYTES / size, MPI_BYTE, WORLD));
    for (int peer = 0; peer < size; peer++)
        CHECK(memcmp(in + peer * (BYTES / size), out + rank * (BYTES / size), BYTES / size) == 0);
}

int main(int argc, char **argv)
{
    if (strcmp(argv[1], "start") == 0)
        deny();
    test_init(&argc, &argv);
    exchange(0);
    if (strcmp(argv[1], "midway") == 0 || (strcmp(argv[1], "midway-one") == 0 && rank == 1))
        deny();
    exchange(1);
    exchange(2);
    return test_finish();
}
