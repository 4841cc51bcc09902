/* Thousands of communicators, one after another and all at once, each used for a collective. */
#include "comm.h"

static MPI_Comm make(int number)
{
    MPI_Comm comm;
    if (number % 4)
        OK(MPI_Comm_dup(MPI_COMM_WORLD, &comm));
    else
        OK(MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &comm));
    return comm;
}

static void use(MPI_Comm comm, int number)
{
    int sum = rank + number;
    CONTEXT("communicator %d", number);
    OK(MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, comm));
    CHECK_EQ(sum, size * number + size * (size - 1) / 2);
}

static long resident_kib(void)
{
    long total, resident;
    FILE *file = fopen("/proc/self/statm", "r");
    CHECK(file && fscanf(file, "%ld %ld", &total, &resident) == 2);
    fclose(file);
    return resident * (sysconf(_SC_PAGESIZE) / 1024);
}

int main(int argc, char **argv)
{
    static MPI_Comm comms[3000];
    long before = 0;
    test_init(&argc, &argv);
    for (int i = 0; i < 5000; i++) {
        MPI_Comm comm = make(i);
        use(comm, i);
        free_comm(&comm);
        if (i == 1000)
            before = resident_kib();
    }
    /* A page lost with each communicator would come to 16 MiB. */
    CHECK(resident_kib() - before < 6 * 1024);

    int alive = is_skein() ? LENGTH(comms) : 1000;
    for (int i = 0; i < alive; i++) {
        comms[i] = make(i);
        use(comms[i], i);
    }
    /* Freeing is local, so here each rank does it in an order of its own. */
    for (int i = alive - 1; i >= 0; i -= 7)
        use(comms[i], i);
    for (int i = 0; i < alive; i++)
        free_comm(&comms[(i + rank * 100) % alive]);
    return test_finish();
}
