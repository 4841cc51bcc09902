/* Generalised and partitioned requests, also from threads. */
#include "p2p.h"
#include <pthread.h>

struct work {
    int queries, frees, cancels, was_complete, query_code, free_code;
};

static int query(void *state, MPI_Status *status)
{
    struct work *work = state;
    CHECK_EQ(work->frees, 0);
    work->queries++;
    status->MPI_SOURCE = -77;
    status->MPI_TAG = 5;
    OK(MPI_Status_set_elements(status, MPI_INT, 3));
    OK(MPI_Status_set_cancelled(status, work->cancels > 0));
    return work->query_code;
}

static int release(void *state)
{
    struct work *work = state;
    OK(MPI_Barrier(MPI_COMM_SELF));
    work->frees++;
    return work->free_code;
}

static int cancel(void *state, int complete)
{
    struct work *work = state;
    work->cancels++;
    work->was_complete = complete;
    return MPI_SUCCESS;
}

static MPI_Request begin(struct work *work)
{
    MPI_Request request;
    *work = (struct work){0};
    OK(MPI_Grequest_start(query, release, cancel, work, &request));
    return request;
}

static void *complete_soon(void *request)
{
    usleep(2000);
    OK(MPI_Grequest_complete(*(MPI_Request *)request));
    return NULL;
}

static void generalised(void)
{
    struct work work, other;
    MPI_Status status, statuses[2];
    MPI_Request request = begin(&work), copy = request;
    pthread_t thread;
    int done, code;

    OK(MPI_Test(&request, &done, &status));
    CHECK(!done && !work.queries);
    OK(pthread_create(&thread, NULL, complete_soon, &copy));
    OK(MPI_Wait(&request, &status));
    OK(pthread_join(thread, NULL));
    CHECK_STATUS(status, -77, 5, 3 * sizeof(int));
    CHECK(request == MPI_REQUEST_NULL && work.queries == 1 && work.frees == 1);

    request = begin(&work);
    OK(MPI_Cancel(&request));
    CHECK(work.cancels == 1 && !work.was_complete);
    OK(MPI_Grequest_complete(request));
    OK(MPI_Cancel(&request));
    CHECK(work.cancels == 2 && work.was_complete);
    OK(MPI_Request_get_status(request, &done, &status));
    CHECK(done && was_cancelled(&status) && work.queries == 1 && !work.frees);
    if (is_skein())
        CHECK_CLASS(MPI_Grequest_complete(request), MPI_ERR_REQUEST);
    OK(MPI_Request_free(&request));
    CHECK(work.queries == 1 && work.frees == 1);

    copy = request = begin(&work);
    OK(MPI_Request_free(&request));
    CHECK(!work.frees || !is_skein());
    OK(MPI_Grequest_complete(copy));
    CHECK(!work.queries && work.frees == 1);

    OK(MPI_Add_error_code(MPI_ERR_IO, &code));
    request = begin(&work);
    work.query_code = code;
    OK(MPI_Grequest_complete(request));
    CHECK_EQ(MPI_Wait(&request, MPI_STATUS_IGNORE), code);
    MPI_Request both[2] = {begin(&other), begin(&work)};
    work.free_code = code;
    OK(MPI_Grequest_complete(both[0]));
    OK(MPI_Grequest_complete(both[1]));
    CHECK_CLASS(MPI_Waitall(2, both, statuses), MPI_ERR_IN_STATUS);
    CHECK(statuses[0].MPI_ERROR == MPI_SUCCESS && statuses[1].MPI_ERROR == code);
    CHECK(statuses[0].MPI_TAG == 5 && other.frees == 1 && work.frees == 1);
}

struct half {
    MPI_Request request;
    int last;
};

static void *ready_every_other(void *argument)
{
    struct half *half = argument;
    for (int partition = half->last; partition >= 0; partition -= 2)
        OK(MPI_Pready(partition, half->request));
    return NULL;
}

/* The receiver has a gap after each int. */
static void transfer(int total, int sent, int received)
{
    int *out = test_alloc(total * sizeof(int)), *in = test_alloc(2 * total * sizeof(int));
    int each = total / received;
    MPI_Request requests[2];
    MPI_Status statuses[2];
    MPI_Datatype spaced;

    CONTEXT("%d ints, from %d partitions to %d", total, sent, received);
    OK(MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &spaced));
    OK(MPI_Type_commit(&spaced));
    OK(MPI_Psend_init(out, sent, total / sent, MPI_INT, NEXT, 4, WORLD, MPI_INFO_NULL, &requests[0]));
    OK(MPI_Precv_init(in, received, each, spaced, PREVIOUS, 4, WORLD, MPI_INFO_NULL, &requests[1]));
    OK(MPI_Type_free(&spaced));
    for (int round = 1; round <= 2; round++) {
        struct half halves[2] = {{requests[0], sent - 1}, {requests[0], sent - 2}};
        pthread_t threads[2];
        OK(MPI_Startall(2, requests));
        for (int i = 0; i < total; i++)
            out[i] = i * round + rank + 1;
        for (int i = 0; i < 2; i++)
            OK(pthread_create(&threads[i], NULL, ready_every_other, &halves[i]));
        for (int partition = received - 1; partition >= 0 && round == 1; partition--) {
            for (int arrived = 0; !arrived;)
                OK(MPI_Parrived(requests[1], partition, &arrived));
            for (int i = partition * each; i < (partition + 1) * each; i++)
                CHECK_EQ(in[2 * i], i + PREVIOUS + 1);
        }
        OK(MPI_Waitall(2, requests, statuses));
        CHECK_STATUS(statuses[1], PREVIOUS, 4, total * sizeof(int));
        for (int i = 0; i < total; i++)
            CHECK(in[2 * i] == i * round + PREVIOUS + 1 && in[2 * i + 1] == 0);
        for (int i = 0; i < 2; i++)
            OK(pthread_join(threads[i], NULL));
    }
    OK(MPI_Request_free(&requests[0]));
    OK(MPI_Request_free(&requests[1]));
    free(out);
    free(in);
}

/* Transfers pair off in the order of their making, and never with a plain message. */
static void pairing_and_misuse(void)
{
    int out[2][4] = {{1, 2, 3, 4}, {5, 6, 7, 8}}, in[2][4] = {{0}}, flag;
    MPI_Request sends[2], receives[2];

    CONTEXT("pairing");
    for (int i = 0; i < 2; i++) {
        OK(MPI_Psend_init(out[i], 4, 1, MPI_INT, NEXT, 0, WORLD, MPI_INFO_NULL, &sends[i]));
        OK(MPI_Precv_init(in[i], 2, 2 - i, MPI_INT, PREVIOUS, 0, WORLD, MPI_INFO_NULL, &receives[i]));
    }
    CHECK_CLASS(MPI_Pready(0, sends[0]), MPI_ERR_REQUEST);
    OK(MPI_Parrived(receives[0], 0, &flag));
    CHECK(flag);
    OK(MPI_Start(&sends[1]));
    OK(MPI_Pready_range(0, 3, sends[1]));
    OK(MPI_Start(&sends[0]));
    OK(MPI_Start(&receives[0]));
    OK(MPI_Pready_list(3, (int[]){1, 3, 0}, sends[0]));
    CHECK_CLASS(MPI_Pready_range(2, 3, sends[0]), MPI_ERR_ARG);
    CHECK_CLASS(MPI_Pready(4, sends[0]), MPI_ERR_ARG);
    CHECK_CLASS(MPI_Pready(0, receives[0]), MPI_ERR_REQUEST);
    CHECK_CLASS(MPI_Parrived(receives[0], 2, &flag), MPI_ERR_ARG);
    for (flag = 0; !flag;)
        OK(MPI_Parrived(receives[0], 0, &flag));
    OK(MPI_Parrived(receives[0], 1, &flag));
    CHECK(!flag && in[0][1] == 2);
    OK(MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &flag, MPI_STATUS_IGNORE));
    CHECK(!flag);
    OK(MPI_Barrier(WORLD));
    OK(MPI_Pready(2, sends[0]));
    wait_for(&receives[0]);
    CHECK(!memcmp(in[0], out[0], sizeof in[0]));
    OK(MPI_Start(&receives[1]));
    CHECK_CLASS(MPI_Wait(&receives[1], MPI_STATUS_IGNORE), MPI_ERR_TRUNCATE);
    CHECK(in[1][1] == 6 && in[1][2] == 0);
    for (int i = 0; i < 2; i++) {
        wait_for(&sends[i]);
        OK(MPI_Request_free(&sends[i]));
        OK(MPI_Request_free(&receives[i]));
    }
    CHECK_CLASS(MPI_Precv_init(in, 1, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, MPI_INFO_NULL, receives),
                MPI_ERR_RANK);
}

int main(int argc, char **argv)
{
    int provided;
    OK(MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided));
    test_started();
    test_return_errors();
    generalised();
    transfer(0, 3, 2);
    transfer(12, 1, 12);
    transfer(600, 300, 8);
    transfer(240000, 3, 4);
    if (is_skein())
        pairing_and_misuse();
    return test_finish();
}
