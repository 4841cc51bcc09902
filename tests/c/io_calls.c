/* The file calls one by one: pointers, views, sizes, atomic mode, representations and errors. */
#include "check.h"

#define WORLD MPI_COMM_WORLD

static const char NAME[] = "calls";
static MPI_File file;
static MPI_Status status;

static void create(void)
{
    int mode = MPI_MODE_CREATE | MPI_MODE_EXCL | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE;
    OK(MPI_File_open(WORLD, NAME, mode, MPI_INFO_NULL, &file));
}

static void view(MPI_Offset start, MPI_Datatype etype, MPI_Datatype filetype, const char *datarep)
{
    OK(MPI_File_set_view(file, start, etype, filetype, datarep, MPI_INFO_NULL));
}

static void finish(void)
{
    OK(MPI_File_close(&file));
    CHECK(file == MPI_FILE_NULL);
    OK(MPI_Barrier(WORLD));
}

static MPI_Offset asked(int (*ask)(MPI_File, MPI_Offset *))
{
    MPI_Offset answer = -1;
    OK(ask(file, &answer));
    return answer;
}

static int moved(MPI_Datatype type)
{
    int count = -1;
    OK(MPI_Get_count(&status, type, &count));
    return count;
}

/* Of every three ints in the rank's own part, it sees the first two. */
static void own_pointer(void)
{
    int out[6] = {1, 2, 3, 4, 5, 6}, in[8] = {0}, bytes;
    char datarep[MPI_MAX_DATAREP_STRING];
    MPI_Datatype pair, tile, etype;
    MPI_Offset offset;
    create();
    OK(MPI_Type_contiguous(2, MPI_INT, &pair));
    OK(MPI_Type_create_resized(pair, 0, 12, &tile));
    OK(MPI_Type_commit(&tile));
    view(36 * rank, MPI_INT, tile, "native");
    OK(MPI_Type_free(&pair));
    OK(MPI_Type_free(&tile));
    OK(MPI_File_get_view(file, &offset, &etype, &tile, datarep));
    OK(MPI_Type_size(tile, &bytes));
    OK(MPI_Type_free(&tile));
    CHECK(offset == 36 * rank && etype == MPI_INT && bytes == 8 && !strcmp(datarep, "native"));

    OK(MPI_File_write(file, out, 3, MPI_INT, &status));
    OK(MPI_File_write_all_begin(file, out + 3, 3, MPI_INT));
    OK(MPI_File_write_all_end(file, out + 3, &status));
    CHECK(moved(MPI_INT) == 3 && asked(MPI_File_get_position) == 6);
    OK(MPI_File_get_byte_offset(file, 3, &offset));
    CHECK_EQ(offset, 36 * rank + 16);
    OK(MPI_File_sync(file));
    OK(MPI_Barrier(WORLD));
    OK(MPI_File_seek(file, -4, MPI_SEEK_CUR));
    OK(MPI_File_read(file, in, 2, MPI_INT, &status));
    CHECK(in[0] == 3 && in[1] == 4);
    OK(MPI_File_seek(file, -1, MPI_SEEK_END));
    CHECK_EQ(asked(MPI_File_get_position), 6 * (size - rank) - 1);
    OK(MPI_File_read(file, in, 8, MPI_INT, &status));
    CHECK(in[0] == 6 && (!is_skein() || moved(MPI_INT) == 1));

    CHECK_EQ(asked(MPI_File_get_size), 36 * size - 4);
    OK(MPI_Barrier(WORLD));
    OK(MPI_File_set_size(file, 8));
    OK(MPI_File_preallocate(file, 4));
    CHECK_EQ(asked(MPI_File_get_size), 8);
    OK(MPI_Barrier(WORLD));
    OK(MPI_File_preallocate(file, 5000));
    CHECK_EQ(asked(MPI_File_get_size), 5000);
    view(0, MPI_INT, MPI_INT, "native");
    OK(MPI_File_read_all(file, in, 3, MPI_INT, &status));
    CHECK(in[0] == 1 && in[1] == 2 && in[2] == 0);
    finish();
}

static void shared_pointer(void)
{
    enum { EACH = 20 };
    int ordered = size * (size + 1) / 2, all = ordered + EACH * size;
    int *in = test_alloc(all * sizeof *in), *next = test_alloc(size * sizeof *next);
    MPI_Request request;
    create();
    view(5, MPI_INT, MPI_INT, "native");
    for (int at = 0; at <= rank; at++)
        in[at] = rank * (rank + 1) / 2 + at;
    OK(MPI_File_write_ordered(file, in, rank + 1, MPI_INT, &status));
    CHECK_EQ(moved(MPI_INT), rank + 1);
    OK(MPI_Barrier(WORLD));
    for (int at = 0; at < EACH; at += 2) {
        int first = rank * EACH + at, second = first + 1;
        OK(MPI_File_write_shared(file, &first, 1, MPI_INT, &status));
        OK(MPI_File_iwrite_shared(file, &second, 1, MPI_INT, &request));
        OK(MPI_Wait(&request, &status));
    }
    OK(MPI_Barrier(WORLD));
    CHECK(asked(MPI_File_get_position_shared) == all && asked(MPI_File_get_position) == 0);
    OK(MPI_File_read_at(file, 0, in, all, MPI_INT, &status));
    for (int at = 0; at < all; at++)
        CHECK(at < ordered ? in[at] == at : in[at] % EACH == next[in[at] / EACH]++);

    OK(MPI_Barrier(WORLD));
    OK(MPI_File_seek_shared(file, -all, MPI_SEEK_END));
    OK(MPI_File_read_ordered_begin(file, in, 1, MPI_INT));
    OK(MPI_File_read_ordered_end(file, in, &status));
    CHECK_EQ(in[0], rank);
    OK(MPI_File_seek_shared(file, -size, MPI_SEEK_CUR));
    OK(MPI_File_read_shared(file, in, 1, MPI_INT, &status));
    int bits = 1 << in[0];
    OK(MPI_Allreduce(MPI_IN_PLACE, &bits, 1, MPI_INT, MPI_BOR, WORLD));
    CHECK_EQ(bits, (1 << size) - 1);

    /* A second handle appends in sequence. */
    MPI_File first = file;
    int mode = MPI_MODE_WRONLY | MPI_MODE_APPEND | MPI_MODE_SEQUENTIAL;
    OK(MPI_File_open(WORLD, NAME, mode, MPI_INFO_NULL, &file));
    view(MPI_DISPLACEMENT_CURRENT, MPI_INT, MPI_INT, "native");
    CHECK_CLASS(MPI_File_seek(file, 0, MPI_SEEK_SET), MPI_ERR_UNSUPPORTED_OPERATION);
    OK(MPI_File_write_ordered(file, &rank, 1, MPI_INT, &status));
    finish();
    file = first;
    OK(MPI_File_read_at(file, all, in, size, MPI_INT, &status));
    for (int at = 0; at < size; at++)
        CHECK_EQ(in[at], at);
    finish();
    free(in), free(next);
}

/* Long enough to go on in the background. */
static void long_requests(void)
{
    enum { BYTES = 1 << 20 };
    char *out = test_alloc(BYTES), *in = test_alloc(BYTES);
    MPI_Request request;
    int done = 0;
    create();
    fill_pattern(out, BYTES, rank);
    OK(MPI_File_iwrite_at_all(file, rank * BYTES, out, BYTES, MPI_BYTE, &request));
    OK(MPI_Wait(&request, &status));
    OK(MPI_Barrier(WORLD));
    OK(MPI_File_iread_at(file, (rank + 1) % size * BYTES, in, BYTES, MPI_BYTE, &request));
    while (!done)
        OK(MPI_Test(&request, &done, &status));
    CHECK_EQ(moved(MPI_BYTE), BYTES);
    CHECK_PATTERN(in, BYTES, (rank + 1) % size);
    finish();
    free(out), free(in);
}

/* All write the same distant bytes, and nobody may see a mixture. */
static void atomic_mode(void)
{
    char bytes[32];
    MPI_Datatype far;
    int flag = -1;
    create();
    OK(MPI_Type_vector(sizeof bytes, 1, 5000, MPI_BYTE, &far));
    OK(MPI_Type_commit(&far));
    view(0, MPI_BYTE, far, "native");
    OK(MPI_Type_free(&far));
    OK(MPI_File_get_atomicity(file, &flag));
    CHECK_EQ(flag, 0);
    OK(MPI_File_set_atomicity(file, 1));
    OK(MPI_File_get_atomicity(file, &flag));
    CHECK_EQ(flag, 1);
    for (int round = 0; round < 30; round++) {
        memset(bytes, round * size + rank, sizeof bytes);
        OK((round % 4 ? MPI_File_write_at : MPI_File_write_at_all)(file, 0, bytes, sizeof bytes,
                                                                   MPI_BYTE, &status));
        OK(MPI_File_read_at(file, 0, bytes, sizeof bytes, MPI_BYTE, &status));
        CHECK(!memcmp(bytes, bytes + 1, sizeof bytes - 1));
    }
    finish();
}

/* A long takes 4 bytes there, so the view shrinks too. */
static void external32(void)
{
    long out[2] = {0x01020300 + rank, -2}, in[3] = {0, 0, 7};
    unsigned char bytes[4];
    MPI_Datatype turns;
    MPI_Aint extent;
    create();
    OK(MPI_Type_vector(2, 1, size, MPI_LONG, &turns));
    OK(MPI_Type_commit(&turns));
    view(4 * rank, MPI_LONG, turns, "external32");
    OK(MPI_File_get_type_extent(file, turns, &extent));
    CHECK_EQ(extent, 4 * (size + 1));
    OK(MPI_Type_free(&turns));
    OK(MPI_File_write_all(file, out, 2, MPI_LONG, &status));
    CHECK(moved(MPI_LONG) == 2 && asked(MPI_File_get_size) == 8 * size);
    OK(MPI_File_read_at_all(file, 0, in, 3, MPI_LONG, &status));
    CHECK(in[0] == out[0] && in[1] == -2);
    CHECK(rank < size - 1 || (moved(MPI_LONG) == 2 && in[2] == 7));
    out[0] = 1L << 40;
    CHECK_CLASS(MPI_File_write_at(file, 0, out, 1, MPI_LONG, &status), MPI_ERR_CONVERSION);
    view(0, MPI_BYTE, MPI_BYTE, "native");
    OK(MPI_File_read_at(file, 4 * rank, bytes, 4, MPI_BYTE, &status));
    CHECK(bytes[0] == 1 && bytes[1] == 2 && bytes[2] == 3 && bytes[3] == rank);
    finish();
}

/* A representation of ints as single bytes. */
static int narrow(void *user, MPI_Datatype type, int count, void *stored, MPI_Offset at, void *extra)
{
    CHECK(type == MPI_INT && extra == &status);
    for (int index = 0; index < count; index++) {
        if (((int *)user)[at + index] > 127)
            return MPI_ERR_OTHER;
        ((char *)stored)[index] = (char)((int *)user)[at + index];
    }
    return MPI_SUCCESS;
}

static int widen(void *user, MPI_Datatype type, int count, void *stored, MPI_Offset at, void *extra)
{
    CHECK(type == MPI_INT && extra == &status);
    for (int index = 0; index < count; index++)
        ((int *)user)[at + index] = ((char *)stored)[index];
    return MPI_SUCCESS;
}

static int one_byte(MPI_Datatype type, MPI_Aint *extent, void *extra)
{
    CHECK(type == MPI_INT && extra == &status);
    *extent = 1;
    return MPI_SUCCESS;
}

static void user_representation(void)
{
    int out[3] = {rank, 50, 100}, in[3] = {-1, -1, -1};
    OK(MPI_Register_datarep("narrow", widen, narrow, one_byte, &status));
    CHECK_CLASS(MPI_Register_datarep("narrow", widen, narrow, one_byte, 0), MPI_ERR_DUP_DATAREP);
    create();
    view(0, MPI_INT, MPI_INT, "narrow");
    OK(MPI_File_write_ordered(file, out, 3, MPI_INT, &status));
    CHECK_EQ(asked(MPI_File_get_size), 3 * size);
    OK(MPI_File_read_at_all(file, 3 * rank, in, 3, MPI_INT, &status));
    CHECK(moved(MPI_INT) == 3 && !memcmp(in, out, sizeof in));
    out[1] = rank == size - 1 ? 1000 : 0;
    CHECK_CLASS(MPI_File_write_all(file, out, 3, MPI_INT, &status), MPI_ERR_CONVERSION);
    finish();
}

/* Sets a view of two blocks of ints, and gives the class of the outcome. */
static int view_blocks(int first, int first_length, int second, int as_etype)
{
    MPI_Datatype type;
    OK(MPI_Type_indexed(2, (int[]){first_length, 1}, (int[]){first, second}, MPI_INT, &type));
    OK(MPI_Type_commit(&type));
    int code = MPI_File_set_view(file, 0, as_etype ? type : MPI_INT, type, "native", MPI_INFO_NULL);
    OK(MPI_Type_free(&type));
    return test_class(code);
}

/* What the standard leaves open or forbids, and other MPI libraries agree on. */
static void customs(void)
{
    int out[4] = {1, 2, 3, 4}, in[8] = {0};
    MPI_Request request;
    create();
    OK(MPI_File_write_at_all(file, 0, out, rank ? 0 : 4, MPI_INT, &status));
    OK(MPI_Barrier(WORLD));
    for (int as_etype = 0; as_etype < 2; as_etype++) {
        CHECK_EQ(view_blocks(-2, 1, 2, as_etype), MPI_ERR_IO);
        CHECK_EQ(view_blocks(3, 1, 0, as_etype), MPI_ERR_IO);
        CHECK_EQ(view_blocks(0, 3, 1, as_etype), MPI_ERR_IO);
    }

    CHECK_CLASS(MPI_File_write(file, out, 0, MPI_DATATYPE_NULL, &status), MPI_ERR_TYPE);

    /* The pointer passes all that a read asks for, except in the simplest case. */
    CHECK_EQ(view_blocks(0, 1, 2, 0), MPI_SUCCESS);
    OK(MPI_File_read(file, in, 8, MPI_INT, &status));
    OK(MPI_File_read_all_begin(file, in, 8, MPI_INT));
    OK(MPI_File_write_all_end(file, in, &status));
    CHECK_EQ(asked(MPI_File_get_position), 16);
    view(0, MPI_INT, MPI_INT, "native");
    OK(MPI_File_read(file, in, 8, MPI_INT, &status));
    CHECK_EQ(asked(MPI_File_get_position), 4);
    OK(MPI_File_iread(file, in, 8, MPI_INT, &request));
    OK(MPI_Wait(&request, &status));
    CHECK_EQ(asked(MPI_File_get_position), 12);

    MPI_File first = file;
    OK(MPI_File_open(WORLD, NAME, MPI_MODE_RDONLY | 1 << 20, MPI_INFO_NULL, &file));
    CHECK_EQ(view_blocks(3, 1, 0, 0), MPI_ERR_IO);
    CHECK_EQ(view_blocks(0, 3, 1, 0), MPI_SUCCESS);
    OK(MPI_File_read_all(file, in, 4, MPI_INT, &status));
    CHECK(!is_skein() || !memcmp(in, (int[]){1, 2, 3, 2}, 4 * sizeof *in));
    finish();
    OK(MPI_File_open(WORLD, ".", MPI_MODE_RDONLY, MPI_INFO_NULL, &file));
    CHECK(MPI_File_read(file, in, 1, MPI_INT, &status) != MPI_SUCCESS);
    finish();
    int mode = MPI_MODE_WRONLY | MPI_MODE_SEQUENTIAL | MPI_MODE_DELETE_ON_CLOSE;
    OK(MPI_File_open(WORLD, NAME, mode, MPI_INFO_NULL, &file));
    OK(MPI_File_preallocate(file, 100));
    finish();
    /* It has been deleted already. */
    file = first;
    finish();
}

static int handled;
static MPI_File handled_file;

static void handler(MPI_File *failed, int *code, ...)
{
    handled = test_class(*code), handled_file = *failed;
}

#define OPENING(name, mode) MPI_File_open(WORLD, name, mode, MPI_INFO_NULL, &other)

static void errors(void)
{
    MPI_File other;
    MPI_Errhandler own, found;
    MPI_Group group;
    int value = 0, last = rank == size - 1;
    CHECK_CLASS(OPENING(NAME, MPI_MODE_RDONLY), MPI_ERR_NO_SUCH_FILE);
    CHECK_CLASS(MPI_File_delete(NAME, MPI_INFO_NULL), MPI_ERR_NO_SUCH_FILE);
    CHECK_CLASS(OPENING(NAME, MPI_MODE_RDONLY | MPI_MODE_CREATE), MPI_ERR_AMODE);
    CHECK_CLASS(OPENING(NAME, MPI_MODE_RDONLY | MPI_MODE_RDWR), MPI_ERR_AMODE);
    OK(MPI_Barrier(WORLD));
    create();
    int code = OPENING(NAME, MPI_MODE_RDWR | MPI_MODE_CREATE | MPI_MODE_EXCL);
    CHECK(is_skein() ? test_class(code) == MPI_ERR_FILE_EXISTS : code != MPI_SUCCESS);
    CHECK_CLASS(MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "none", MPI_INFO_NULL),
                MPI_ERR_UNSUPPORTED_DATAREP);
    CHECK_CLASS(MPI_File_read_at(file, -1, &value, 1, MPI_INT, &status), MPI_ERR_ARG);
    CHECK_CLASS(MPI_File_seek(file, -1, MPI_SEEK_SET), MPI_ERR_ARG);
    CHECK_CLASS(MPI_File_sync(MPI_FILE_NULL), MPI_ERR_FILE);
    CHECK_CLASS(MPI_File_read_all_end(file, &value, &status), MPI_ERR_IO);
    if (is_skein()) {
        /* One rank's mistake is every rank's error. */
        CHECK_CLASS(OPENING(last ? "." : NAME, MPI_MODE_RDWR), MPI_ERR_BAD_FILE);
        CHECK_CLASS(MPI_File_write_at_all(file, -last, &value, 1, MPI_INT, &status), MPI_ERR_ARG);
        CHECK_CLASS(MPI_File_write_all(file, &value, -last, MPI_INT, &status), MPI_ERR_COUNT);
        CHECK_CLASS(MPI_File_write_ordered(file, &value, 1, last ? MPI_DATATYPE_NULL : MPI_INT,
                                           &status), MPI_ERR_TYPE);
        CHECK_CLASS(MPI_File_set_view(file, 0, MPI_INT, last ? MPI_SHORT : MPI_INT, "native",
                                      MPI_INFO_NULL), MPI_ERR_ARG);
        CHECK_CLASS(MPI_File_set_size(file, rank), size > 1 ? MPI_ERR_NOT_SAME : MPI_SUCCESS);
        CHECK_EQ(asked(MPI_File_get_size), 0);
    }

    /* A file inherits the handler of MPI_FILE_NULL. */
    OK(MPI_File_create_errhandler(handler, &own));
    OK(MPI_File_set_errhandler(MPI_FILE_NULL, own));
    code = OPENING("absent", MPI_MODE_RDONLY);
    CHECK(handled == MPI_ERR_NO_SUCH_FILE && handled_file == MPI_FILE_NULL);
    CHECK(test_class(code) == handled || !is_skein());
    OK(OPENING(NAME, MPI_MODE_RDONLY));
    OK(MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_RETURN));
    OK(MPI_Errhandler_free(&own));
    if (is_skein()) {
        CHECK_CLASS(MPI_File_write(other, &value, 1, MPI_INT, &status), MPI_ERR_READ_ONLY);
        CHECK(handled == MPI_ERR_READ_ONLY && handled_file == other);
        OK(MPI_File_call_errhandler(other, MPI_ERR_QUOTA));
        CHECK_EQ(handled, MPI_ERR_QUOTA);
    }
    OK(MPI_File_get_errhandler(file, &found));
    CHECK(found == MPI_ERRORS_RETURN);
    OK(MPI_File_get_amode(other, &value));
    CHECK_EQ(value, MPI_MODE_RDONLY);
    OK(MPI_File_get_group(other, &group));
    OK(MPI_Group_rank(group, &value));
    CHECK_EQ(value, rank);
    OK(MPI_Group_free(&group));
    OK(MPI_File_close(&other));
    OK(OPENING(NAME, MPI_MODE_WRONLY));
    CHECK_CLASS(MPI_File_read(other, &value, 1, MPI_INT, &status), MPI_ERR_ACCESS);
    OK(MPI_File_close(&other));
    finish();
}

int main(int argc, char **argv)
{
    test_init(&argc, &argv);
    own_pointer();
    shared_pointer();
    long_requests();
    atomic_mode();
    /* MPICH does not scale a view to external32, and has no conversion functions. */
    if (is_skein()) {
        external32();
        user_representation();
    }
    customs();
    errors();
    return test_finish();
}
