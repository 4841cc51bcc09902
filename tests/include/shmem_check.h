/* Start-up, the standard's tables of types, and the forms of a call, for the OpenSHMEM tests.
 * Include it first. */
#ifndef SHMEM_CHECK_H
#define SHMEM_CHECK_H

#define _GNU_SOURCE
#include <shmem.h>

#include "check.h"
#include <sched.h>
#include <stddef.h>

/* The neighbours in a ring of all PEs. */
static int next, previous;

/* For a test that has started the library itself. */
static inline void pe_started(void)
{
    rank = shmem_my_pe();
    size = shmem_n_pes();
    next = (rank + 1) % size;
    previous = (rank + size - 1) % size;
    shmem_info_get_name(test_library);
}

static inline void pe_init(void)
{
    shmem_init();
    pe_started();
}

/* Prints the line that the harness looks for. Returns main's result. */
static inline int pe_passed(void)
{
    printf("rank %d of %d passed on %s\n", rank, size, test_library);
    return 0;
}

static inline int pe_finish(void)
{
    shmem_finalize();
    return pe_passed();
}

/* Zeroed symmetric memory; never null. */
static inline void *symmetric(size_t bytes)
{
    void *memory = shmem_calloc(bytes, 1);
    if (!memory)
        FAIL("no symmetric memory for %zu bytes", bytes);
    return memory;
}

/* A value that is never 0, fills every byte of an integer type, and depends on both numbers. */
#define VALUE(T, pe, i) ((T)((uint64_t)((pe) * 1000 + (i) + 1) * 0x9e3779b97f4a7c15u | 1))

/* Each table calls X(type, its name in a routine's). */
#define SIGNED_WORDS(X) X(int, int) X(long, long) X(long long, longlong)
#define REALS(X) X(float, float) X(double, double)
#define BITWISE_AMO_TYPES(X) \
    X(unsigned, uint) X(unsigned long, ulong) X(unsigned long long, ulonglong) \
    X(int32_t, int32) X(int64_t, int64) X(uint32_t, uint32) X(uint64_t, uint64)
#define AMO_TYPES(X) SIGNED_WORDS(X) BITWISE_AMO_TYPES(X) X(size_t, size) X(ptrdiff_t, ptrdiff)
#define NARROW_BITWISE_TYPES(X) \
    X(unsigned char, uchar) X(unsigned short, ushort) \
    X(int8_t, int8) X(int16_t, int16) X(uint8_t, uint8) X(uint16_t, uint16)
#define RMA_TYPES(X) \
    AMO_TYPES(X) NARROW_BITWISE_TYPES(X) REALS(X) \
    X(long double, longdouble) X(char, char) X(signed char, schar) X(short, short)

enum form { TYPED, GENERIC, TYPED_IN_CONTEXT, GENERIC_IN_CONTEXT, FORMS };

/* These call a routine in the `form` that is in scope, and the second with the `ctx` that is. */
#define CALL(name, routine, ...) \
    (form == TYPED ? shmem_##name##_##routine(__VA_ARGS__) : shmem_##routine(__VA_ARGS__))
#define CTX_CALL(name, routine, ...) \
    (form < TYPED_IN_CONTEXT    ? CALL(name, routine, __VA_ARGS__) \
     : form == TYPED_IN_CONTEXT ? shmem_ctx_##name##_##routine(ctx, __VA_ARGS__) \
                                : shmem_##routine(ctx, __VA_ARGS__))
#define QUIET() (form < TYPED_IN_CONTEXT ? shmem_quiet() : shmem_ctx_quiet(ctx))
#define FENCE() (form < TYPED_IN_CONTEXT ? shmem_fence() : shmem_ctx_fence(ctx))

#endif
