/* Every wait and test, on pending, complete, inactive and null requests. */
#include "p2p.h"

enum { N = 6, NULL_SLOT = 2, INACTIVE_SLOT = 4, LIVE = N - 2 };
enum way { WAIT, TEST, WAITALL, TESTALL, WAITANY, TESTANY, WAITSOME, TESTSOME, WAYS };

static MPI_Request requests[N], inactive;
static int values[N];

static int is_live(int slot)
{
    return slot != NULL_SLOT && slot != INACTIVE_SLOT;
}

/* Makes one call of the given kind, and returns how many requests it completed. */
static int complete(enum way way, int *slots, MPI_Status *statuses)
{
    int flag = 1, count = 0;
    switch (way) {
    case WAIT:
    case TEST:
        slots[0] = 0;
        while (!is_live(slots[0]) || requests[slots[0]] == MPI_REQUEST_NULL)
            slots[0]++;
        OK(way == WAIT ? MPI_Wait(&requests[slots[0]], statuses)
                       : MPI_Test(&requests[slots[0]], &flag, statuses));
        return flag != 0;
    case WAITALL:
    case TESTALL:
        OK(way == WAITALL ? MPI_Waitall(N, requests, statuses)
                          : MPI_Testall(N, requests, &flag, statuses));
        for (int slot = 0; flag && slot < N; slot++) {
            if (is_live(slot)) {
                statuses[count] = statuses[slot];
                slots[count++] = slot;
            } else {
                CHECK_EMPTY_STATUS(statuses[slot]);
            }
        }
        return count;
    case WAITANY:
    case TESTANY:
        OK(way == WAITANY ? MPI_Waitany(N, requests, slots, statuses)
                          : MPI_Testany(N, requests, slots, &flag, statuses));
        CHECK(flag || slots[0] == MPI_UNDEFINED);
        return flag != 0;
    default:
        OK((way == WAITSOME ? MPI_Waitsome : MPI_Testsome)(N, requests, &count, slots, statuses));
        CHECK(count >= (way == WAITSOME));
        return count;
    }
}

static void receive_all(enum way way)
{
    int slots[N], seen[N] = {0};
    MPI_Status statuses[N];

    CONTEXT("way %d", way);
    for (int slot = 0; slot < N; slot++)
        if (is_live(slot))
            OK(MPI_Irecv(&values[slot], 1, MPI_INT, PREVIOUS, slot, WORLD, &requests[slot]));
    if (way == TEST || way == TESTALL || way == TESTANY || way == TESTSOME)
        CHECK_EQ(complete(way, slots, statuses), 0);
    OK(MPI_Barrier(WORLD));

    for (int slot = N - 1; slot >= 0; slot--)
        if (is_live(slot))
            OK(MPI_Send(&(int){100 * way + slot}, 1, MPI_INT, NEXT, slot, WORLD));
    for (int done = 0; done < LIVE;) {
        int count = complete(way, slots, statuses);
        for (int i = 0; i < count; i++, done++) {
            int slot = slots[i];
            CHECK(slot >= 0 && slot < N && is_live(slot) && !seen[slot]++);
            CHECK(requests[slot] == MPI_REQUEST_NULL);
            CHECK_STATUS(statuses[i], PREVIOUS, slot, sizeof(int));
            CHECK_EQ(values[slot], 100 * way + slot);
        }
    }
    CHECK(requests[INACTIVE_SLOT] == inactive);
}

static void nothing_active(int count)
{
    int flag = 0, index = 0, slots[N];
    MPI_Status status;
    CONTEXT("%d requests, none active", count);
    OK(MPI_Waitany(count, requests, &index, &status));
    CHECK_EQ(index, MPI_UNDEFINED);
    CHECK_EMPTY_STATUS(status);
    OK(MPI_Testany(count, requests, &slots[0], &flag, MPI_STATUS_IGNORE));
    CHECK(flag && slots[0] == MPI_UNDEFINED);
    index = 0;
    OK(MPI_Waitsome(count, requests, &index, slots, MPI_STATUSES_IGNORE));
    CHECK_EQ(index, MPI_UNDEFINED);
    index = 0;
    OK(MPI_Testsome(count, requests, &index, slots, MPI_STATUSES_IGNORE));
    CHECK_EQ(index, MPI_UNDEFINED);
    flag = 0;
    OK(MPI_Testall(count, requests, &flag, MPI_STATUSES_IGNORE));
    CHECK(flag);
    OK(MPI_Waitall(count, requests, MPI_STATUSES_IGNORE));
    for (int slot = 0; slot < count; slot++) {
        memset(&status, 1, sizeof status);
        OK(MPI_Wait(&requests[slot], &status));
        CHECK_EMPTY_STATUS(status);
        flag = 0;
        OK(MPI_Test(&requests[slot], &flag, &status));
        CHECK(flag);
    }
}

/* Neither MPI_Request_get_status nor an MPI_Testall that says no may free a complete request. */
static void looking_frees_nothing(void)
{
    MPI_Request pair[2];
    MPI_Status status;
    int flag = 0;
    CONTEXT("looking");
    for (int i = 0; i < 2; i++)
        OK(MPI_Irecv(&values[i], 1, MPI_INT, 0, i, MPI_COMM_SELF, &pair[i]));
    OK(MPI_Send(&rank, 1, MPI_INT, 0, 0, MPI_COMM_SELF));
    while (!flag)
        OK(MPI_Request_get_status(pair[0], &flag, &status));
    CHECK_STATUS(status, 0, 0, sizeof(int));
    OK(MPI_Testall(2, pair, &flag, MPI_STATUSES_IGNORE));
    CHECK(!flag && pair[0] != MPI_REQUEST_NULL);
    OK(MPI_Send(&rank, 1, MPI_INT, 0, 1, MPI_COMM_SELF));
    OK(MPI_Waitall(2, pair, MPI_STATUSES_IGNORE));
}

static void freed_requests_still_deliver(int bytes)
{
    char *out = test_alloc(bytes), *in = test_alloc(bytes);
    MPI_Request send;
    CONTEXT("freed send of %d bytes", bytes);
    fill_pattern(out, bytes, rank);
    OK(MPI_Isend(out, bytes, MPI_BYTE, NEXT, 9, WORLD, &send));
    OK(MPI_Request_free(&send));
    CHECK(send == MPI_REQUEST_NULL);
    OK(MPI_Recv(in, bytes, MPI_BYTE, PREVIOUS, 9, WORLD, MPI_STATUS_IGNORE));
    CHECK_PATTERN(in, bytes, PREVIOUS);
    OK(MPI_Barrier(WORLD));
    free(out);
    free(in);
}

int main(int argc, char **argv)
{
    test_init(&argc, &argv);
    OK(MPI_Recv_init(NULL, 0, MPI_INT, PREVIOUS, 99, WORLD, &inactive));
    requests[NULL_SLOT] = MPI_REQUEST_NULL;
    requests[INACTIVE_SLOT] = inactive;
    for (enum way way = 0; way < WAYS; way++)
        receive_all(way);
    nothing_active(N);
    nothing_active(0);
    OK(MPI_Request_free(&inactive));
    looking_frees_nothing();
    freed_requests_still_deliver(8);
    freed_requests_still_deliver(LARGEST);
    return test_finish();
}
