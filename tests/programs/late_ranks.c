/* Rank 0 floods rank 1, which waits in one of several ways before it receives. It needs 4 ranks.
 *
 *   late_ranks late         the wait is for a rank that is only late, so no buffering is needed
 *   late_ranks rely WAY     the wait ends only after the last send has returned
 *   late_ranks listener     as `late`, for 7 s, in which the late rank polls for any message
 *   late_ranks heartbeat    as `rely`, and the receiver gets other messages all the while
 *   late_ranks bystander    as `late`, and the late rank's own two short sends must be buffered */
#include "p2p.h"
#include <pthread.h>

enum { SENDER, RECEIVER, THIRD, FOURTH };
enum { DATA, GO, BALL, COUNT = 4000, BYTES = 1024, LATE_MICROSECONDS = 700000 };

static void flood(int to)
{
    long data[BYTES / sizeof(long)] = {0};
    for (; data[0] < COUNT; data[0]++)
        OK(MPI_Send(data, BYTES, MPI_BYTE, to, DATA, WORLD));
}

static void drain(int from)
{
    long data[BYTES / sizeof(long)];
    for (long i = 0; i < COUNT; i++) {
        OK(MPI_Recv(data, BYTES, MPI_BYTE, from, DATA, WORLD, MPI_STATUS_IGNORE));
        CHECK_EQ(data[0], i);
    }
}

static void release(int to, int tag)
{
    OK(MPI_Send(NULL, 0, MPI_BYTE, to, tag, WORLD));
}

static void await(const char *way, int from, int tag)
{
    MPI_Request request;
    int done = 0;
    if (!strcmp(way, "test")) {
        OK(MPI_Irecv(NULL, 0, MPI_BYTE, from, tag, WORLD, &request));
        while (!done)
            OK(MPI_Test(&request, &done, MPI_STATUS_IGNORE));
        return;
    }
    for (; !strcmp(way, "probe") && !done; usleep(20000))
        OK(MPI_Iprobe(from, tag, WORLD, &done, MPI_STATUS_IGNORE));
    from = strcmp(way, "any") ? from : MPI_ANY_SOURCE;
    OK(MPI_Recv(NULL, 0, MPI_BYTE, from, tag, WORLD, MPI_STATUS_IGNORE));
}

/* The two ranks are late because they are busy with each other. */
static void ping_pong(void)
{
    double end = MPI_Wtime() + LATE_MICROSECONDS * 1e-6;
    for (int more = 1; more;) {
        more = MPI_Wtime() < end;
        if (rank == THIRD) {
            OK(MPI_Ssend(&more, 1, MPI_INT, FOURTH, BALL, WORLD));
        } else {
            OK(MPI_Recv(&more, 1, MPI_INT, THIRD, BALL, WORLD, MPI_STATUS_IGNORE));
            usleep(1000);
        }
    }
}

static void late(const char *way, MPI_Comm all_but_sender)
{
    int is_chain = !strcmp(way, "chain"), is_barrier = !strcmp(way, "barrier");
    CONTEXT("%s", way);
    if (rank == SENDER)
        flood(RECEIVER);
    if (rank >= THIRD && !strcmp(way, "busy"))
        ping_pong();
    else if (rank == (is_chain ? FOURTH : THIRD))
        usleep(LATE_MICROSECONDS);
    if (is_chain && rank >= THIRD)
        rank == FOURTH ? release(THIRD, GO) : await("recv", FOURTH, GO);
    if (is_barrier && rank != SENDER)
        OK(MPI_Barrier(all_but_sender));
    if (!is_barrier && rank == THIRD)
        release(RECEIVER, GO);
    if (!is_barrier && rank == RECEIVER)
        await(way, THIRD, GO);
    if (rank == RECEIVER)
        drain(SENDER);
    OK(MPI_Barrier(WORLD));
}

static void rely(const char *way)
{
    int is_relayed = !strcmp(way, "chain");
    if (!strcmp(way, "self") || !strcmp(way, "mutual")) {
        int peer = strcmp(way, "self") ? rank ^ 1 : rank;
        flood(peer);
        drain(peer);
        return;
    }
    if (rank == SENDER)
        flood(RECEIVER);
    if (!strcmp(way, "barrier")) {
        OK(MPI_Barrier(WORLD));
    } else if (rank == SENDER) {
        release(is_relayed ? THIRD : RECEIVER, GO);
    } else if (rank == THIRD && is_relayed) {
        await("test", SENDER, GO);
        release(RECEIVER, GO);
    } else if (rank == RECEIVER) {
        await(way, is_relayed ? THIRD : SENDER, GO);
    }
    if (rank == RECEIVER)
        drain(SENDER);
}

static void bystander(void)
{
    if (rank == SENDER)
        flood(RECEIVER);
    if (rank == THIRD) {
        usleep(LATE_MICROSECONDS);
        release(RECEIVER, BALL);
        usleep(LATE_MICROSECONDS / 4);
        OK(MPI_Iprobe(RECEIVER, GO, WORLD, &(int){0}, MPI_STATUS_IGNORE));
        release(RECEIVER, BALL);
        release(RECEIVER, GO);
    }
    if (rank == RECEIVER) {
        await("recv", THIRD, GO);
        await("recv", THIRD, BALL);
        await("recv", THIRD, BALL);
        drain(SENDER);
    }
}

static void listener(void)
{
    if (rank == SENDER)
        flood(RECEIVER);
    for (int i = 0; rank == THIRD && i < 70; i++, usleep(100000))
        OK(MPI_Iprobe(MPI_ANY_SOURCE, BALL, WORLD, &(int){0}, MPI_STATUS_IGNORE));
    if (rank == THIRD)
        release(RECEIVER, GO);
    if (rank == RECEIVER) {
        await("recv", THIRD, GO);
        drain(SENDER);
    }
}

static void heartbeat(void)
{
    MPI_Request request;
    int done = 0;
    if (rank == SENDER) {
        flood(RECEIVER);
        release(RECEIVER, GO);
    }
    if (rank == RECEIVER)
        OK(MPI_Irecv(NULL, 0, MPI_BYTE, SENDER, GO, WORLD, &request));
    while (rank == RECEIVER && !done) {
        await("recv", THIRD, BALL);
        OK(MPI_Test(&request, &done, MPI_STATUS_IGNORE));
        OK(MPI_Send(&done, 1, MPI_INT, THIRD, BALL, WORLD));
    }
    for (; rank == THIRD && !done; usleep(200000)) {
        release(RECEIVER, BALL);
        OK(MPI_Recv(&done, 1, MPI_INT, RECEIVER, BALL, WORLD, MPI_STATUS_IGNORE));
    }
    if (rank == RECEIVER)
        drain(SENDER);
}

/* Stands for the idle threads of a numerical library. */
static void *idle(void *unused)
{
    pause();
    return unused;
}

int main(int argc, char **argv)
{
    const char *ways[] = {"recv", "test", "probe", "any", "barrier", "chain", "busy"};
    int provided, has_threads = argc > 2 && !strcmp(argv[2], "threads");
    pthread_t thread;
    MPI_Comm all_but_sender;
    OK(MPI_Init_thread(&argc, &argv, has_threads ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &provided));
    test_started();
    if (has_threads)
        CHECK_EQ(pthread_create(&thread, NULL, idle, NULL), 0);
    OK(MPI_Comm_split(WORLD, rank == SENDER, 0, &all_but_sender));
    if (!strcmp(argv[1], "rely"))
        rely(argv[2]);
    else if (!strcmp(argv[1], "listener"))
        listener();
    else if (!strcmp(argv[1], "heartbeat"))
        heartbeat();
    else if (!strcmp(argv[1], "bystander"))
        bystander();
    else
        for (int i = 0; i < LENGTH(ways); i++)
            late(ways[i], all_but_sender);
    return test_finish();
}
