/* The epochs of windows: who waits for whom, and what a target need not do. */
#include "window.h"

#include <pthread.h>
#include <sched.h>

enum { ROUNDS = 10, WORDS = 64, BULK = 300 << 10 };

static void post_and_start(Window *w)
{
    MPI_Group next = group_of(NEXT), previous = group_of(PREVIOUS);
    for (int round = 0, *held = w->base; round < 6; round++) {
        int value = 100 * round + rank, done = 0, posted = round == 5 ? MPI_MODE_NOCHECK : 0;
        /* A put that did not wait for the post would be lost. */
        if (round == 1 && rank == 0)
            usleep(5000);
        *held = -1;
        OK(MPI_Win_post(previous, posted, w->win));
        if (posted)
            OK(MPI_Barrier(MPI_COMM_WORLD));
        OK(MPI_Win_start(next, posted, w->win));
        if (round != 3)
            OK(MPI_Put(&value, 1, MPI_INT, NEXT, w->start[NEXT], 1, MPI_INT, w->win));
        OK(MPI_Win_complete(w->win));
        while (round % 2 && !done)
            OK(MPI_Win_test(w->win, &done));
        if (!done)
            OK(MPI_Win_wait(w->win));
        CHECK_EQ(*held, round == 3 ? -1 : 100 * round + PREVIOUS);
    }
    OK(MPI_Group_free(&next));
    OK(MPI_Group_free(&previous));
}

/* Raises two words of `target` one after the other, and sees that nobody is caught between them. */
static void raise_pair(Window *w, int target, int all)
{
    int pair[2];
    MPI_Aint at = w->start[target];
    for (int round = 0; round < ROUNDS; round++) {
        OK(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, w->win));
        OK(MPI_Get(pair, 2, MPI_INT, target, at, 2, MPI_INT, w->win));
        OK(MPI_Win_flush(target, w->win));
        pair[0]++, pair[1]++;
        OK(MPI_Put(&pair[0], 1, MPI_INT, target, at, 1, MPI_INT, w->win));
        OK(MPI_Win_flush(target, w->win));
        sched_yield();
        OK(MPI_Put(&pair[1], 1, MPI_INT, target, at + sizeof(int), 1, MPI_INT, w->win));
        OK(MPI_Win_unlock(target, w->win));

        OK(all ? MPI_Win_lock_all(0, w->win) : MPI_Win_lock(MPI_LOCK_SHARED, target, 0, w->win));
        OK(MPI_Get(pair, 2, MPI_INT, target, at, 2, MPI_INT, w->win));
        OK(all ? MPI_Win_unlock_all(w->win) : MPI_Win_unlock(target, w->win));
        CHECK_EQ(pair[0], pair[1]);
    }
}

static void *raise_last_pair(void *w)
{
    raise_pair(w, size - 1, 0);
    return NULL;
}

static void locks(Window *w, int threads)
{
    int *held = w->base;
    pthread_t other;
    held[0] = held[1] = 0;
    OK(MPI_Barrier(MPI_COMM_WORLD));
    if (threads)
        CHECK_EQ(pthread_create(&other, NULL, raise_last_pair, w), 0);
    raise_pair(w, 0, !threads && rank % 2);
    if (threads)
        CHECK_EQ(pthread_join(other, NULL), 0);
    OK(MPI_Barrier(MPI_COMM_WORLD));
    CHECK_EQ(held[1], rank == 0 || (threads && rank == size - 1) ? ROUNDS * size : 0);

    /* Shared locks are held together. */
    OK(MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, w->win));
    OK(MPI_Barrier(MPI_COMM_WORLD));
    OK(MPI_Win_unlock(0, w->win));
    OK(MPI_Barrier(MPI_COMM_WORLD));
}

/* Rank 0 computes, and makes no call until all others have locked it, changed it and unlocked it. They
 * move more than a link holds, and at first only test their requests. */
static void absent_target(Window *w)
{
    volatile int *held = w->base;
    int one = 1, done = 0;
    char *out = test_alloc(BULK), *in = test_alloc(BULK);
    MPI_Aint bulk = w->start[0] + WORDS;
    MPI_Request request;
    *held = 0;
    fill_pattern(out, BULK, rank);
    OK(MPI_Barrier(MPI_COMM_WORLD));
    while (rank == 0 && *held < size - 1)
        sched_yield();
    if (rank > 0) {
        OK(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, w->win));
        OK(MPI_Accumulate(out, BULK, MPI_BYTE, 0, bulk, BULK, MPI_BYTE, MPI_REPLACE, w->win));
        OK(MPI_Rget_accumulate(NULL, 0, MPI_BYTE, in, BULK, MPI_BYTE, 0, bulk, BULK, MPI_BYTE, MPI_NO_OP, w->win,
                               &request));
        while (!done)
            OK(MPI_Test(&request, &done, MPI_STATUS_IGNORE));
        CHECK_PATTERN(in, BULK, rank);
        OK(MPI_Put(out, BULK - 1, MPI_BYTE, 0, bulk + 1, BULK - 1, MPI_BYTE, w->win));
        OK(MPI_Win_flush(0, w->win));
        OK(MPI_Get(in, BULK - 1, MPI_BYTE, 0, bulk + 1, BULK - 1, MPI_BYTE, w->win));
        OK(MPI_Accumulate(&one, 1, MPI_INT, 0, w->start[0], 1, MPI_INT, MPI_SUM, w->win));
        OK(MPI_Win_unlock(0, w->win));
        CHECK_PATTERN(in, BULK - 1, rank);
    }
    OK(MPI_Barrier(MPI_COMM_WORLD));
    free(out), free(in);
}

/* A token goes round while each rank only polls its own memory. */
static void polling(Window *w)
{
    int token = 0;
    *(int *)w->base = rank == 0;
    OK(MPI_Barrier(MPI_COMM_WORLD));
    OK(MPI_Win_lock_all(MPI_MODE_NOCHECK, w->win));
    while (!token) {
        OK(MPI_Fetch_and_op(NULL, &token, MPI_INT, rank, w->start[rank], MPI_NO_OP, w->win));
        OK(MPI_Win_flush(rank, w->win));
    }
    CHECK_EQ(token++, rank + 1);
    OK(MPI_Accumulate(&token, 1, MPI_INT, NEXT, w->start[NEXT], 1, MPI_INT, MPI_REPLACE, w->win));
    OK(MPI_Win_flush(NEXT, w->win));
    while (rank == 0 && *(volatile int *)w->base != size + 1)
        OK(MPI_Win_sync(w->win));
    OK(MPI_Win_unlock_all(w->win));
    OK(MPI_Barrier(MPI_COMM_WORLD));
}

int main(int argc, char **argv)
{
    int level;
    OK(MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level));
    test_started();
    CHECK_EQ(level, MPI_THREAD_MULTIPLE);
    for (enum flavor flavor = 0; flavor < SHARED; flavor++) {
        Window w = open_window(flavor, WORDS + BULK);
        post_and_start(&w);
        locks(&w, 0);
        locks(&w, size > 1);
        if (is_skein())
            absent_target(&w);
        polling(&w);
        close_window(&w);
    }
    return test_finish();
}
