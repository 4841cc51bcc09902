/* Seeded random traffic, checked against MPI's ordering rule.
 *
 * All ranks draw the same plan of sends. Each posts random receives, some before the messages come
 * and some after. Timing decides which sender a wildcard gets, so the check is of the rule itself:
 * no message and no receive may be overtaken by a later one that it could have matched. */
#include "p2p.h"

enum { ROUNDS = 25, MESSAGES = 240, TAGS = 5, ROOM = 90000 };

static struct message {
    int from, to, tag, bytes, synchronous;
    int taken_by; /* the index of the receive, on the rank that it is sent to */
} plan[MESSAGES];

static struct receive {
    int source, tag;
    char *data;
    MPI_Request request;
    MPI_Status status;
} receives[2 * MESSAGES];
static int posted;
static MPI_Comm notes;

static int fits(const struct receive *receive, const struct message *message)
{
    return message->to == rank &&
           (receive->source == MPI_ANY_SOURCE || receive->source == message->from) &&
           (receive->tag == MPI_ANY_TAG || receive->tag == message->tag);
}

static void draw_plan(uint64_t seed)
{
    static const int limits[] = {40, 40, 40, 300, 300, 5000, 5000, ROOM - 4};
    for (struct message *m = plan; m < plan + MESSAGES; m++) {
        m->from = random_below(&seed, size);
        m->to = random_below(&seed, size);
        m->tag = random_below(&seed, TAGS);
        m->bytes = 4 + random_below(&seed, limits[random_below(&seed, LENGTH(limits))]);
        m->synchronous = random_below(&seed, 8) == 0;
        m->taken_by = -1;
    }
}

static void post(int source, int tag)
{
    struct receive *r = &receives[posted++];
    if (!r->data)
        r->data = test_alloc(ROOM);
    r->source = source;
    r->tag = tag;
    OK(MPI_Irecv(r->data, ROOM, MPI_BYTE, source, tag, WORLD, &r->request));
}

static void post_random(uint64_t *seed)
{
    int source = random_below(seed, 4) ? random_below(seed, size) : MPI_ANY_SOURCE;
    post(source, random_below(seed, 4) ? random_below(seed, TAGS) : MPI_ANY_TAG);
}

/* Notes which message a complete receive got. A message starts with its place in the plan. */
static void record(int index)
{
    struct receive *r = &receives[index];
    int id;
    memcpy(&id, r->data, 4);
    CHECK(id >= 0 && id < MESSAGES && plan[id].taken_by == -1 && fits(r, &plan[id]));
    CHECK_STATUS(r->status, plan[id].from, plan[id].tag, plan[id].bytes);
    CHECK_PATTERN(r->data + 4, plan[id].bytes - 4, id);
    plan[id].taken_by = index;
}

/* Every message has arrived by now, so a receive that can be cancelled had nothing to match. */
static void collect(void)
{
    int random_receives = posted, left = 0;
    for (int i = 0; i < random_receives; i++) {
        OK(MPI_Cancel(&receives[i].request));
        OK(MPI_Wait(&receives[i].request, &receives[i].status));
        if (!was_cancelled(&receives[i].status))
            record(i);
    }
    for (int id = 0; id < MESSAGES; id++)
        left += plan[id].to == rank && plan[id].taken_by == -1;
    while (left--) {
        post(MPI_ANY_SOURCE, MPI_ANY_TAG);
        OK(MPI_Wait(&receives[posted - 1].request, &receives[posted - 1].status));
        record(posted - 1);
    }
}

static void check_order(void)
{
    int got[2 * MESSAGES];
    memset(got, -1, sizeof got);
    for (int id = 0; id < MESSAGES; id++)
        if (plan[id].to == rank)
            got[plan[id].taken_by] = id;
    for (int id = 0; id < MESSAGES; id++) {
        for (int r = 0; r < plan[id].taken_by; r++) {
            if (!fits(&receives[r], &plan[id]))
                continue;
            if (got[r] == -1)
                FAIL("message %d passed over receive %d, which got nothing", id, r);
            if (plan[got[r]].from == plan[id].from && got[r] > id)
                FAIL("message %d overtook message %d at receive %d", got[r], id, r);
        }
    }
}

static void run_round(int round)
{
    static char *outgoing[MESSAGES];
    MPI_Request sends[MESSAGES];
    uint64_t own = seed_of(rank + 1, round);
    int sent = 0, found, budget = MESSAGES / size, early = random_below(&own, budget);

    CONTEXT("round %d", round);
    draw_plan(round);
    for (posted = 0; posted < early;)
        post_random(&own);
    for (int id = 0; id < MESSAGES; id++) {
        struct message *m = &plan[id];
        if (m->from != rank)
            continue;
        CHECK(outgoing[id] = realloc(outgoing[id], m->bytes));
        memcpy(outgoing[id], &id, 4);
        fill_pattern(outgoing[id] + 4, m->bytes - 4, id);
        OK((m->synchronous ? MPI_Issend : MPI_Isend)(outgoing[id], m->bytes, MPI_BYTE, m->to, m->tag,
                                                     WORLD, &sends[sent++]));
        if (posted < budget && random_below(&own, 3) == 0)
            post_random(&own);
        if (random_below(&own, 4) == 0)
            OK(MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &found, MPI_STATUS_IGNORE));
    }
    /* Envelopes between two ranks keep their order in the libraries that this runs on, even across
     * communicators, so an exchange of notes shows that all the rest have arrived. */
    for (int step = 0; step < size; step++)
        OK(MPI_Sendrecv(NULL, 0, MPI_BYTE, (rank + step) % size, 0, NULL, 0, MPI_BYTE,
                        (rank + size - step) % size, 0, notes, MPI_STATUS_IGNORE));
    while (posted < budget)
        post_random(&own);
    collect();
    check_order();
    OK(MPI_Waitall(sent, sends, MPI_STATUSES_IGNORE));
    OK(MPI_Barrier(WORLD));
}

int main(int argc, char **argv)
{
    test_init(&argc, &argv);
    OK(MPI_Comm_dup(WORLD, &notes));
    for (int round = 0; round < ROUNDS; round++)
        run_round(round);
    OK(MPI_Comm_free(&notes));
    return test_finish();
}
