/* Across hosts: collectives connect only each host's lowest rank to other hosts, and
 * MPI_Comm_split_type finds the ranks of a host. The argument is the number of hosts. */
#include "check.h"
#include <sys/socket.h>

enum { NAME = 64, MOST_RANKS = 16, LONG = 50000 };

static char names[MOST_RANKS][NAME];

static int tcp_connections(void)
{
    int count = 0;
    for (int fd = 3; fd < 1024; fd++) {
        struct sockaddr_storage peer;
        int type;
        socklen_t length = sizeof peer, type_length = sizeof type;
        if (getpeername(fd, (struct sockaddr *)&peer, &length) == 0 && peer.ss_family != AF_UNIX
            && getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &type_length) == 0)
            count += type == SOCK_STREAM;
    }
    return count;
}

/* How many of the ranks below `end` run on the host of `member`. */
static int neighbours_below(int member, int end)
{
    int count = 0;
    for (int i = 0; i < end; i++)
        count += strcmp(names[i], names[member]) == 0;
    return count;
}

static void collectives(void)
{
    static int vector[LONG];
    int sum, value, out[MOST_RANKS], in[MOST_RANKS];
    OK(MPI_Barrier(MPI_COMM_WORLD));
    OK(MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD));
    CHECK_EQ(sum, size * (size - 1) / 2);
    for (int i = 0; i < LONG; i++)
        vector[i] = rank + i;
    OK(MPI_Allreduce(MPI_IN_PLACE, vector, LONG, MPI_INT, MPI_SUM, MPI_COMM_WORLD));
    for (int i = 0; i < LONG; i++)
        CHECK_EQ(vector[i], sum + size * i);

    OK(MPI_Reduce(&rank, &value, 1, MPI_INT, MPI_MAX, 0, MPI_COMM_WORLD));
    OK(MPI_Bcast(&value, 1, MPI_INT, 0, MPI_COMM_WORLD));
    CHECK_EQ(value, size - 1);
    OK(MPI_Gather(&rank, 1, MPI_INT, in, 1, MPI_INT, 0, MPI_COMM_WORLD));
    OK(MPI_Scatter(in, 1, MPI_INT, &value, 1, MPI_INT, 0, MPI_COMM_WORLD));
    CHECK_EQ(value, rank);
    for (int i = 0; i < size; i++)
        out[i] = 100 * rank + i;
    OK(MPI_Alltoall(out, 1, MPI_INT, in, 1, MPI_INT, MPI_COMM_WORLD));
    for (int i = 0; i < size; i++)
        CHECK_EQ(in[i], 100 * i + rank);
}

/* Each rank in turn has too little room. It must hear of that, and all must go on. */
static void truncation(void)
{
    test_return_errors();
    for (int victim = 1; victim < size; victim++) {
        int data[2] = {0}, out[2], all[2 * MOST_RANKS] = {0}, count = rank == victim ? 1 : 2;
        CONTEXT("rank %d has too little room", victim);
        int bcast = MPI_Bcast(data, count, MPI_INT, 0, MPI_COMM_WORLD);
        int scatter = MPI_Scatter(all, 2, MPI_INT, out, count, MPI_INT, 0, MPI_COMM_WORLD);
        int allreduce = MPI_Allreduce(data, out, count, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
        if (rank == victim) {
            CHECK_CLASS(bcast, MPI_ERR_TRUNCATE);
            CHECK_CLASS(scatter, MPI_ERR_TRUNCATE);
            CHECK_CLASS(allreduce, MPI_ERR_TRUNCATE);
        }
    }
    CONTEXT("after the errors");
}

int main(int argc, char **argv)
{
    MPI_Comm host;
    int hosts = 0, host_rank, host_size;
    test_init(&argc, &argv);
    CHECK(argc == 2 && size <= MOST_RANKS);
    CHECK(gethostname(names[rank], NAME - 1) == 0);
    OK(MPI_Allgather(MPI_IN_PLACE, 0, MPI_CHAR, names, NAME, MPI_CHAR, MPI_COMM_WORLD));
    for (int i = 0; i < size; i++)
        hosts += neighbours_below(i, i) == 0;
    CHECK_EQ(hosts, atoi(argv[1]));

    collectives();
    if (neighbours_below(rank, rank) == 0)
        CHECK(tcp_connections() >= hosts - 1);
    else
        CHECK_EQ(tcp_connections(), 0);
    truncation();
    collectives();

    OK(MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host));
    OK(MPI_Comm_rank(host, &host_rank));
    OK(MPI_Comm_size(host, &host_size));
    CHECK_EQ(host_rank, neighbours_below(rank, rank));
    CHECK_EQ(host_size, neighbours_below(rank, size));
    OK(MPI_Comm_free(&host));
    return test_finish();
}
