/* The part of the OpenSHMEM shim that passes a long double by value, which Rust cannot do. */

#include <string.h>

#include "../../generated/include/pshmem.h"

/* The last argument is the name of the call, as in the rest of the shim. */
void skein_shmem_ctx_put_u128(shmem_ctx_t, void *, const void *, size_t, int, double);
void skein_shmem_ctx_get_u128(shmem_ctx_t, void *, const void *, size_t, int, double);

static double named(const char *name) {
    double bits;
    memcpy(&bits, &name, sizeof bits);
    return bits;
}

void pshmem_ctx_longdouble_p(shmem_ctx_t ctx, long double *dest, long double value, int pe) {
    skein_shmem_ctx_put_u128(ctx, dest, &value, 1, pe, named("shmem_ctx_longdouble_p"));
}

void pshmem_longdouble_p(long double *dest, long double value, int pe) {
    skein_shmem_ctx_put_u128(SHMEM_CTX_DEFAULT, dest, &value, 1, pe, named("shmem_longdouble_p"));
}

long double pshmem_ctx_longdouble_g(shmem_ctx_t ctx, const long double *source, int pe) {
    long double value;
    skein_shmem_ctx_get_u128(ctx, &value, source, 1, pe, named("shmem_ctx_longdouble_g"));
    return value;
}

long double pshmem_longdouble_g(const long double *source, int pe) {
    long double value;
    skein_shmem_ctx_get_u128(SHMEM_CTX_DEFAULT, &value, source, 1, pe, named("shmem_longdouble_g"));
    return value;
}

#define WEAK(name) extern __typeof__(p##name) name __attribute__((weak, alias("p" #name)))
WEAK(shmem_ctx_longdouble_p);
WEAK(shmem_longdouble_p);
WEAK(shmem_ctx_longdouble_g);
WEAK(shmem_longdouble_g);
