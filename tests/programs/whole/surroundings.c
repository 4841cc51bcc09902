/* `surroundings NAME...`: each rank says that it is ready, and once the file `go` is there prints its
 * host and the values of these variables. */
#include "check.h"

int main(int argc, char **argv)
{
    char host[MPI_MAX_PROCESSOR_NAME], line[4096];
    int length, go = 0;
    test_init(&argc, &argv);
    OK(MPI_Barrier(MPI_COMM_WORLD));
    puts("ready");
    fflush(stdout);
    while (!go) {
        usleep(10000);
        OK(MPI_Allreduce(&(int){access("go", F_OK) == 0}, &go, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD));
    }
    OK(MPI_Get_processor_name(host, &length));
    length = snprintf(line, sizeof line, "%s", host);
    for (int i = 1; i < argc; i++)
        length += snprintf(line + length, sizeof line - length, ":%.99s", getenv(argv[i]) ? getenv(argv[i]) : "");
    puts(line);
    return MPI_Finalize();
}
