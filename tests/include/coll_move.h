/* The collectives that move data, each run once and compared with a naive model. */
#ifndef COLL_MOVE_H
#define COLL_MOVE_H

#include "coll_call.h"

/* A datatype of bytes, so that any layout matches any other. */
struct layout {
    int size, extent, places[6];
    MPI_Datatype type;
};

static struct layout layouts[] = {
    {.size = 1, .extent = 1, .places = {0}},
    {.size = 3, .extent = 7, .places = {0, 2, 4}},
    {.size = 6, .extent = 11, .places = {7, 8, 9, 3, 1, 2}},
};
#define PLAIN (&layouts[0])

/* A count in bytes that is a multiple of this suits every layout. */
enum { ANY_LAYOUT = 6 };

static inline void layouts_init(void)
{
    layouts[0].type = MPI_BYTE;
    for (struct layout *layout = layouts + 1; layout < layouts + LENGTH(layouts); layout++) {
        MPI_Datatype bytes;
        OK(MPI_Type_create_indexed_block(layout->size, 1, layout->places, MPI_BYTE, &bytes));
        OK(MPI_Type_create_resized(bytes, 0, layout->extent, &layout->type));
        OK(MPI_Type_commit(&layout->type));
        OK(MPI_Type_free(&bytes));
    }
}

/* The bytes that pass between two ranks, either way. Some ragged blocks are empty. */
static inline int block_bytes(const struct team *team, const struct call *call, int a, int b)
{
    uint64_t seed = seed_of(team, 0, a < b ? a : b, a < b ? b : a);
    if (!call->ragged)
        return call->count;
    return random_below(&seed, 4) ? random_below(&seed, call->count / ANY_LAYOUT + 1) * ANY_LAYOUT : 0;
}

#ifndef MAX_RANKS
#define MAX_RANKS 128
#endif

/* Blocks in one area. Ragged ones lie in reverse order, with gaps. */
struct blocks {
    struct area area;
    const struct layout *layout;
    int counts[MAX_RANKS], displs[MAX_RANKS];
    MPI_Count wide_counts[MAX_RANKS];
    MPI_Aint wide_displs[MAX_RANKS];
};

/* A block for each of `number` ranks from `first` on, as long as what passes between it and `other`. */
static inline struct blocks blocks_new(const struct team *team, const struct call *call,
                                       const struct layout *layout, int first, int number, int other)
{
    struct blocks blocks = {.layout = layout};
    int end = 0;
    CHECK(number <= MAX_RANKS);
    for (int turn = 0; turn < number; turn++) {
        int i = call->ragged ? number - 1 - turn : turn;
        blocks.wide_counts[i] = blocks.counts[i] = block_bytes(team, call, first + i, other) / layout->size;
        blocks.wide_displs[i] = blocks.displs[i] = end;
        end += blocks.counts[i] + call->ragged;
    }
    blocks.area = area_new((size_t)end * layout->extent);
    return blocks;
}

/* Writes block `i` of the model. */
static inline void blocks_model(struct blocks *blocks, int i, uint64_t seed)
{
    const struct layout *layout = blocks->layout;
    unsigned char *start = blocks->area.model + (size_t)blocks->displs[i] * layout->extent;
    size_t bytes = (size_t)blocks->counts[i] * layout->size;
    if (layout == PLAIN) {
        fill_pattern(start, bytes, seed);
        return;
    }
    unsigned char *packed = test_alloc(bytes), *next = packed;
    fill_pattern(packed, bytes, seed);
    for (int element = 0; element < blocks->counts[i]; element++, start += layout->extent)
        for (int byte = 0; byte < layout->size; byte++)
            start[layout->places[byte]] = *next++;
    free(packed);
}

/* The arguments that describe one block or several, or garbage where they do not matter. */
#define ONE(b, matters, otherwise) \
    (matters) ? (b).area.data : (otherwise), (matters) ? (b).counts[0] : -1, TYPE(b, matters)
#define MANY(b, matters, otherwise, counts, displs) \
    (matters) ? (b).area.data : (otherwise), (matters) ? (b).counts : GARBAGE, \
    (matters) ? (b).displs : GARBAGE, TYPE(b, matters)
#define TYPE(b, matters) ((matters) ? (b).layout->type : MPI_DATATYPE_NULL)

static inline void check_barrier(struct team *team, struct call call)
{
    call_begin(team, &call, "barrier");
    RUN(Barrier, Ibarrier, team->comm);
}

static inline void check_bcast(struct team *team, struct call call)
{
    call.ragged = 0;
    call_begin(team, &call, "bcast");
    int root = is_root(team, &call);
    struct blocks data = blocks_new(team, &call, root ? call.send : call.recv, 0, 1, 0);
    if (root || is_member(team, &call))
        blocks_model(&data, 0, seed_of(team, 0, 0, 0));
    if (root)
        area_load(data.area);
    if (call.wide)
        RUN_C(Bcast, Ibcast, ONE(data, 1, NULL), root_argument(team, &call), team->comm);
    else
        RUN(Bcast, Ibcast, ONE(data, 1, NULL), root_argument(team, &call), team->comm);
    area_finish(data.area);
}

static inline void check_gather(struct team *team, struct call call)
{
    call_begin(team, &call, "gather");
    int root = is_root(team, &call), at = root_argument(team, &call), in_place = root && call.in_place;
    int sends = is_member(team, &call) && !in_place;
    void *instead = in_place ? MPI_IN_PLACE : GARBAGE;
    struct blocks own = blocks_new(team, &call, call.send, team->rank, 1, 0);
    struct blocks all = blocks_new(team, &call, call.recv, 0, root ? team->peers : 0, 0);
    blocks_model(&own, 0, seed_of(team, 0, team->rank, 0));
    area_load(own.area);
    if (in_place) {
        blocks_model(&all, team->rank, seed_of(team, 0, team->rank, 0));
        area_load(all.area);
    }
    for (int i = 0; root && i < team->peers; i++)
        blocks_model(&all, i, seed_of(team, 0, i, 0));
    if (call.ragged && call.wide)
        RUN_C(Gatherv, Igatherv, ONE(own, sends, instead), MANY(all, root, GARBAGE, wide_counts, wide_displs), at, team->comm);
    else if (call.ragged)
        RUN(Gatherv, Igatherv, ONE(own, sends, instead), MANY(all, root, GARBAGE, counts, displs), at, team->comm);
    else
        RUN(Gather, Igather, ONE(own, sends, instead), ONE(all, root, GARBAGE), at, team->comm);
    area_finish(own.area);
    area_finish(all.area);
}

static inline void check_scatter(struct team *team, struct call call)
{
    call_begin(team, &call, "scatter");
    int root = is_root(team, &call), at = root_argument(team, &call), in_place = root && call.in_place;
    int gets = is_member(team, &call) && !in_place;
    void *instead = in_place ? MPI_IN_PLACE : GARBAGE;
    struct blocks all = blocks_new(team, &call, call.send, 0, root ? team->peers : 0, 0);
    struct blocks own = blocks_new(team, &call, call.recv, team->rank, 1, 0);
    for (int i = 0; root && i < team->peers; i++)
        blocks_model(&all, i, seed_of(team, 0, 0, i));
    area_load(all.area);
    if (gets)
        blocks_model(&own, 0, seed_of(team, 0, 0, team->rank));
    if (call.ragged && call.wide)
        RUN_C(Scatterv, Iscatterv, MANY(all, root, GARBAGE, wide_counts, wide_displs), ONE(own, gets, instead), at, team->comm);
    else if (call.ragged)
        RUN(Scatterv, Iscatterv, MANY(all, root, GARBAGE, counts, displs), ONE(own, gets, instead), at, team->comm);
    else
        RUN(Scatter, Iscatter, ONE(all, root, GARBAGE), ONE(own, gets, instead), at, team->comm);
    area_finish(all.area);
    area_finish(own.area);
}

static inline void check_allgather(struct team *team, struct call call)
{
    call_begin(team, &call, "allgather");
    int sends = !call.in_place;
    struct blocks own = blocks_new(team, &call, call.send, team->rank, 1, 0);
    struct blocks all = blocks_new(team, &call, call.recv, 0, team->peers, 0);
    blocks_model(&own, 0, seed_of(team, team->side, team->rank, 0));
    area_load(own.area);
    if (call.in_place) {
        blocks_model(&all, team->rank, seed_of(team, team->side, team->rank, 0));
        area_load(all.area);
    }
    for (int i = 0; i < team->peers; i++)
        blocks_model(&all, i, seed_of(team, team->peer_side, i, 0));
    if (call.ragged && call.wide)
        RUN_C(Allgatherv, Iallgatherv, ONE(own, sends, MPI_IN_PLACE), MANY(all, 1, NULL, wide_counts, wide_displs), team->comm);
    else if (call.ragged)
        RUN(Allgatherv, Iallgatherv, ONE(own, sends, MPI_IN_PLACE), MANY(all, 1, NULL, counts, displs), team->comm);
    else if (call.wide)
        RUN_C(Allgather, Iallgather, ONE(own, sends, MPI_IN_PLACE), ONE(all, 1, NULL), team->comm);
    else
        RUN(Allgather, Iallgather, ONE(own, sends, MPI_IN_PLACE), ONE(all, 1, NULL), team->comm);
    area_finish(own.area);
    area_finish(all.area);
}

static inline void check_alltoall(struct team *team, struct call call)
{
    call_begin(team, &call, "alltoall");
    int sends = !call.in_place;
    struct blocks out = blocks_new(team, &call, call.send, 0, sends ? team->peers : 0, team->rank);
    struct blocks in = blocks_new(team, &call, call.recv, 0, team->peers, team->rank);
    struct blocks *source = sends ? &out : &in;
    for (int i = 0; i < team->peers; i++)
        blocks_model(source, i, seed_of(team, team->side, team->rank, i));
    area_load(source->area);
    for (int i = 0; i < team->peers; i++)
        blocks_model(&in, i, seed_of(team, team->peer_side, i, team->rank));
    if (call.ragged && call.wide)
        RUN_C(Alltoallv, Ialltoallv, MANY(out, sends, MPI_IN_PLACE, wide_counts, wide_displs),
              MANY(in, 1, NULL, wide_counts, wide_displs), team->comm);
    else if (call.ragged)
        RUN(Alltoallv, Ialltoallv, MANY(out, sends, MPI_IN_PLACE, counts, displs), MANY(in, 1, NULL, counts, displs), team->comm);
    else
        RUN(Alltoall, Ialltoall, ONE(out, sends, MPI_IN_PLACE), ONE(in, 1, NULL), team->comm);
    area_finish(out.area);
    area_finish(in.area);
}

/* The arguments of MPI_Alltoallw: each block has its own layout, and a displacement in bytes. */
struct mixed {
    struct area area;
    int counts[MAX_RANKS], displs[MAX_RANKS];
    MPI_Datatype types[MAX_RANKS];
};

/* Lays out a block for each peer, and models those that this rank sends, or else receives. */
static inline struct mixed mixed_new(const struct team *team, const struct call *call, int shift, int sent)
{
    size_t room = (size_t)call->count * 3;
    struct mixed mixed = {.area = area_new(room * team->peers)};
    for (int i = 0; i < team->peers; i++) {
        struct blocks one = blocks_new(team, call, &layouts[(i + shift) % LENGTH(layouts)], i, 1, team->rank);
        blocks_model(&one, 0, sent ? seed_of(team, team->side, team->rank, i) : seed_of(team, team->peer_side, i, team->rank));
        mixed.counts[i] = one.counts[0];
        mixed.displs[i] = (int)room * i;
        mixed.types[i] = one.layout->type;
        memcpy(mixed.area.model + room * i, one.area.model, (size_t)one.counts[0] * one.layout->extent);
        area_load(one.area);
        area_finish(one.area);
    }
    return mixed;
}

static inline void check_alltoallw(struct team *team, struct call call)
{
    call.ragged = 1;
    call_begin(team, &call, "alltoallw");
    struct mixed out = mixed_new(team, &call, !call.in_place, 1), in = mixed_new(team, &call, 0, 0);
    area_load(out.area);
    if (call.in_place) {
        memcpy(in.area.data, out.area.data, out.area.bytes);
        RUN(Alltoallw, Ialltoallw, MPI_IN_PLACE, NULL, NULL, NULL, in.area.data, in.counts, in.displs, in.types, team->comm);
    } else {
        RUN(Alltoallw, Ialltoallw, out.area.data, out.counts, out.displs, out.types, in.area.data, in.counts, in.displs,
            in.types, team->comm);
    }
    area_finish(out.area);
    area_finish(in.area);
}

static void (*const moving_checks[])(struct team *, struct call) = {
    check_bcast, check_gather, check_scatter, check_allgather, check_alltoall, check_alltoallw, check_barrier,
};

static inline void check_all_moving(struct team *team, struct call call)
{
    for (int i = 0; i < LENGTH(moving_checks); i++)
        moving_checks[i](team, call);
}

#endif
