/* Assertions, start-up and seeded random numbers for the C tests. Include it first. */
#ifndef CHECK_H
#define CHECK_H

#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <mpi.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* This process's place in MPI_COMM_WORLD, set by test_init. */
static int rank = -1, size;
static char test_library[MPI_MAX_LIBRARY_VERSION_STRING], test_context[256];

#define LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))

/* Says what the test is doing, for the message of a later failure. */
#define CONTEXT(...) snprintf(test_context, sizeof test_context, __VA_ARGS__)

#define FAIL(...) test_fail(__FILE__, __LINE__, __VA_ARGS__)

#define CHECK(condition) ((condition) ? (void)0 : FAIL("%s is false", #condition))

/* For integers of any width. Compare handles and floating point with CHECK. */
#define CHECK_EQ(actual, expected) \
    test_equal(__FILE__, __LINE__, #actual, (long long)(actual), (long long)(expected))

#define CHECK_STR(actual, expected) \
    (strcmp(actual, expected) ? FAIL("%s is \"%s\", not \"%s\"", #actual, actual, expected) : (void)0)

/* The call must return MPI_SUCCESS. */
#define OK(call) test_equal(__FILE__, __LINE__, #call, call, MPI_SUCCESS)

/* The call must return an error of this class; see test_return_errors. */
#define CHECK_CLASS(call, expected) test_equal(__FILE__, __LINE__, #call, test_class(call), expected)

__attribute__((noreturn, format(printf, 3, 4))) static inline void
test_fail(const char *file, int line, const char *format, ...)
{
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    fprintf(stderr, "%s:%d: rank %d of %d: %s [%s]\n", file, line, rank, size, text, test_context);
    _exit(1);
}

static inline void test_equal(const char *file, int line, const char *what, long long actual,
                              long long expected)
{
    if (actual != expected)
        test_fail(file, line, "%s is %lld, not %lld", what, actual, expected);
}

static inline int test_class(int code)
{
    int error_class = MPI_SUCCESS;
    OK(MPI_Error_class(code, &error_class));
    return error_class;
}

/* For a test that has called MPI_Init or MPI_Init_thread itself. */
static inline void test_started(void)
{
    int length;
    OK(MPI_Comm_rank(MPI_COMM_WORLD, &rank));
    OK(MPI_Comm_size(MPI_COMM_WORLD, &size));
    OK(MPI_Get_library_version(test_library, &length));
    test_library[strcspn(test_library, "\n")] = 0;
}

static inline void test_init(int *argc, char ***argv)
{
    OK(MPI_Init(argc, argv));
    test_started();
}

/* Ends MPI and prints the line that the harness looks for. Returns main's result. */
static inline int test_finish(void)
{
    OK(MPI_Finalize());
    printf("rank %d of %d passed on %s\n", rank, size, test_library);
    return 0;
}

/* Makes errors come back as codes, those that belong to no communicator too. */
static inline void test_return_errors(void)
{
    OK(MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN));
    OK(MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN));
}

/* Guards checks of what the standard leaves open, so that the rest can be tried on another MPI. */
static inline int is_skein(void)
{
    return strncmp(test_library, "Skein MPI", 9) == 0;
}

/* Whether the ranks of a host share memory, which the btl list can forbid. */
static inline int test_shares_memory(void)
{
    const char *list = getenv("OMPI_MCA_btl");
    return !list || !is_skein() || (*list == '^') != (strstr(list, "sm") || strstr(list, "vader"));
}

/* Zeroed memory; never null. */
static inline void *test_alloc(size_t bytes)
{
    void *memory = calloc(bytes + 1, 1);
    if (!memory)
        FAIL("no memory for %zu bytes", bytes);
    return memory;
}

/* SplitMix64. Any value is a seed, and ranks with equal seeds draw equal numbers. */
static inline uint64_t random_next(uint64_t *state)
{
    uint64_t z = *state += 0x9e3779b97f4a7c15u;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9u;
    z = (z ^ z >> 27) * 0x94d049bb133111ebu;
    return z ^ z >> 31;
}

/* From 0 to bound - 1. */
static inline int random_below(uint64_t *state, int bound)
{
    return (int)(random_next(state) % (uint64_t)bound);
}

/* Fills memory with bytes that depend on the seed and on their position. */
static inline void fill_pattern(void *memory, size_t bytes, uint64_t seed)
{
    size_t at = 0;
    uint64_t word = random_next(&seed);
    for (; at + 8 <= bytes; at += 8, word = random_next(&seed))
        memcpy((char *)memory + at, &word, 8);
    memcpy((char *)memory + at, &word, bytes - at);
}

/* The memory must hold the first bytes of what fill_pattern writes for this seed. */
#define CHECK_PATTERN(memory, bytes, seed) test_pattern(__FILE__, __LINE__, memory, bytes, seed)

static inline void test_pattern(const char *file, int line, const void *memory, size_t bytes,
                                uint64_t seed)
{
    for (size_t at = 0; at < bytes; at += 8) {
        uint64_t word = random_next(&seed);
        const char *here = (const char *)memory + at;
        if (bytes - at >= 8 ? memcmp(here, &word, 8) : memcmp(here, &word, bytes - at))
            test_fail(file, line, "wrong data near byte %zu of %zu", at, bytes);
    }
}

#endif
