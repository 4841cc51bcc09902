/* Programs that deadlock or misuse MPI, and some that only look so. The argument names one. */
#include "check.h"

#include <pthread.h>

#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE

/* Longer than the proof of a deadlock takes. */
enum { LONG_WHILE = 6 };

static int words[1 << 18];
static const char *wanted;

static int is(const char *name)
{
    return !strcmp(wanted, name);
}

static void send_to(int peer, int tag)
{
    OK(MPI_Send(words, 1, MPI_INT, peer, tag, WORLD));
}

static void receive_from(int peer, int tag)
{
    OK(MPI_Recv(words + 1, 1, MPI_INT, peer, tag, WORLD, IGNORE));
}

static void *send_late(void *unused)
{
    sleep(LONG_WHILE);
    send_to(1, 0);
    return unused;
}

static void deadlocks(void)
{
    MPI_Comm part;
    MPI_Request requests[2];
    int index;
    if (is("long_sends")) {
        OK(MPI_Send(words, LENGTH(words), MPI_INT, !rank, 3, WORLD));
    } else if (is("collectives")) {
        if (rank == size - 1)
            OK(MPI_Bcast(words, 1, MPI_INT, 0, WORLD));
        else
            OK(MPI_Barrier(WORLD));
    } else if (is("one_barrier")) {
        if (rank == 0) OK(MPI_Barrier(WORLD));
    } else if (is("on_a_board")) {
        OK(rank ? MPI_Barrier(WORLD) : MPI_Allreduce(MPI_IN_PLACE, words, 1, MPI_INT, MPI_SUM, WORLD));
    } else if (is("ring")) {
        OK(MPI_Barrier(WORLD));
        receive_from((rank + 1) % size, 0);
    } else if (is("wrong_tag")) {
        if (rank == 0) send_to(1, 6);
        if (rank == 1) receive_from(0, 5);
    } else if (is("beside_a_worker")) {
        OK(MPI_Comm_split(WORLD, rank == 0, 0, &part));
        OK(MPI_Comm_set_name(part, "pair\n\033[2J"));
        if (rank == 0) pause();
        OK(MPI_Irecv(words, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, part, requests));
        OK(MPI_Irecv(words + 1, 1, MPI_INT, 2 - rank, 4, part, requests + 1));
        OK(rank == 1 ? MPI_Waitany(2, requests, &index, IGNORE) : MPI_Wait(requests + 1, IGNORE));
    }
}

static void false_alarms(void)
{
    pthread_t thread;
    if (is("computing")) {
        if (rank == 2) sleep(LONG_WHILE);
        if (rank < 2) receive_from(rank ? MPI_ANY_SOURCE : 1, 0);
        if (rank > 0) send_to(rank - 1, 0);
    } else if (is("other_thread")) {
        if (rank == 0) CHECK_EQ(pthread_create(&thread, NULL, send_late, NULL), 0);
        receive_from(!rank, 0);
        if (rank == 1) send_to(0, 0);
        if (rank == 0) CHECK_EQ(pthread_join(thread, NULL), 0);
    } else if (is("late_message")) {
        /* Rank 0 sends once the file `go` exists, by when rank 1 is stopped or cut off. */
        OK(MPI_Barrier(WORLD));
        printf("rank %d is %d\n", rank, getpid());
        fflush(stdout);
        while (rank == 0 && access("go", F_OK)) usleep(10000);
        if (rank == 0) send_to(1, 0);
        receive_from(!rank, 0);
        if (rank == 1) send_to(0, 0);
    } else if (is("each_its_own")) {
        MPI_Request request;
        int done = 0;
        OK(MPI_Irecv(words, 1, MPI_INT, 0, 1, WORLD, &request));
        while (rank == 0 && access("go", F_OK)) usleep(10000);
        for (int peer = 0; rank == 0 && peer < size; peer++) send_to(peer, 1);
        while (rank == 1 && !done) OK(MPI_Test(&request, &done, IGNORE));
        OK(MPI_Wait(&request, IGNORE));
    }
}

static void disagreements(void)
{
    MPI_Request request;
    if (is("call")) {
        OK(rank ? MPI_Barrier(WORLD) : MPI_Bcast(words, 1, MPI_INT, 0, WORLD));
    } else if (is("root")) {
        OK(MPI_Bcast(words, 1, MPI_INT, rank, WORLD));
    } else if (is("operation")) {
        OK(MPI_Allreduce(MPI_IN_PLACE, words, 1, MPI_INT, rank ? MPI_MAX : MPI_SUM, WORLD));
    } else if (is("amount")) {
        OK(MPI_Gatherv(words, 1 + 2 * rank, MPI_INT, words + 8, (int[]){1, 2}, (int[]){0, 1}, MPI_INT, 0, WORLD));
    } else if (is("immediate")) {
        OK(MPI_Ireduce(words, words + 8, 1, MPI_INT, MPI_SUM, !rank, WORLD, &request));
        OK(MPI_Wait(&request, IGNORE));
    } else if (is("types")) {
        if (rank == 0) OK(MPI_Send(words, 4, MPI_INT, 1, 2, WORLD));
        if (rank == 1) OK(MPI_Recv(words, 4, MPI_FLOAT, 0, 2, WORLD, IGNORE));
    } else if (is("struct_types")) {
        MPI_Datatype pair, parts[] = {MPI_INT, rank ? MPI_LONG : MPI_DOUBLE};
        OK(MPI_Type_create_struct(2, (int[]){2, 1}, (MPI_Aint[]){0, 8}, parts, &pair));
        OK(MPI_Type_commit(&pair));
        OK(MPI_Sendrecv_replace(words, 1, pair, rank ? MPI_PROC_NULL : 1, 0, rank ? 0 : MPI_PROC_NULL, 0, WORLD, IGNORE));
    } else if (is("buffering")) {
        send_to(!rank, 0);
        receive_from(!rank, 0);
    } else if (is("request_left")) {
        if (rank == 1) OK(MPI_Irecv(words, 1, MPI_INT, 0, 9, WORLD, &request));
    } else if (is("message_left")) {
        if (rank == 0) send_to(1, 8);
    } else if (is("freed_message_left") && rank == 0) {
        OK(MPI_Isend(words, 2, MPI_INT, 1, 8, WORLD, &request));
        OK(MPI_Request_free(&request));
    }
}

/* Rank 1 computes for half a second, for which the others wait. */
static void uneven_work(void)
{
    for (int step = 0; step < 5000; step++) {
        if (rank == 0) OK(MPI_Send(words, 2, MPI_INT, 1, 0, WORLD));
        if (rank == 1) OK(MPI_Recv(words, 2, MPI_INT, 0, 0, WORLD, IGNORE));
    }
    if (rank == 1) usleep(500000);
    OK(MPI_Allreduce(MPI_IN_PLACE, words, 256, MPI_INT, MPI_SUM, WORLD));
}

int main(int argc, char **argv)
{
    int provided;
    wanted = argv[1];
    int level = is("other_thread") || argc > 2 ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE;
    OK(MPI_Init_thread(&argc, &argv, level, &provided));
    test_started();
    deadlocks();
    false_alarms();
    disagreements();
    if (is("uneven_work")) uneven_work();
    return test_finish();
}
