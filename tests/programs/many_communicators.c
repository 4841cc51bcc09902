/* many_communicators COUNT USES MIB: keeps COUNT communicators, and uses each USES times for an
 * allreduce of 800 KB. That must add less than MIB to the memory that the process has in use. */
#include "p2p.h"

enum { DOUBLES = 100000 };

static double input[DOUBLES], output[DOUBLES];

static long resident_kib(void)
{
    long pages;
    FILE *file = fopen("/proc/self/statm", "r");
    CHECK(file && fscanf(file, "%*d %ld", &pages) == 1);
    fclose(file);
    return pages * (sysconf(_SC_PAGESIZE) >> 10);
}

static void sum(MPI_Comm comm, int value)
{
    input[0] = input[DOUBLES - 1] = value + rank;
    OK(MPI_Allreduce(input, output, DOUBLES, MPI_DOUBLE, MPI_SUM, comm));
    CHECK_EQ(output[0], size * value + size * (size - 1) / 2);
    CHECK_EQ(output[DOUBLES - 1], output[0]);
}

int main(int argc, char **argv)
{
    test_init(&argc, &argv);
    sum(WORLD, 0);
    long before = resident_kib();
    for (int i = 0; i < atoi(argv[1]); i++) {
        MPI_Comm comm;
        OK(MPI_Comm_dup(WORLD, &comm));
        for (int use = 0; use < atoi(argv[2]); use++)
            sum(comm, i + use);
    }
    long added = resident_kib() - before;
    if (added >= atol(argv[3]) << 10)
        FAIL("the communicators took %ld KiB", added);
    return test_finish();
}
