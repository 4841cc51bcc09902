/* A library with a large thread-private array, given -DLIBRARY, and an OpenMP program that uses it. */
#include <stdio.h>

enum { BYTES = 200000 };

#ifdef LIBRARY
__thread char scratch[BYTES];

int bump(void)
{
    return ++scratch[BYTES - 1];
}
#else
extern __thread char scratch[BYTES];
int bump(void);

int main(int argc, char **argv)
{
    int sum = 0;
#pragma omp parallel num_threads(3) reduction(+ : sum)
    {
#ifdef IMPORT
        sum += scratch[0];
#endif
        sum += bump();
    }
    printf("sum %d, last argument <%s>\n", sum, argv[argc - 1]);
    return 0;
}
#endif
