/* What the models of the collectives share: a communicator, one call's choices, guarded memory. */
#ifndef COLL_CALL_H
#define COLL_CALL_H

#include "check.h"

/* A communicator under test. The two groups of an intercommunicator are sides 0 and 1. */
struct team {
    MPI_Comm comm;
    int rank, size, peers, inter, side, peer_side;
    uint64_t calls;
};

static inline struct team team_of(MPI_Comm comm, int side)
{
    struct team team = {.comm = comm, .side = side, .peer_side = side};
    OK(MPI_Comm_rank(comm, &team.rank));
    OK(MPI_Comm_size(comm, &team.size));
    OK(MPI_Comm_test_inter(comm, &team.inter));
    team.peers = team.size;
    if (team.inter) {
        OK(MPI_Comm_remote_size(comm, &team.peers));
        team.peer_side = !side;
    }
    return team;
}

/* An intercommunicator between the world's first `first` ranks and the rest, in reverse order. */
static inline struct team team_between(int first)
{
    MPI_Comm half, inter;
    int side = rank >= first;
    OK(MPI_Comm_split(MPI_COMM_WORLD, side, side ? -rank : rank, &half));
    OK(MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, side ? 0 : size - 1, 99, &inter));
    OK(MPI_Comm_free(&half));
    return team_of(inter, side);
}

enum form { BLOCKING, IMMEDIATE, PERSISTENT };

/* The choices for one call. All ranks make the same ones, except for the layouts. */
struct call {
    int count;    /* bytes for a call that moves data, elements for one that reduces */
    int root;     /* any number; it is taken modulo the size of the root's group */
    int root_side;
    int in_place; /* ignored on an intercommunicator */
    int ragged;   /* use the v form, with blocks of up to `count` */
    int wide;     /* use the _c form, in the calls that try it */
    enum form form;
    const struct layout *send, *recv;
    const struct reduction *reduction;
};

/* Starts a call: settles its choices, and moves on to fresh data. */
static inline void call_begin(struct team *team, struct call *call, const char *name)
{
    if (team->inter)
        call->in_place = 0;
    else
        call->root_side = team->side;
    call->root %= call->root_side == team->side ? team->size : team->peers;
    team->calls++;
    CONTEXT("%s, call %d on %d+%d ranks: count %d, root %d, in place %d, ragged %d, wide %d, form %d",
            name, (int)team->calls, team->size, team->inter ? team->peers : 0, call->count, call->root,
            call->in_place, call->ragged, call->wide, (int)call->form);
}

/* Runs a collective to its end, in the form that the variable `call` chooses. */
#define RUN(Name, Iname, ...) RUN_AS(MPI_##Name, MPI_##Iname, MPI_##Name##_init, __VA_ARGS__)
#define RUN_C(Name, Iname, ...) RUN_AS(MPI_##Name##_c, MPI_##Iname##_c, MPI_##Name##_init_c, __VA_ARGS__)
#define RUN_AS(blocking, immediate, persistent, ...) \
    do { \
        MPI_Request request = MPI_REQUEST_NULL; \
        if (call.form == BLOCKING) \
            OK(blocking(__VA_ARGS__)); \
        else if (call.form == IMMEDIATE) \
            OK(immediate(__VA_ARGS__, &request)); \
        else \
            OK(persistent(__VA_ARGS__, MPI_INFO_NULL, &request)); \
        call_complete(call.form, request); \
    } while (0)

static inline void call_complete(enum form form, MPI_Request request)
{
    if (form == PERSISTENT)
        OK(MPI_Start(&request));
    if (form != BLOCKING)
        OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    if (form == PERSISTENT)
        OK(MPI_Request_free(&request));
    CHECK(request == MPI_REQUEST_NULL);
}

static inline int is_root(const struct team *team, const struct call *call)
{
    return call->root_side == team->side && call->root == team->rank;
}

/* Whether this rank has a block of its own in a rooted call. */
static inline int is_member(const struct team *team, const struct call *call)
{
    return call->root_side == team->peer_side;
}

static inline int root_argument(const struct team *team, const struct call *call)
{
    return is_member(team, call) ? call->root : is_root(team, call) ? MPI_ROOT : MPI_PROC_NULL;
}

/* A number that any rank can work out for the data that `from`, of `side`, has for `to`. */
static inline uint64_t seed_of(const struct team *team, int side, int from, int to)
{
    uint64_t state = team->calls << 32 | (uint64_t)(side << 30 | from << 15 | to);
    return random_next(&state);
}

enum { GUARD = 64, UNTOUCHED = 0xa5 };

/* A buffer for MPI, and a twin that the model writes. Holes and guards must stay equal too. */
struct area {
    unsigned char *data, *model;
    size_t bytes;
};

static inline struct area area_new(size_t bytes)
{
    unsigned char *data = malloc(bytes + 2 * GUARD), *model = malloc(bytes + 2 * GUARD);
    CHECK(data && model);
    memset(data, UNTOUCHED, bytes + 2 * GUARD);
    memset(model, UNTOUCHED, bytes + 2 * GUARD);
    return (struct area){data + GUARD, model + GUARD, bytes};
}

/* Makes what the model has written so far the call's input. */
static inline void area_load(struct area area)
{
    memcpy(area.data, area.model, area.bytes);
}

/* Compares the twins, and frees them. */
static inline void area_finish(struct area area)
{
    if (memcmp(area.data - GUARD, area.model - GUARD, area.bytes + 2 * GUARD)) {
        long at = -GUARD;
        while (area.data[at] == area.model[at])
            at++;
        FAIL("byte %ld of %zu is %#x, not %#x", at, area.bytes, area.data[at], area.model[at]);
    }
    free(area.data - GUARD);
    free(area.model - GUARD);
}

/* For arguments that must not be looked at. Reading it would crash. */
#define GARBAGE ((void *)8192)

#endif
