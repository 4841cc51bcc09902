/* MPI_THREAD_MULTIPLE: threads block in calls at once, and release each other. */
#include "p2p.h"
#include <pthread.h>

enum { THREADS = 4, ROUNDS = 7, CLAIMS = 100, CLAIM_TAG = 1000 };

static const int sizes[] = SOME_SIZES;
static MPI_Comm own[THREADS];
static int claimed[THREADS * CLAIMS];

/* Even threads send to the next rank's odd ones, which on one rank are in the same process. */
static void block_in_pairs(int thread)
{
    char *bytes = test_alloc(LARGEST);
    for (int round = 0; round < ROUNDS; round++) {
        int pair = thread / 2, length = sizes[(round + pair) % LENGTH(sizes)];
        MPI_Status status;
        if (thread % 2 == 0) {
            fill_pattern(bytes, length, seed_of(rank, round + pair));
            OK(MPI_Ssend(bytes, length, MPI_BYTE, NEXT, pair, WORLD));
        } else {
            OK(MPI_Recv(bytes, LARGEST, MPI_BYTE, PREVIOUS, pair, WORLD, &status));
            CHECK_STATUS(status, PREVIOUS, pair, length);
            CHECK_PATTERN(bytes, length, seed_of(PREVIOUS, round + pair));
        }
    }
    free(bytes);
}

/* All threads compete for the same messages, and each is received once. */
static void compete(int thread)
{
    for (int i = 0; i < CLAIMS; i++) {
        int number = thread * CLAIMS + i, got, index;
        MPI_Request requests[2] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL};
        MPI_Message message;
        OK(MPI_Isend(&number, 1, MPI_INT, NEXT, CLAIM_TAG, WORLD, &requests[0]));
        OK(MPI_Mprobe(MPI_ANY_SOURCE, CLAIM_TAG, WORLD, &message, MPI_STATUS_IGNORE));
        OK(MPI_Imrecv(&got, 1, MPI_INT, &message, &requests[1]));
        for (int left = 2; left > 0; left--)
            OK(MPI_Waitany(2, requests, &index, MPI_STATUS_IGNORE));
        __atomic_add_fetch(&claimed[got], 1, __ATOMIC_RELAXED);
    }
}

/* A thread that only tests lets in the thread that will release it, even on the same CPU. */
static void poll_for_each_other(int thread)
{
    for (int round = 0; round < CLAIMS; round++) {
        MPI_Request request;
        int partner = thread ^ 1;
        if (round % 2 == thread % 2)
            OK(MPI_Issend(NULL, 0, MPI_BYTE, 0, partner, MPI_COMM_SELF, &request));
        else
            OK(MPI_Irecv(NULL, 0, MPI_BYTE, 0, thread, MPI_COMM_SELF, &request));
        for (int done = 0; !done;)
            OK(MPI_Test(&request, &done, MPI_STATUS_IGNORE));
    }
}

static void add_slowly(void *in, void *inout, int *count, MPI_Datatype *type)
{
    int bytes;
    OK(MPI_Type_size(*type, &bytes));
    sched_yield();
    for (int i = 0; i < *count * bytes / (int)sizeof(int); i++)
        ((int *)inout)[i] += ((int *)in)[i];
}

/* Each thread makes communicators whose first rank differs from the other threads'. */
static void make_objects_and_reduce(int thread)
{
    for (int round = 0; round < ROUNDS; round++) {
        int in[2] = {thread, round}, sum[2];
        MPI_Comm comm;
        MPI_Datatype pair;
        MPI_Op op;
        OK(MPI_Comm_split(own[thread], 0, (rank + thread + round) % size, &comm));
        OK(MPI_Type_contiguous(2, MPI_INT, &pair));
        OK(MPI_Type_commit(&pair));
        OK(MPI_Op_create(add_slowly, 1, &op));
        OK(MPI_Barrier(comm));
        OK(MPI_Allreduce(in, sum, 1, pair, op, comm));
        CHECK(sum[0] == thread * size && sum[1] == round * size);
        OK(MPI_Allreduce(in, sum, 2, MPI_INT, MPI_SUM, comm));
        CHECK(sum[0] == thread * size && sum[1] == round * size);
        OK(MPI_Op_free(&op));
        OK(MPI_Type_free(&pair));
        OK(MPI_Comm_free(&comm));
    }
}

static void *work(void *thread)
{
    block_in_pairs((int)(intptr_t)thread);
    compete((int)(intptr_t)thread);
    poll_for_each_other((int)(intptr_t)thread);
    make_objects_and_reduce((int)(intptr_t)thread);
    return NULL;
}

int main(int argc, char **argv)
{
    pthread_t threads[THREADS];
    int provided;

    OK(MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided));
    test_started();
    CHECK_EQ(provided, MPI_THREAD_MULTIPLE);

    for (int i = 0; i < THREADS; i++)
        OK(MPI_Comm_dup(WORLD, &own[i]));
    for (intptr_t i = 0; i < THREADS; i++)
        CHECK(pthread_create(&threads[i], NULL, work, (void *)i) == 0);
    for (int i = 0; i < THREADS; i++) {
        CHECK(pthread_join(threads[i], NULL) == 0);
        OK(MPI_Comm_free(&own[i]));
    }
    for (int i = 0; i < THREADS * CLAIMS; i++)
        CHECK_EQ(claimed[i], 1);
    return test_finish();
}
