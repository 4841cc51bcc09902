/* The collectives that reduce, each run once and compared with a naive model. */
#ifndef COLL_REDUCE_H
#define COLL_REDUCE_H

#include "coll_call.h"

#include <stddef.h>

/* An operation on a datatype. `fill` and `apply` write an element's fields and leave its holes. */
struct reduction {
    size_t extent;
    void (*fill)(void *element, uint64_t bits);
    MPI_User_function *apply;
    MPI_Datatype type;
    MPI_Op op;
};

/* Defines fill_NAME, which sets `x` from `bits`, and apply_NAME, which does `y = x op y`. */
#define REDUCTION(name, T, set, combine) \
    static inline void fill_##name(void *element, uint64_t bits) \
    { \
        T *x = element; \
        set; \
    } \
    static inline void apply_##name(void *in, void *inout, int *count, MPI_Datatype *type) \
    { \
        const T *x = in; \
        T *y = inout; \
        (void)type; \
        CHECK(((uintptr_t)in | (uintptr_t)inout) % _Alignof(T) == 0 || !is_skein()); \
        for (int i = 0; i < *count; i++, x++, y++) { \
            combine; \
        } \
    }

typedef struct { double value; int index; } double_int;
typedef struct { short value; int index; } short_int;
typedef struct { int first, hole, second; } strided;
/* The maps t -> scale * t + shift compose associatively, but their order matters. */
typedef struct { uint32_t scale, shift; } map;
typedef struct { char hole; uint16_t scale; double gap; uint64_t shift; char tail; } sparse_map;

#define KEEP_IF(better) \
    if (better || (x->value == y->value && x->index < y->index)) \
        y->value = x->value, y->index = x->index

REDUCTION(sum, int, *x = (int)(bits % 2001) - 1000, *y += *x)
REDUCTION(bxor, uint8_t, *x = (uint8_t)bits, *y ^= *x)
REDUCTION(max, double, *x = (double)(int)bits, *y = *x > *y ? *x : *y)
REDUCTION(maxloc, double_int, x->value = bits % 3; x->index = bits >> 40, KEEP_IF(x->value > y->value))
REDUCTION(minloc, short_int, x->value = bits % 3; x->index = bits >> 40, KEEP_IF(x->value < y->value))
REDUCTION(map, map, x->scale = bits | 1; x->shift = bits >> 32,
          y->shift = x->scale * y->shift + x->shift; y->scale *= x->scale)
REDUCTION(sparse_map, sparse_map, x->scale = bits | 1; x->shift = bits >> 48,
          y->shift = (x->scale * y->shift + x->shift) & 0xffff; y->scale = (uint32_t)y->scale * x->scale)
REDUCTION(strided, strided, x->first = bits % 99; x->second = bits >> 50,
          y->first += x->first; y->second += x->second)

enum { SUM, BXOR, MAX, MAXLOC, MINLOC, MAP, SPARSE_MAP, USER_SUM, STRIDED_SUM, REDUCTIONS };
static struct reduction reductions[REDUCTIONS];

#define DESCRIBE(name, T, type, op) (struct reduction){sizeof(T), fill_##name, apply_##name, type, op}

static inline MPI_Op user_op(MPI_User_function *function, int commutes)
{
    MPI_Op op;
    OK(MPI_Op_create(function, commutes, &op));
    return op;
}

static inline void reductions_init(void)
{
    MPI_Datatype pair, fields, sparse, ends, types[] = {MPI_UINT16_T, MPI_UINT64_T};
    MPI_Aint places[] = {offsetof(sparse_map, scale), offsetof(sparse_map, shift)};
    OK(MPI_Type_contiguous(2, MPI_UINT32_T, &pair));
    OK(MPI_Type_create_struct(2, (int[]){1, 1}, places, types, &fields));
    OK(MPI_Type_create_resized(fields, 0, sizeof(sparse_map), &sparse));
    OK(MPI_Type_vector(2, 1, 2, MPI_INT, &ends));
    OK(MPI_Type_commit(&pair));
    OK(MPI_Type_commit(&sparse));
    OK(MPI_Type_commit(&ends));
    reductions[SUM] = DESCRIBE(sum, int, MPI_INT, MPI_SUM);
    reductions[BXOR] = DESCRIBE(bxor, uint8_t, MPI_BYTE, MPI_BXOR);
    reductions[MAX] = DESCRIBE(max, double, MPI_DOUBLE, MPI_MAX);
    reductions[MAXLOC] = DESCRIBE(maxloc, double_int, MPI_DOUBLE_INT, MPI_MAXLOC);
    reductions[MINLOC] = DESCRIBE(minloc, short_int, MPI_SHORT_INT, MPI_MINLOC);
    reductions[MAP] = DESCRIBE(map, map, pair, user_op(apply_map, 0));
    reductions[SPARSE_MAP] = DESCRIBE(sparse_map, sparse_map, sparse, user_op(apply_sparse_map, 0));
    reductions[USER_SUM] = DESCRIBE(sum, int, MPI_INT, user_op(apply_sum, 1));
    /* The standard does not ask for predefined operations on derived datatypes. */
    reductions[STRIDED_SUM] = DESCRIBE(strided, strided, ends, is_skein() ? MPI_SUM : user_op(apply_strided, 1));
}

/* Writes elements `first` to `first + count` of the vector of rank `from` of `side`. */
static inline void write_vector(unsigned char *to, const struct team *team, const struct call *call,
                                int side, int from, int first, int count)
{
    uint64_t seed = seed_of(team, side, from, 0);
    for (int i = 0; i < count; i++) {
        uint64_t state = seed + (uint64_t)(first + i);
        call->reduction->fill(to + i * call->reduction->extent, random_next(&state));
    }
}

/* Models a part of the reduction of the first `ranks` peers' vectors, from the right. */
static inline void model_result(struct area result, const struct team *team, const struct call *call,
                                int ranks, int first, int count)
{
    unsigned char *operand = test_alloc(count * call->reduction->extent);
    write_vector(result.model, team, call, team->peer_side, ranks - 1, first, count);
    for (int from = ranks - 2; from >= 0; from--) {
        write_vector(operand, team, call, team->peer_side, from, first, count);
        call->reduction->apply(operand, result.model, &count, NULL);
    }
    free(operand);
}

/* A call's two buffers, with this rank's vector loaded in one of them. */
struct vectors {
    struct area in, out;
    void *sendbuf;
};

static inline struct vectors vectors_new(const struct team *team, const struct call *call,
                                         int in_place, int count, int result_count)
{
    size_t extent = call->reduction->extent;
    struct vectors v = {.in = area_new(in_place ? 0 : count * extent),
                        .out = area_new((in_place ? count : result_count) * extent)};
    struct area loaded = in_place ? v.out : v.in;
    write_vector(loaded.model, team, call, team->side, team->rank, 0, count);
    area_load(loaded);
    v.sendbuf = in_place ? MPI_IN_PLACE : v.in.data;
    return v;
}

static inline void vectors_finish(struct vectors v)
{
    area_finish(v.in);
    area_finish(v.out);
}

#define OPERATION call.reduction->type, call.reduction->op

static inline void check_reduce(struct team *team, struct call call)
{
    call_begin(team, &call, "reduce");
    int root = is_root(team, &call), at = root_argument(team, &call);
    struct vectors v = vectors_new(team, &call, root && call.in_place, call.count, call.count);
    void *sendbuf = is_member(team, &call) ? v.sendbuf : GARBAGE, *recvbuf = root ? v.out.data : NULL;
    if (root)
        model_result(v.out, team, &call, team->peers, 0, call.count);
    if (call.wide)
        RUN_C(Reduce, Ireduce, sendbuf, recvbuf, call.count, OPERATION, at, team->comm);
    else
        RUN(Reduce, Ireduce, sendbuf, recvbuf, call.count, OPERATION, at, team->comm);
    vectors_finish(v);
}

static inline void check_allreduce(struct team *team, struct call call)
{
    call_begin(team, &call, "allreduce");
    struct vectors v = vectors_new(team, &call, call.in_place, call.count, call.count);
    model_result(v.out, team, &call, team->peers, 0, call.count);
    if (call.wide)
        RUN_C(Allreduce, Iallreduce, v.sendbuf, v.out.data, call.count, OPERATION, team->comm);
    else
        RUN(Allreduce, Iallreduce, v.sendbuf, v.out.data, call.count, OPERATION, team->comm);
    vectors_finish(v);
}

static inline void check_reduce_scatter(struct team *team, struct call call)
{
    /* MPICH gets this wrong for an operation that does not commute, on a datatype with holes. */
    if (!is_skein() && call.reduction == &reductions[SPARSE_MAP])
        return;
    call_begin(team, &call, "reduce_scatter");
    /* Both groups of an intercommunicator must be able to share the vector out evenly. */
    int unit = team->size * (team->inter ? team->peers : 1);
    int total = (call.count + unit - 1) / unit * unit, first = 0;
    int counts[team->size];
    MPI_Count wide_counts[team->size];
    uint64_t seed = seed_of(team, team->side, 0, 1);
    for (int i = 0, left = total; i < team->size; left -= counts[i++]) {
        int ragged = i == team->size - 1 ? left : random_below(&seed, 4) ? random_below(&seed, left / 2 + 1) : 0;
        wide_counts[i] = counts[i] = call.ragged ? ragged : total / team->size;
        first += i < team->rank ? counts[i] : 0;
    }
    int own = counts[team->rank];
    struct vectors v = vectors_new(team, &call, call.in_place, total, own);
    model_result(v.out, team, &call, team->peers, first, own);
    if (call.ragged && call.wide)
        RUN_C(Reduce_scatter, Ireduce_scatter, v.sendbuf, v.out.data, wide_counts, OPERATION, team->comm);
    else if (call.ragged)
        RUN(Reduce_scatter, Ireduce_scatter, v.sendbuf, v.out.data, counts, OPERATION, team->comm);
    else
        RUN(Reduce_scatter_block, Ireduce_scatter_block, v.sendbuf, v.out.data, own, OPERATION, team->comm);
    /* In place, what follows the result is undefined. */
    size_t end = own * call.reduction->extent;
    memcpy(v.out.model + end, v.out.data + end, v.out.bytes - end);
    vectors_finish(v);
}

static inline void check_scan(struct team *team, struct call call)
{
    if (team->inter)
        return;
    call_begin(team, &call, "scan");
    struct vectors v = vectors_new(team, &call, call.in_place, call.count, call.count);
    model_result(v.out, team, &call, team->rank + 1, 0, call.count);
    RUN(Scan, Iscan, v.sendbuf, v.out.data, call.count, OPERATION, team->comm);
    vectors_finish(v);
}

static inline void check_exscan(struct team *team, struct call call)
{
    if (team->inter)
        return;
    call_begin(team, &call, "exscan");
    struct vectors v = vectors_new(team, &call, call.in_place, call.count, call.count);
    if (team->rank > 0)
        model_result(v.out, team, &call, team->rank, 0, call.count);
    RUN(Exscan, Iexscan, v.sendbuf, v.out.data, call.count, OPERATION, team->comm);
    vectors_finish(v);
}

static void (*const reducing_checks[])(struct team *, struct call) = {
    check_reduce, check_allreduce, check_reduce_scatter, check_scan, check_exscan,
};

static inline void check_all_reducing(struct team *team, struct call call)
{
    for (int i = 0; i < LENGTH(reducing_checks); i++)
        reducing_checks[i](team, call);
}

#endif
