/* Random nested datatypes against a flat type map: bounds, packing, messages, counts, decoding. */
#include "check.h"

enum { BLOCKS = 3, KINDS = 12, SEEDS = 240, GAP = 0xee };

struct entry {
    MPI_Aint at;
    int bytes;
};

/* A datatype and its model. Entries never overlap, so it can receive. */
struct type {
    MPI_Datatype handle;
    struct entry *entries;
    int length, named;
    MPI_Aint lb, ub;
};

static uint64_t state;

static int below(int bound)
{
    return random_below(&state, bound);
}

/* Appends `count` consecutive elements of `old` to the model. */
static void append(struct type *to, const struct type *old, int count, MPI_Aint at)
{
    for (; count > 0; count--, at += old->ub - old->lb) {
        if (!to->length || at + old->lb < to->lb)
            to->lb = at + old->lb;
        if (!to->length || at + old->ub > to->ub)
            to->ub = at + old->ub;
        to->entries = realloc(to->entries, sizeof *to->entries * (size_t)(to->length + old->length));
        CHECK(to->entries);
        for (int i = 0; i < old->length; i++)
            to->entries[to->length++] = (struct entry){at + old->entries[i].at, old->entries[i].bytes};
    }
}

static void discard(struct type *type)
{
    if (!type->named)
        OK(MPI_Type_free(&type->handle));
    free(type->entries);
}

static struct type random_leaf(void)
{
    const MPI_Datatype handles[] = {MPI_CHAR, MPI_SHORT, MPI_INT, MPI_DOUBLE, MPI_C_DOUBLE_COMPLEX};
    int which = below(LENGTH(handles));
    struct type leaf = {handles[which], test_alloc(sizeof(struct entry)), 1, 1, 0, 1 << which};
    leaf.entries->bytes = 1 << which;
    return leaf;
}

static struct type random_type(int depth);

/* It is resized, because libraries differ in how they pad a struct of resized members. */
static struct type random_struct(int depth)
{
    struct type new = {0};
    struct type members[BLOCKS];
    MPI_Datatype handles[BLOCKS], unsized;
    MPI_Aint places[BLOCKS], end = -below(40);
    int lengths[BLOCKS], count = 1 + below(BLOCKS);
    for (int i = 0; i < count; i++) {
        members[i] = random_type(below(depth));
        handles[i] = members[i].handle;
        lengths[i] = below(3) + !i;
        places[i] = end + below(2) * below(9) - members[i].lb;
        end = places[i] + members[i].lb + lengths[i] * (members[i].ub - members[i].lb);
        append(&new, &members[i], lengths[i], places[i]);
    }
    OK(MPI_Type_create_struct(count, lengths, places, handles, &unsized));
    OK(MPI_Type_create_resized(unsized, new.lb, new.ub - new.lb, &new.handle));
    OK(MPI_Type_free(&unsized));
    for (int i = 0; i < count; i++)
        discard(&members[i]);
    return new;
}

/* A subarray, or one rank's part of a distributed array, in two dimensions. */
static void random_array(struct type *new, const struct type *old, int distributed)
{
    int sizes[2], subsizes[2], starts[2], grid[2], place[2], kinds[2], arguments[2], blocks[2];
    int fortran = below(2), order = fortran ? MPI_ORDER_FORTRAN : MPI_ORDER_C;
    MPI_Aint extent = old->ub - old->lb;
    for (int d = 0; d < 2; d++) {
        sizes[d] = 2 + below(4);
        subsizes[d] = 1 + below(sizes[d]);
        starts[d] = below(sizes[d] - subsizes[d] + 1);
        grid[d] = 1 + below(2);
        place[d] = below(grid[d]);
        kinds[d] = below(2) ? MPI_DISTRIBUTE_CYCLIC : MPI_DISTRIBUTE_BLOCK;
        arguments[d] = MPI_DISTRIBUTE_DFLT_DARG;
        blocks[d] = kinds[d] == MPI_DISTRIBUTE_BLOCK ? (sizes[d] + grid[d] - 1) / grid[d] : 1;
        if (kinds[d] == MPI_DISTRIBUTE_CYCLIC && sizes[d] > 2 && below(2))
            arguments[d] = blocks[d] = 2;
    }
    for (int i = 0; i < sizes[0] * sizes[1]; i++) {
        int index[2] = {fortran ? i % sizes[0] : i / sizes[1], fortran ? i / sizes[0] : i % sizes[1]};
        int inside = 1;
        for (int d = 0; d < 2; d++)
            inside &= distributed ? index[d] / blocks[d] % grid[d] == place[d]
                                  : index[d] >= starts[d] && index[d] < starts[d] + subsizes[d];
        append(new, old, inside, i * extent);
    }
    MPI_Datatype array;
    if (distributed)
        OK(MPI_Type_create_darray(grid[0] * grid[1], place[0] * grid[1] + place[1], 2, sizes, kinds,
                                  arguments, grid, order, old->handle, &array));
    else
        OK(MPI_Type_create_subarray(2, sizes, subsizes, starts, order, old->handle, &array));
    MPI_Aint lb, whole;
    OK(MPI_Type_get_extent(array, &lb, &whole));
    CHECK_EQ(lb, 0);
    CHECK_EQ(whole, sizes[0] * sizes[1] * extent);
    /* The data starts at the element's lower bound, so the bounds move there to enclose it. */
    new->lb = old->lb;
    new->ub = old->lb + whole;
    OK(MPI_Type_create_resized(array, new->lb, whole, &new->handle));
    OK(MPI_Type_free(&array));
}

static struct type random_type(int depth)
{
    if (depth == 0)
        return random_leaf();
    int kind = below(KINDS);
    if (kind == KINDS - 1)
        return random_struct(depth);

    struct type new = {0}, old = random_type(depth - 1);
    MPI_Aint extent = old.ub - old.lb, bytes[BLOCKS];
    int count = 1 + below(BLOCKS), length = 1 + below(3), lengths[BLOCKS], places[BLOCKS];
    int sign = below(3) ? 1 : -1, stride = sign * (length + below(3)), first = below(BLOCKS);
    MPI_Aint byte_stride = stride * extent + sign * 16 * below(2);
    for (int i = 0; i < count; i++) {
        lengths[i] = kind == 3 || kind == 4 ? below(3) + !i : length;
        places[i] = kind < 3 ? i * stride : (first + i) % BLOCKS * 4 - 4 + below(2);
        bytes[i] = kind == 2 ? i * byte_stride : places[i] * extent;
    }
    switch (kind) {
    case 0: OK(MPI_Type_contiguous(length, old.handle, &new.handle)); count = 1; break;
    case 1: OK(MPI_Type_vector(count, length, stride, old.handle, &new.handle)); break;
    case 2: OK(MPI_Type_create_hvector(count, length, byte_stride, old.handle, &new.handle)); break;
    case 3: OK(MPI_Type_indexed(count, lengths, places, old.handle, &new.handle)); break;
    case 4: OK(MPI_Type_create_hindexed(count, lengths, bytes, old.handle, &new.handle)); break;
    case 5: OK(MPI_Type_create_indexed_block(count, length, places, old.handle, &new.handle)); break;
    case 6: OK(MPI_Type_create_hindexed_block(count, length, bytes, old.handle, &new.handle)); break;
    case 7:
        append(&new, &old, 1, 0);
        OK(MPI_Type_dup(old.handle, &new.handle));
        break;
    case 8:
        append(&new, &old, 1, 0);
        new.lb -= below(9);
        new.ub += below(9);
        OK(MPI_Type_create_resized(old.handle, new.lb, new.ub - new.lb, &new.handle));
        break;
    default: random_array(&new, &old, kind == 10);
    }
    for (int i = 0; kind < 7 && i < count; i++)
        append(&new, &old, lengths[i], bytes[i]);
    discard(&old);
    return new;
}

/* Makes an equal datatype from nothing but what decoding returns. Frees the one it is given. */
static MPI_Datatype rebuilt(MPI_Datatype type)
{
    int n[32], integers, addresses, types, combiner;
    MPI_Aint a[BLOCKS];
    MPI_Datatype parts[BLOCKS], new;
    OK(MPI_Type_get_envelope(type, &integers, &addresses, &types, &combiner));
    if (combiner == MPI_COMBINER_NAMED)
        return type;
    CHECK(integers <= LENGTH(n) && addresses <= BLOCKS && types <= BLOCKS);
    OK(MPI_Type_get_contents(type, integers, addresses, types, n, a, parts));
    OK(MPI_Type_free(&type));
    for (int i = 0; i < types; i++)
        parts[i] = rebuilt(parts[i]);
    MPI_Datatype old = parts[0];
    switch (combiner) {
    case MPI_COMBINER_DUP: OK(MPI_Type_dup(old, &new)); break;
    case MPI_COMBINER_CONTIGUOUS: OK(MPI_Type_contiguous(n[0], old, &new)); break;
    case MPI_COMBINER_VECTOR: OK(MPI_Type_vector(n[0], n[1], n[2], old, &new)); break;
    case MPI_COMBINER_HVECTOR: OK(MPI_Type_create_hvector(n[0], n[1], a[0], old, &new)); break;
    case MPI_COMBINER_INDEXED: OK(MPI_Type_indexed(n[0], n + 1, n + 1 + n[0], old, &new)); break;
    case MPI_COMBINER_HINDEXED: OK(MPI_Type_create_hindexed(n[0], n + 1, a, old, &new)); break;
    case MPI_COMBINER_STRUCT: OK(MPI_Type_create_struct(n[0], n + 1, a, parts, &new)); break;
    case MPI_COMBINER_RESIZED: OK(MPI_Type_create_resized(old, a[0], a[1], &new)); break;
    case MPI_COMBINER_INDEXED_BLOCK:
        OK(MPI_Type_create_indexed_block(n[0], n[1], n + 2, old, &new));
        break;
    case MPI_COMBINER_HINDEXED_BLOCK:
        OK(MPI_Type_create_hindexed_block(n[0], n[1], a, old, &new));
        break;
    case MPI_COMBINER_SUBARRAY:
        OK(MPI_Type_create_subarray(n[0], n + 1, n + 3, n + 5, n[7], old, &new));
        break;
    case MPI_COMBINER_DARRAY:
        OK(MPI_Type_create_darray(n[0], n[1], n[2], n + 3, n + 5, n + 7, n + 9, n[11], old, &new));
        break;
    default: FAIL("unknown combiner %d", combiner);
    }
    for (int i = 0; i < types; i++) {
        OK(MPI_Type_get_envelope(parts[i], &integers, &addresses, n, &combiner));
        if (combiner != MPI_COMBINER_NAMED)
            OK(MPI_Type_free(&parts[i]));
    }
    return new;
}

/* Returns the size. */
static int check_bounds(const struct type *type)
{
    MPI_Aint lb, extent, low = type->ub, high = type->lb;
    int reported, bytes = 0;
    for (const struct entry *it = type->entries; it < type->entries + type->length; it++) {
        bytes += it->bytes;
        low = it->at < low ? it->at : low;
        high = it->at + it->bytes > high ? it->at + it->bytes : high;
    }
    OK(MPI_Type_size(type->handle, &reported));
    CHECK_EQ(reported, bytes);
    OK(MPI_Type_get_extent(type->handle, &lb, &extent));
    CHECK_EQ(lb, type->lb);
    CHECK_EQ(extent, type->ub - type->lb);
    OK(MPI_Type_get_true_extent(type->handle, &lb, &extent));
    if (is_skein()) {
        CHECK_EQ(lb, low);
        CHECK_EQ(extent, high - low);
    }
    return bytes;
}

/* Fills an array with gaps, then lays the first `elements` of a stream into it. Returns their size. */
static int scatter(const struct type *type, int count, char *array, const char *stream, int elements)
{
    MPI_Aint extent = type->ub - type->lb;
    int used = 0;
    memset(array, GAP, (size_t)(count * extent));
    for (int i = 0; i < elements; i++) {
        struct entry it = type->entries[i % type->length];
        memcpy(array - type->lb + i / type->length * extent + it.at, stream + used, (size_t)it.bytes);
        used += it.bytes;
    }
    return used;
}

static void check_transfers(const struct type *type, int each, int count)
{
    int bytes = each * count, all = count * type->length, position = 0, got;
    int next = (rank + 1) % size, previous = (rank + size - 1) % size;
    size_t span = (size_t)(count * (type->ub - type->lb));
    char *stream = test_alloc((size_t)bytes), *packed = test_alloc((size_t)bytes);
    char *model = test_alloc(span), *array = test_alloc(span);
    char *from = model - type->lb, *to = array - type->lb;
    MPI_Datatype handle = type->handle;
    MPI_Status status;
    fill_pattern(stream, (size_t)bytes, state);
    scatter(type, count, model, stream, all);

    OK(MPI_Pack(from, count, handle, packed, bytes, &position, MPI_COMM_WORLD));
    CHECK_EQ(position, bytes);
    CHECK(!memcmp(packed, stream, (size_t)bytes));

    position = 0;
    memset(array, GAP, span);
    OK(MPI_Unpack(stream, bytes, &position, to, count, handle, MPI_COMM_WORLD));
    CHECK_EQ(position, bytes);
    CHECK(!memcmp(array, model, span));

    memset(array, GAP, span);
    OK(MPI_Sendrecv(from, count, handle, next, 0, to, count, handle, previous, 0, MPI_COMM_WORLD, &status));
    CHECK(!memcmp(array, model, span));

    memset(packed, 0, (size_t)bytes);
    OK(MPI_Sendrecv(from, count, handle, next, 1, packed, bytes, MPI_PACKED, previous, 1, MPI_COMM_WORLD, &status));
    CHECK(!memcmp(packed, stream, (size_t)bytes));

    /* A shorter message fills only the first elements. */
    int elements = below(all + 1), sent = scatter(type, count, model, stream, elements);
    memset(array, GAP, span);
    OK(MPI_Sendrecv(stream, sent, MPI_PACKED, next, 2, to, count, handle, previous, 2, MPI_COMM_WORLD, &status));
    CHECK(!memcmp(array, model, span));
    OK(MPI_Get_count(&status, handle, &got));
    CHECK_EQ(got, sent % each ? MPI_UNDEFINED : sent / each);
    /* MPICH miscounts the elements of some nested types. */
    if (is_skein()) {
        OK(MPI_Get_elements(&status, handle, &got));
        CHECK_EQ(got, elements);
        OK(MPI_Status_set_elements(&status, handle, all - 1));
        OK(MPI_Get_count(&status, MPI_BYTE, &got));
        CHECK_EQ(got, bytes - type->entries[type->length - 1].bytes);
    }
    free(stream), free(packed), free(model), free(array);
}

int main(int argc, char **argv)
{
    test_init(&argc, &argv);
    for (int seed = 0; seed < SEEDS; seed++) {
        CONTEXT("seed %d", seed);
        state = (uint64_t)seed;
        struct type type = random_type(1 + seed % 4);
        if (seed / 4 % 2)
            type.handle = rebuilt(type.handle);
        OK(MPI_Type_commit(&type.handle));
        int each = check_bounds(&type);
        /* Some messages are long enough to travel in pieces. */
        check_transfers(&type, each, seed % 15 ? 1 + below(4) : 1 + 150000 / each);
        discard(&type);
    }
    return test_finish();
}
