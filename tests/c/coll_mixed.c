/* A long random run of collectives on several communicators, with ranks that lag and with
 * point-to-point traffic that wildcard receives must keep apart from them. */
#include "coll_move.h"
#include "coll_reduce.h"

enum { ROUNDS = 150, BURSTS = 40 };

static void random_collective(struct team *team, uint64_t *shared, uint64_t *own)
{
    struct call call = {0};
    int scale = random_below(shared, 30) ? random_below(shared, 7) : 14;
    call.count = random_below(shared, 1 << scale) + 1;
    call.root = random_below(shared, 1000);
    call.root_side = random_below(shared, 2);
    call.in_place = random_below(shared, 2);
    call.ragged = random_below(shared, 2);
    call.reduction = &reductions[random_below(shared, REDUCTIONS)];
    call.send = &layouts[random_below(own, LENGTH(layouts))];
    call.recv = &layouts[random_below(own, LENGTH(layouts))];
    if (!random_below(own, 20))
        usleep(random_below(own, 500));
    if (random_below(shared, 2)) {
        reducing_checks[random_below(shared, LENGTH(reducing_checks))](team, call);
    } else {
        call.count *= ANY_LAYOUT;
        moving_checks[random_below(shared, LENGTH(moving_checks))](team, call);
    }
}

static void amid_messages(struct team *teams, int team_count, uint64_t *shared, uint64_t *own)
{
    enum { LONGEST = 200000 };
    char *out = test_alloc(LONGEST), *in = test_alloc(LONGEST);
    for (int round = 0; round < ROUNDS; round++) {
        int bytes = random_below(shared, round % 8 ? 100 : LONGEST), before = (rank + size - 1) % size;
        MPI_Request requests[2];
        MPI_Status statuses[2];
        fill_pattern(out, bytes, round * size + rank);
        OK(MPI_Irecv(in, LONGEST, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &requests[0]));
        for (int step = 0, send_at = random_below(own, 8); step < 8; step++) {
            if (step == send_at)
                OK(MPI_Isend(out, bytes, MPI_BYTE, (rank + 1) % size, round, MPI_COMM_WORLD, &requests[1]));
            random_collective(&teams[random_below(shared, team_count)], shared, own);
        }
        OK(MPI_Waitall(2, requests, statuses));
        CHECK(statuses[0].MPI_SOURCE == before && statuses[0].MPI_TAG == round);
        CHECK_PATTERN(in, bytes, round * size + before);
    }
    free(out);
    free(in);
}

/* In a rooted call some ranks need not wait, so they can get many calls ahead of a slow one. */
static void running_ahead(uint64_t *shared)
{
    CONTEXT("running ahead");
    for (int burst = 0; burst < BURSTS; burst++) {
        int root = random_below(shared, size), slow = random_below(shared, size);
        if (rank == slow)
            usleep(1000);
        for (int i = 0; i < 50; i++) {
            int value = rank == root || burst % 2 ? burst * i : -1, sum = -1;
            if (burst % 2)
                OK(MPI_Reduce(&value, &sum, 1, MPI_INT, MPI_SUM, root, MPI_COMM_WORLD));
            else
                OK(MPI_Bcast(&value, 1, MPI_INT, root, MPI_COMM_WORLD));
            CHECK_EQ(value, burst * i);
            CHECK_EQ(sum, burst % 2 && rank == root ? burst * i * size : -1);
        }
    }
}

/* Rank 1 cannot reach the collective until rank 0, already in it, has taken its long message. */
static void collectives_drive_messages(struct team *world)
{
    enum { BYTES = 1 << 20 };
    char *message = test_alloc(BYTES);
    struct call call = {.count = 6, .root = 1, .send = PLAIN, .recv = PLAIN, .reduction = &reductions[SUM]};
    void (*const checks[])(struct team *, struct call) = {check_barrier, check_bcast, check_allreduce, check_allgather};
    for (int i = 0; i < LENGTH(checks); i++) {
        MPI_Request request = MPI_REQUEST_NULL;
        if (rank == 0)
            OK(MPI_Irecv(message, BYTES, MPI_BYTE, 1, 0, MPI_COMM_WORLD, &request));
        if (rank == 1) {
            fill_pattern(message, BYTES, i);
            usleep(2000);
            OK(MPI_Ssend(message, BYTES, MPI_BYTE, 0, 0, MPI_COMM_WORLD));
        }
        checks[i](world, call);
        OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
        if (rank == 0)
            CHECK_PATTERN(message, BYTES, i);
    }
    free(message);
}

int main(int argc, char **argv)
{
    test_init(&argc, &argv);
    layouts_init();
    reductions_init();
    uint64_t shared = 1, own = 100 + (uint64_t)rank;
    MPI_Comm copy, half;
    OK(MPI_Comm_dup(MPI_COMM_WORLD, &copy));
    OK(MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &half));
    struct team teams[4] = {team_of(MPI_COMM_WORLD, 0), team_of(copy, 0), team_of(half, 0)};
    if (size > 1)
        teams[3] = team_between(size / 2);

    amid_messages(teams, size > 1 ? 4 : 3, &shared, &own);
    OK(MPI_Barrier(MPI_COMM_WORLD));
    running_ahead(&shared);
    if (size > 1)
        collectives_drive_messages(&teams[0]);
    return test_finish();
}
