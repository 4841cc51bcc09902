/* When, and in what order, a PE dials the others over TCP. With an argument, shmem_init must have
 * made every connection. Link with -rdynamic, so that the library calls the connect below. */
#include "shmem_check.h"
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/syscall.h>

enum { MOST = 256 };

static int dialled[MOST], dials;
/* For each port, whether this PE listens there. */
static char listens[1 << 16];

/* The port is at the same place in both families. */
static int port_of(const void *address)
{
    const struct sockaddr_in *inet = address;
    return inet->sin_family == AF_INET || inet->sin_family == AF_INET6 ? ntohs(inet->sin_port) : 0;
}

int connect(int fd, __CONST_SOCKADDR_ARG address, socklen_t length)
{
    if (port_of(address.__sockaddr__))
        dialled[__atomic_fetch_add(&dials, 1, __ATOMIC_RELAXED) % MOST] = port_of(address.__sockaddr__);
    return syscall(SYS_connect, fd, address.__sockaddr__, length);
}

/* Counts the connections, and fills in `listens`. */
static int survey(void)
{
    int count = 0;
    for (int fd = 0; fd < MOST; fd++) {
        struct sockaddr_storage address;
        socklen_t length = sizeof address, flag_length = sizeof(int);
        int listening = 0;
        count += getpeername(fd, (struct sockaddr *)&address, &length) == 0 && port_of(&address);
        getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listening, &flag_length);
        length = sizeof address;
        if (listening && getsockname(fd, (struct sockaddr *)&address, &length) == 0)
            listens[port_of(&address)] = 1;
    }
    return count;
}

/* Those who dialled us first are left out, but the rest come in order from this PE upwards. */
static int check_order(int count)
{
    uint64_t seen = 0;
    for (int i = 0; i < count; i++) {
        int distance = 1;
        while (distance < size && !shmem_char_g(&listens[dialled[i]], (rank + distance) % size))
            distance++;
        CONTEXT("dial %d, to the PE %d above", i, distance);
        CHECK(distance < size && (seen >> distance & 1 || seen >> distance == 0));
        seen |= (uint64_t)1 << distance;
    }
    return __builtin_popcountll(seen);
}

int main(int argc, char **argv)
{
    static int mine, all;
    (void)argv;
    pe_init();
    int connections = survey(), early_dials = dials;
    shmem_barrier_all();
    if (argc > 1) {
        CHECK(connections >= size - 1);
        mine = check_order(early_dials);
        shmem_int_sum_reduce(SHMEM_TEAM_WORLD, &all, &mine, 1);
        CHECK(all >= size * (size - 1) / 2);
    } else {
        mine = connections;
        shmem_int_sum_reduce(SHMEM_TEAM_WORLD, &all, &mine, 1);
        CHECK(all < size * (size - 1) * 3 / 4);
        for (int pe = 0; pe < size; pe++)
            CHECK(shmem_int_g(&mine, pe) > 0);
        CHECK(survey() >= size - 1);
    }
    return pe_finish();
}
