/* Imports a function that only its own MPI library has, and calls it if it has an argument.
 * With -DLIBRARY it is that library, and with -DLOADER it loads the file that its argument names. */
#include <dlfcn.h>
#include <stdio.h>

int MPIX_Not_in_skein(void);

#if defined LIBRARY
int MPIX_Not_in_skein(void)
{
    return 0;
}
#elif defined LOADER
int main(int argc, char **argv)
{
    if (argc > 1 && dlopen(argv[1], RTLD_NOW))
        return 0;
    fprintf(stderr, "%s\n", dlerror());
    return 1;
}
#else
extern int MPIX_Optional(void) __attribute__((weak));

int main(int argc, char **argv)
{
    (void)argv;
    return MPIX_Optional ? 2 : argc > 1 ? MPIX_Not_in_skein() : 0;
}
#endif
