/* Stands in a wheel, which cannot hold links, for a link to the mpirun beside it. */

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    static const char target[] = "/mpirun";
    char path[PATH_MAX + sizeof target] = "";
    char *slash = readlink("/proc/self/exe", path, PATH_MAX) > 0 ? strrchr(path, '/') : NULL;
    if (argc > 0 && slash) {
        strcpy(slash, target);
        execv(path, argv);
    }
    perror("Skein MPI cannot start its mpirun; install it again");
    return 127;
}
