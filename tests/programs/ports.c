/* Ports, published names and MPI_Comm_join: within one job, or as `serve CLIENTS` and `visit HOW`. */
#include "check.h"

#include <arpa/inet.h>
#include <signal.h>

static char port[MPI_MAX_PORT_NAME];

/* How many TCP listeners the network namespace has. */
static int listeners(void)
{
    int count = 0, state;
    char line[256];
    for (int six = 0; six < 2; six++) {
        FILE *table = fopen(six ? "/proc/net/tcp6" : "/proc/net/tcp", "r");
        while (table && fgets(line, sizeof line, table))
            count += sscanf(line, "%*s %*s %*s %x", &state) == 1 && state == 10;
        if (table)
            fclose(table);
    }
    return count;
}

/* Each side learns the other's size from its members. */
static void greet(MPI_Comm inter)
{
    int one = 1, sum, remote;
    OK(MPI_Comm_remote_size(inter, &remote));
    OK(MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, inter));
    CHECK_EQ(sum, remote);
}

static void bad_ports(void)
{
    char other[MPI_MAX_PORT_NAME];
    MPI_Comm none, world = MPI_COMM_WORLD;
    MPI_Info soon;
    OK(MPI_Info_create(&soon));
    OK(MPI_Info_set(soon, "timeout", "0.05"));
    CHECK_CLASS(MPI_Comm_connect("", MPI_INFO_NULL, 0, world, &none), MPI_ERR_PORT);
    CHECK_CLASS(MPI_Comm_accept("mine", MPI_INFO_NULL, 0, world, &none), MPI_ERR_PORT);
    CHECK_CLASS(MPI_Close_port("mine"), MPI_ERR_PORT);
    CHECK_CLASS(MPI_Comm_join(-1, &none), MPI_ERR_OTHER);
    if (rank != 0)
        return;
    OK(MPI_Open_port(MPI_INFO_NULL, port));
    CHECK_EQ(listeners(), 1);
    for (size_t length = 0; length < strlen(port); length++) {
        strcpy(other, port);
        other[length] = 0;
        CHECK_CLASS(MPI_Comm_connect(other, MPI_INFO_NULL, 0, MPI_COMM_SELF, &none), MPI_ERR_PORT);
    }
    /* One digit of the secret is wrong. */
    strcpy(other, port);
    other[10] = other[10] == '0' ? '1' : '0';
    CHECK_CLASS(MPI_Comm_connect(other, MPI_INFO_NULL, 0, MPI_COMM_SELF, &none), MPI_ERR_PORT);
    /* The accept passes over the caller that has given up. */
    CHECK_CLASS(MPI_Comm_connect(port, soon, 0, MPI_COMM_SELF, &none), MPI_ERR_PORT);
    CHECK_CLASS(MPI_Comm_accept(port, soon, 0, MPI_COMM_SELF, &none), MPI_ERR_PORT);
    OK(MPI_Info_set(soon, "timeout", "soon"));
    CHECK_CLASS(MPI_Comm_accept(port, soon, 0, MPI_COMM_SELF, &none), MPI_ERR_INFO_VALUE);
    OK(MPI_Close_port(port));
    CHECK_CLASS(MPI_Comm_connect(port, MPI_INFO_NULL, 0, MPI_COMM_SELF, &none), MPI_ERR_PORT);
    CHECK(none == MPI_COMM_NULL);
}

/* Rank 0 serves the others. */
static void within_the_job(void)
{
    MPI_Comm side, inter;
    OK(MPI_Comm_split(MPI_COMM_WORLD, rank > 0, 0, &side));
    CHECK_CLASS(MPI_Lookup_name("a service", MPI_INFO_NULL, port), MPI_ERR_NAME);
    OK(MPI_Barrier(MPI_COMM_WORLD));
    if (rank == 0) {
        OK(MPI_Open_port(MPI_INFO_NULL, port));
        OK(MPI_Publish_name("a service", MPI_INFO_NULL, port));
        CHECK_CLASS(MPI_Unpublish_name("a service", MPI_INFO_NULL, "other"), MPI_ERR_SERVICE);
    }
    OK(MPI_Barrier(MPI_COMM_WORLD));
    for (int turn = 0; turn < size; turn++) {
        if (turn == rank)
            CHECK_CLASS(MPI_Publish_name("a service", MPI_INFO_NULL, "other"), MPI_ERR_SERVICE);
        OK(MPI_Barrier(MPI_COMM_WORLD));
    }
    OK(MPI_Lookup_name("a service", MPI_INFO_NULL, port));
    OK((rank ? MPI_Comm_connect : MPI_Comm_accept)(port, MPI_INFO_NULL, 0, side, &inter));
    greet(inter);
    OK(MPI_Comm_disconnect(&inter));
    if (rank == 0) {
        OK(MPI_Unpublish_name("a service", MPI_INFO_NULL, port));
        /* It is closed while the others wait there, or just before. */
        usleep(50000);
        OK(MPI_Close_port(port));
    } else {
        CHECK_CLASS(MPI_Comm_connect(port, MPI_INFO_NULL, 0, side, &inter), MPI_ERR_PORT);
    }
    OK(MPI_Barrier(MPI_COMM_WORLD));
    CHECK_CLASS(MPI_Lookup_name("a service", MPI_INFO_NULL, port), MPI_ERR_NAME);
}

/* The roots of two connected jobs join over a socket of their own, which is left clean. */
static void join(MPI_Comm inter, int serves)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t length = sizeof address;
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    char mark;
    MPI_Comm pair;
    if (serves) {
        int listener = fd;
        CHECK(!bind(fd, (void *)&address, length) && !listen(fd, 1));
        CHECK(!getsockname(fd, (void *)&address, &length));
        OK(MPI_Send(&address, length, MPI_BYTE, 0, 0, inter));
        fd = accept(listener, NULL, NULL);
        close(listener);
    } else {
        OK(MPI_Recv(&address, length, MPI_BYTE, 0, 0, inter, MPI_STATUS_IGNORE));
        CHECK(!connect(fd, (void *)&address, length));
    }
    OK(MPI_Comm_join(fd, &pair));
    CHECK(write(fd, "!", 1) == 1 && read(fd, &mark, 1) == 1 && mark == '!');
    close(fd);
    greet(pair);
    OK(MPI_Comm_disconnect(&pair));
}

/* How a client behaves: it joins, stays connected to its end, or dies before or after it parts. */
static void session(MPI_Comm inter, int serves, char how)
{
    OK(MPI_Bcast(&how, 1, MPI_CHAR, serves ? 0 : rank == 0 ? MPI_ROOT : MPI_PROC_NULL, inter));
    greet(inter);
    if (how == 'j' && rank == 0)
        join(inter, serves);
    if (how == 'b' && !serves)
        raise(SIGKILL);
    if (how != 's')
        OK(MPI_Comm_disconnect(&inter));
    if (how == 'a' && !serves)
        raise(SIGKILL);
}

int main(int argc, char **argv)
{
    MPI_Comm inter;
    test_init(&argc, &argv);
    if (argc == 1) {
        test_return_errors();
        bad_ports();
        within_the_job();
        CHECK_EQ(listeners(), 0);
    } else if (!strcmp(argv[1], "within")) {
        test_return_errors();
        within_the_job();
    } else if (!strcmp(argv[1], "serve")) {
        if (rank == 0) {
            OK(MPI_Open_port(MPI_INFO_NULL, port));
            OK(MPI_Publish_name("the server", MPI_INFO_NULL, port));
            printf("port %s\n", port);
            fflush(stdout);
        }
        for (int left = atoi(argv[2]); left > 0; left--) {
            OK(MPI_Comm_accept(rank ? NULL : port, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &inter));
            session(inter, 1, 0);
        }
    } else {
        if (argc > 3)
            strcpy(port, argv[3]);
        else
            OK(MPI_Lookup_name("the server", MPI_INFO_NULL, port));
        OK(MPI_Comm_connect(port, MPI_INFO_NULL, size - 1, MPI_COMM_WORLD, &inter));
        if (!strcmp(argv[2], "mute"))
            raise(SIGKILL);
        session(inter, 0, *argv[2]);
    }
    return test_finish();
}
