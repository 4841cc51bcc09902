/* MPI_THREAD_SERIALIZED: threads take turns, and finish what other threads began. */
#include "p2p.h"
#include <pthread.h>

enum { THREADS = 4, TURNS = 15, BYTES = 100003 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static MPI_Request requests[2] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL};
static char out[BYTES], in[BYTES];
static int turn;

static int bytes_in(int which)
{
    return which % 2 ? BYTES : 8;
}

static void finish_previous_turn(void)
{
    OK(MPI_Waitall(2, requests, MPI_STATUSES_IGNORE));
    if (turn > 0)
        CHECK_PATTERN(in, bytes_in(turn - 1), seed_of(PREVIOUS, turn - 1));
}

static void take_turn(void)
{
    int is_main, sum;
    OK(MPI_Is_thread_main(&is_main));
    CHECK(!is_main);
    finish_previous_turn();
    fill_pattern(out, bytes_in(turn), seed_of(rank, turn));
    OK(MPI_Irecv(in, BYTES, MPI_BYTE, PREVIOUS, turn, WORLD, &requests[0]));
    OK(MPI_Isend(out, bytes_in(turn), MPI_BYTE, NEXT, turn, WORLD, &requests[1]));
    OK(MPI_Allreduce(&turn, &sum, 1, MPI_INT, MPI_SUM, WORLD));
    CHECK_EQ(sum, turn * size);
    turn++;
}

static void *work(void *unused)
{
    for (int i = 0; i < TURNS; i++) {
        pthread_mutex_lock(&lock);
        take_turn();
        pthread_mutex_unlock(&lock);
        usleep(100);
    }
    return unused;
}

int main(int argc, char **argv)
{
    pthread_t threads[THREADS];
    int provided, queried, is_main;

    OK(MPI_Init_thread(&argc, &argv, MPI_THREAD_SERIALIZED, &provided));
    test_started();
    OK(MPI_Query_thread(&queried));
    OK(MPI_Is_thread_main(&is_main));
    CHECK(provided == MPI_THREAD_SERIALIZED && queried == provided && is_main);

    for (int i = 0; i < THREADS; i++)
        CHECK(pthread_create(&threads[i], NULL, work, NULL) == 0);
    for (int i = 0; i < THREADS; i++)
        CHECK(pthread_join(threads[i], NULL) == 0);
    finish_previous_turn();
    CHECK_EQ(turn, THREADS * TURNS);
    return test_finish();
}
