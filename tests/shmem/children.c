/* A forked child has a private copy of symmetric memory, and never acts as the PE. */
#include "shmem_check.h"
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/wait.h>

enum { WORDS = 100000 };

static volatile long *heap;
static long global;
static shmem_ctx_t ctx;
static shmem_team_t team;
static int forks, prepared, is_child;

static int status_of(pid_t child)
{
    int status;
    CHECK(child > 0 && waitpid(child, &status, 0) == child);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

/* Runs `work` in a child, and keeps what that writes to standard error. */
static int in_child(void (*work)(void), char said[static 500])
{
    int errors[2];
    CHECK(pipe(errors) == 0);
    pid_t child = fork();
    if (child == 0) {
        dup2(errors[1], STDERR_FILENO);
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
        work();
        exit(0);
    }
    int status = status_of(child);
    close(errors[1]);
    memset(said, 0, 500);
    CHECK(read(errors[0], said, 499) >= 0 && close(errors[0]) == 0);
    return status;
}

/* Neither process sees what the other stores after the fork, and a grandchild has its own copy. */
static void the_heap_is_copied(void)
{
    int go[2];
    char byte;
    CHECK(pipe(go) == 0);
    heap[0] = 1;
    pid_t child = fork();
    if (child == 0) {
        CHECK(read(go[0], &byte, 1) == 1 && heap[0] == 1 && heap[WORDS - 1] == 0);
        heap[1] = heap[WORDS / 2] = 2;
        pid_t grandchild = fork();
        if (grandchild == 0)
            _exit(heap[1]++ != 2);
        _exit(status_of(grandchild) != 0 || heap[1] != 2);
    }
    heap[0] = heap[WORDS - 1] = 3;
    CHECK(write(go[1], "", 1) == 1);
    CHECK_EQ(status_of(child), 0);
    CHECK(heap[0] == 3 && heap[1] == 0 && heap[WORDS / 2] == 0);
}

/* What exit handlers and destructors do. */
static void clean_up(void)
{
    CHECK(shmem_my_pe() == rank && shmem_n_pes() == size);
    shmem_ctx_destroy(ctx);
    shmem_team_destroy(team);
    shmem_free((void *)heap);
    shmem_finalize();
}

static volatile long *theirs;

static void put(void) { shmem_long_p((long *)&heap[1], 9, next); }
static void add(void) { shmem_long_atomic_add(&global, 9, next); }
static void end_all(void) { shmem_global_exit(5); }
static void store_through_pointer(void) { *theirs = 9; }
static void count_fork(void) { forks++; }
static void before_fork(void) { prepared = 1; }
static void in_parent(void) { prepared = 0; }
static void mark_child(void) { is_child = 1; }
static void is_marked(void) { CHECK(prepared && is_child); }

int main(void)
{
    char said[500];
    CHECK_EQ(pthread_atfork(before_fork, in_parent, mark_child), 0);
    pe_init();
    /* Handlers that are older than shmem_init also work on the child's own variables. */
    CHECK_EQ(in_child(is_marked, said), 0);
    CHECK(!prepared && !is_child);
    CHECK_EQ(in_child(clean_up, said), 0);
    heap = symmetric(WORDS * sizeof *heap);
    CHECK_EQ(shmem_ctx_create(0, &ctx), 0);
    CHECK_EQ(shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, size, NULL, 0, &team), 0);
    the_heap_is_copied();

    CHECK_EQ(in_child(clean_up, said), 0);
    CHECK_STR(said, "");
    CHECK_EQ(in_child(end_all, said), 5);
    void (*refused[])(void) = {put, add, shmem_barrier_all, shmem_init};
    for (int i = 0; i < LENGTH(refused); i++) {
        CHECK_EQ(in_child(refused[i], said), 1);
        CHECK(strstr(said, "called in a forked child"));
    }
    if (next != rank && (theirs = shmem_ptr((long *)&heap[1], next)))
        CHECK_EQ(in_child(store_through_pointer, said), -SIGSEGV);

    /* These run no fork handler, so they copy nothing. */
    pid_t child;
    CHECK_EQ(pthread_atfork(count_fork, NULL, NULL), 0);
    CHECK_EQ(posix_spawnp(&child, "true", NULL, NULL, (char *[]){"true", NULL}, environ), 0);
    CHECK(status_of(child) == 0 && system("exit 7") == 7 << 8 && forks == 0);

    shmem_barrier_all();
    CHECK(shmem_long_g((long *)heap, next) == 3 && heap[1] == 0 && global == 0);
    shmem_barrier_all();
    clean_up();
    return pe_passed();
}
