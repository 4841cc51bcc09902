/* Loads the MPI library named by argv[1] while it runs, as Python does, and prints its version. */
#include <dlfcn.h>
#include <stdio.h>

int main(int argc, char **argv)
{
    static char text[8192];
    int length, (*version)(char *, int *);
    void *library = argc > 1 ? dlopen(argv[1], RTLD_NOW) : NULL;
    if (!library || !(version = dlsym(library, "MPI_Get_library_version")) || version(text, &length))
        return 1;
    puts(text);
    return 0;
}
