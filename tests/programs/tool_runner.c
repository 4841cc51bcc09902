/* With an argument, a rank that opens many files and runs that command. Without one, a tool that opens
 * many files before MPI_Init. OLD_PMI_FD lets the command restore PMI_FD as it was before MPI_Init. */
#include "check.h"

enum { FILES = 100 };

int main(int argc, char **argv)
{
    if (getenv("PMI_FD"))
        setenv("OLD_PMI_FD", getenv("PMI_FD"), 1);
    if (argc > 1)
        test_init(&argc, &argv);
    for (int i = 0; i < FILES; i++) {
        char name[40];
        snprintf(name, sizeof name, "data-%d-%d", (int)getpid(), i);
        CHECK(fopen(name, "w"));
    }
    if (argc > 1) {
        CHECK_EQ(system(argv[1]), 0);
    } else {
        test_init(&argc, &argv);
        printf("%.5s %d/%d\n", test_library, rank, size);
    }
    return MPI_Finalize();
}
