/* Random views with holes, written and read in every form, against a model of the file. */
#include "check.h"

#include <fcntl.h>

enum { ROUNDS = 48, MOST_BLOCKS = 40, FORMS = 6 };

static const char NAME[] = "patterns";

static MPI_Status transfer(MPI_File file, int writes, int form, int at, void *data, int count,
                           MPI_Datatype type)
{
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Status status;
#define EITHER(before, after, ...) \
    OK(writes ? MPI_File_##before##write##after(__VA_ARGS__) \
              : MPI_File_##before##read##after(__VA_ARGS__))
    OK(MPI_File_seek(file, at, MPI_SEEK_SET));
    switch (form) {
    case 0: EITHER(, _at_all, file, at, data, count, type, &status); break;
    case 1: EITHER(, _all, file, data, count, type, &status); break;
    case 2:
        EITHER(, _at_all_begin, file, at, data, count, type);
        EITHER(, _at_all_end, file, data, &status);
        break;
    case 3: EITHER(i, _all, file, data, count, type, &request); break;
    case 4: EITHER(, _at, file, at, data, count, type, &status); break;
    default: EITHER(i, , file, data, count, type, &request);
    }
    if (request != MPI_REQUEST_NULL)
        OK(MPI_Wait(&request, &status));
    return status;
}

static MPI_Info random_hints(uint64_t *seed)
{
    const char *stripes[] = {"1000", "4096", "20011", "1048576"}, *nodes[] = {"1", "2", "9"};
    const char *gathering = random_below(seed, 2) ? "enable" : "automatic";
    MPI_Info info;
    OK(MPI_Info_create(&info));
    OK(MPI_Info_set(info, "cb_buffer_size", stripes[random_below(seed, LENGTH(stripes))]));
    OK(MPI_Info_set(info, "cb_nodes", nodes[random_below(seed, LENGTH(nodes))]));
    OK(MPI_Info_set(info, "romio_cb_write", gathering));
    OK(MPI_Info_set(info, "romio_cb_read", gathering));
    return info;
}

/* All ranks draw the same numbers. */
static void round_of(uint64_t seed)
{
    const int longest_of[] = {3, 20, 300, 6000};
    int longest = longest_of[random_below(&seed, 4)], holes = random_below(&seed, 2);
    int blocks = 1 + random_below(&seed, MOST_BLOCKS), is_regular = random_below(&seed, 3) == 0;
    int lengths[MOST_BLOCKS], starts[MOST_BLOCKS], owners[MOST_BLOCKS], extent = 0;
    int own_lengths[MOST_BLOCKS], own_starts[MOST_BLOCKS], own = 0;
    blocks = is_regular ? size + holes : blocks;
    for (int block = 0; block < blocks; block++) {
        lengths[block] = is_regular && block ? lengths[0] : 1 + random_below(&seed, longest);
        owners[block] = is_regular ? block : random_below(&seed, size + holes);
        starts[block] = extent;
        extent += lengths[block];
        if (owners[block] == rank)
            own_lengths[own] = lengths[block], own_starts[own++] = starts[block];
    }
    int tiles = 1 + random_below(&seed, 1 + 30000 / extent), origin = random_below(&seed, 5000);
    int room = origin + tiles * extent, length = random_below(&seed, room);

    /* The file starts with old bytes. Each rank writes some stretch of what it sees. */
    char *model = test_alloc(room), *got = test_alloc(room);
    int *places = test_alloc(room * sizeof *places), seen = 0, first = 0, count = 0, old = length;
    fill_pattern(model, old, seed);
    if (rank == 0) {
        int fd = open(NAME, O_CREAT | O_WRONLY, 0600);
        CHECK(write(fd, model, old) == old && !close(fd));
    }
    for (int writer = 0; writer < size; writer++) {
        int from = random_below(&seed, 2) * random_below(&seed, 50), at = 0;
        int end = random_below(&seed, 4) ? room : random_below(&seed, room / size + 1);
        for (int tile = 0; tile < tiles; tile++)
            for (int block = 0; block < blocks; block++)
                for (int byte = 0; owners[block] == writer && byte < lengths[block]; byte++, at++) {
                    int place = origin + tile * extent + starts[block] + byte;
                    if (writer == rank)
                        places[seen++] = place;
                    if (at < from || at >= end)
                        continue;
                    model[place] = (char)random_next(&seed);
                    length = place < length ? length : place + 1;
                    if (writer == rank)
                        first = from, count++;
                }
    }
    OK(MPI_Barrier(MPI_COMM_WORLD));

    MPI_File file;
    MPI_Info info = random_hints(&seed);
    MPI_Datatype blocks_type, tile, spaced;
    int step = 1 + random_below(&seed, 2), moved, there = 0;
    int write_form = random_below(&seed, FORMS), read_form = random_below(&seed, FORMS);
    OK(MPI_Type_indexed(own, own_lengths, own_starts, MPI_BYTE, &blocks_type));
    OK(MPI_Type_create_resized(blocks_type, 0, extent, &tile));
    OK(MPI_Type_create_resized(MPI_BYTE, 0, step, &spaced));
    OK(MPI_Type_commit(&tile));
    OK(MPI_Type_commit(&spaced));
    OK(MPI_File_open(MPI_COMM_WORLD, NAME, MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, info, &file));
    OK(MPI_File_set_view(file, origin, MPI_BYTE, tile, "native", MPI_INFO_NULL));

    char *memory = test_alloc(2 * room);
    for (int at = 0; at < count; at++)
        memory[at * step] = model[places[first + at]];
    MPI_Status status = transfer(file, 1, write_form, first, memory, count, spaced);
    OK(MPI_Get_count(&status, spaced, &moved));
    CHECK_EQ(moved, count);
    OK(MPI_Barrier(MPI_COMM_WORLD));
    int fd = open(NAME, O_RDONLY);
    CHECK_EQ(read(fd, got, room + 1), length);
    /* The standard leaves open what is in a hole beyond the old end. */
    for (int at = old; at < length && !is_skein(); at++)
        model[at] = model[at] ? model[at] : got[at];
    CHECK(!close(fd) && !memcmp(got, model, length));

    /* The read may meet the end of the file. Not every MPI counts right then. */
    while (there < seen && places[there] < length)
        there++;
    memset(memory, '?', 2 * room);
    status = transfer(file, 0, read_form, 0, memory, is_skein() ? seen : there, spaced);
    OK(MPI_Get_count(&status, spaced, &moved));
    CHECK_EQ(moved, there);
    for (int at = 0; at < seen * step; at++)
        if (memory[at] != (at % step || at >= there * step ? '?' : model[places[at / step]]))
            FAIL("byte %d of %d is wrong after form %d", at, there * step, read_form);

    OK(MPI_File_close(&file));
    OK(MPI_Type_free(&blocks_type));
    OK(MPI_Type_free(&tile));
    OK(MPI_Type_free(&spaced));
    OK(MPI_Info_free(&info));
    free(model), free(got), free(places), free(memory);
}

/* An argument asks for more rounds. */
int main(int argc, char **argv)
{
    test_init(&argc, &argv);
    for (int round = 0; round < (argc > 1 ? atoi(argv[1]) : ROUNDS / size); round++) {
        CONTEXT("round %d", round);
        round_of(round * 100 + size);
    }
    return test_finish();
}
