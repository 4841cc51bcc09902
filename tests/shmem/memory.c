/* The symmetric heap, globals, shmem_ptr and fork. Each PE also prints whose memory it maps.
 * With an argument, a thread is storing to a global while the library starts. */
#include "shmem_check.h"
#include <pthread.h>
#include <sys/wait.h>

static long initialised[3] = {11, 22, 33};
static char zeroed[300000];
static long written_early;
long exported = 44;

static void queries(void)
{
    int major, minor, level = -1;
    shmem_info_get_version(&major, &minor);
    CHECK(major == 1 && minor == 5 && major == SHMEM_MAJOR_VERSION && minor == SHMEM_MINOR_VERSION);
    CHECK_STR(test_library, SHMEM_VENDOR_STRING);
    shmem_query_thread(&level);
    CHECK(level >= SHMEM_THREAD_SINGLE && level <= SHMEM_THREAD_MULTIPLE);
    for (int pe = -1; pe <= size; pe++)
        CHECK_EQ(shmem_pe_accessible(pe), pe >= 0 && pe < size);
}

/* The first and last bytes must be the same object on the next PE. */
static void check_symmetric(char *block, size_t bytes)
{
    CHECK(block && shmem_addr_accessible(block, next));
    shmem_char_p(block, rank + 1, next);
    shmem_char_p(block + bytes - 1, rank + 1, next);
    shmem_barrier_all();
    CHECK(block[0] == previous + 1 && block[bytes - 1] == previous + 1);
    shmem_barrier_all();
}

static void globals(void)
{
    long on_stack = 0, *private = test_alloc(sizeof *private);
    CHECK_EQ(shmem_long_g(&initialised[2], next), 33);
    CHECK_EQ(shmem_long_g(&written_early, next), 55);
    CHECK_EQ(shmem_long_g(&exported, next), 44);
    CHECK_EQ(shmem_char_g(&zeroed[sizeof zeroed / 2], next), 0);
    shmem_barrier_all();
    check_symmetric(zeroed, sizeof zeroed);
    check_symmetric((char *)initialised, sizeof initialised);
    CHECK(!shmem_addr_accessible(&on_stack, next) && !shmem_addr_accessible(private, next));
    CHECK(!shmem_addr_accessible(&exported, size) && !shmem_ptr(&on_stack, next));
    free(private);
}

static void allocation(void)
{
    CHECK(!shmem_malloc(0) && !shmem_calloc(0, 8) && !shmem_calloc(8, 0) && !shmem_align(64, 0));
    shmem_free(NULL);
    for (size_t alignment = 8; alignment <= 1 << 21; alignment *= 8) {
        char *odd = shmem_malloc(3), *block = shmem_align(alignment, 100);
        CHECK((uintptr_t)odd % _Alignof(max_align_t) == 0 && (uintptr_t)block % alignment == 0);
        check_symmetric(block, 100);
        shmem_free(odd);
        shmem_free(block);
    }
    const long hints[] = {0, SHMEM_MALLOC_ATOMICS_REMOTE, SHMEM_MALLOC_SIGNAL_REMOTE};
    for (int i = 0; i < LENGTH(hints); i++) {
        char *block = shmem_malloc_with_hints(50000, hints[i]);
        check_symmetric(block, 50000);
        memset(block, 0xff, 50000);
        shmem_free(block);
        block = shmem_calloc(500, 100);
        CHECK(block[0] == 0 && memcmp(block, block + 1, 50000 - 1) == 0);
        shmem_free(block);
    }
}

/* Blocks that grow, shrink and go in a random order keep their contents. */
static void reallocation(void)
{
    char *blocks[6] = {0};
    size_t sizes[6] = {0};
    uint64_t seed = 1;
    for (int step = 0; step < 60; step++) {
        int i = random_below(&seed, LENGTH(blocks));
        size_t bytes = step % 5 == 4 ? 0 : 1 + random_below(&seed, step % 2 ? 100 : 30000);
        CONTEXT("step %d, from %zu bytes to %zu", step, sizes[i], bytes);
        blocks[i] = shmem_realloc(blocks[i], bytes);
        CHECK_EQ(blocks[i] != NULL, bytes != 0);
        CHECK_PATTERN(blocks[i], bytes < sizes[i] ? bytes : sizes[i], rank + i);
        if ((sizes[i] = bytes)) {
            shmem_barrier_all();
            check_symmetric(blocks[i], bytes);
            fill_pattern(blocks[i], bytes, rank + i);
        }
    }
    for (int i = 0; i < LENGTH(blocks); i++) {
        CHECK_PATTERN(blocks[i], sizes[i], rank + i);
        shmem_free(blocks[i]);
    }
}

/* Stores through a pointer and puts reach the same memory. */
static void pointers(long *words)
{
    shmem_team_t reversed;
    CHECK(shmem_ptr(words, rank) == words);
    CHECK_EQ(shmem_team_split_strided(SHMEM_TEAM_WORLD, size - 1, -1, size, NULL, 0, &reversed), 0);
    for (int pe = -1; pe <= size; pe++)
        CHECK(shmem_team_ptr(reversed, words, pe) == shmem_ptr(words, size - 1 - pe));
    CHECK(shmem_team_ptr(SHMEM_TEAM_INVALID, words, 0) == NULL);
    shmem_team_destroy(reversed);
    for (int pe = 0; pe < size; pe++) {
        long *there = shmem_ptr(&words[rank], pe);
        if (there)
            *there = rank + 1;
        else
            shmem_long_p(&words[rank], rank + 1, pe);
    }
    shmem_barrier_all();
    for (int pe = 0; pe < size; pe++)
        CHECK_EQ(words[pe], pe + 1);
}

static void print_map(const char *what, void *object)
{
    char map[65] = "";
    for (int pe = 0; pe < size; pe++)
        map[pe] = shmem_ptr(object, pe) ? 'x' : '-';
    printf("PE %d maps %s %s\n", rank, what, map);
}

/* A child has the globals as they were at the fork, and neither sees the other's later stores. */
static void children(void)
{
    int status, go[2];
    char byte;
    CONTEXT("fork");
    CHECK(pipe(go) == 0);
    exported = 1;
    pid_t child = fork();
    if (child == 0) {
        int same = read(go[0], &byte, 1) == 1 && *(volatile long *)&exported == 1 && written_early == 55;
        exported = written_early = zeroed[1000] = 2;
        _exit(!same);
    }
    *(volatile long *)&exported = 3;
    CHECK(write(go[1], "", 1) == 1 && waitpid(child, &status, 0) == child);
    CHECK_EQ(status, 0);
    CHECK_EQ(system("exit 7"), 7 << 8);
    CHECK(exported == 3 && written_early == 55 && zeroed[1000] == 0);
    shmem_barrier_all();
    CHECK_EQ(shmem_long_g(&exported, next), 3);
    check_symmetric(zeroed, sizeof zeroed);
}

static _Atomic int started;

/* None of its stores may be lost. */
static void *count_until_started(void *unused)
{
    static volatile long count;
    for (long own = 0; !started; own++)
        CHECK_EQ(count++, own);
    return unused;
}

int main(int argc, char **argv)
{
    static long global[64];
    pthread_t thread;
    (void)argv;
    written_early = 55;
    CHECK(argc == 1 || pthread_create(&thread, NULL, count_until_started, NULL) == 0);
    pe_init();
    started = 1;
    CHECK(argc == 1 || pthread_join(thread, NULL) == 0);
    long *heap = symmetric(sizeof global);
    queries();
    globals();
    allocation();
    reallocation();
    pointers(heap);
    pointers(global);
    children();
    print_map("heap", heap);
    print_map("globals", global);
    shmem_finalize();
    CHECK_EQ(exported, 3);
    return pe_passed();
}
