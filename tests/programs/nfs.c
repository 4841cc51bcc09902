/* Every way of writing, through several clients of one NFS server. It runs in tests/labs/nfs.
 * Each argument names a mount for each rank, as in `client0,client1,client0`. */
#include "check.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

/* No size is a multiple of a page, so the ranks always share pages. */
enum { BLOCK = 1000, PIECE = 50, LONG = (1 << 20) + 1000, MOST_RANKS = 4 };
enum { NEW = MPI_MODE_CREATE | MPI_MODE_RDWR };

static char model[MOST_RANKS * LONG], own[LONG], got[MOST_RANKS * LONG + 1];
static char path[256], on_server[256];
static const char *mounts;
static int writes;

/* The library's calls come here, since a program's symbols come first. */
ssize_t pwrite64(int fd, const void *from, size_t bytes, off64_t at)
{
    writes++;
    return syscall(SYS_pwrite64, fd, from, bytes, at);
}

static void barrier(void)
{
    OK(MPI_Barrier(MPI_COMM_WORLD));
}

static void name_file(const char *name)
{
    const char *mount = mounts;
    for (int skipped = 0; skipped < rank; skipped++)
        mount = strchr(mount, ',') + 1;
    snprintf(path, sizeof path, "/run/%.*s/%s-%s", (int)strcspn(mount, ","), mount, mounts, name);
    snprintf(on_server, sizeof on_server, "/run/export/%s-%s", mounts, name);
    CONTEXT("%s through %s", name, mounts);
}

/* The hints of every open: none, or the one that asks for data sieving. */
static MPI_Info hints, sieving;

static MPI_File open_file(MPI_Comm comm, int mode)
{
    MPI_File file;
    OK(MPI_File_open(comm, path, mode, hints, &file));
    return file;
}

static MPI_Offset size_of(MPI_File file)
{
    MPI_Offset bytes;
    OK(MPI_File_get_size(file, &bytes));
    return bytes;
}

static int read_all_of(MPI_File file)
{
    MPI_Status status;
    int count;
    OK(MPI_File_set_view(file, 0, MPI_BYTE, MPI_BYTE, "native", MPI_INFO_NULL));
    OK(MPI_File_read_at(file, 0, got, size_of(file) + 1, MPI_BYTE, &status));
    OK(MPI_Get_count(&status, MPI_BYTE, &count));
    return count;
}

static void check_bytes(const char *whose, int count, int expected)
{
    if (count != expected)
        FAIL("%s has %d bytes, not %d", whose, count, expected);
    if (memcmp(got, model, count))
        FAIL("%s has wrong bytes", whose);
}

static void check_server(int bytes)
{
    int fd = open(on_server, O_RDONLY);
    check_bytes("the server", read(fd, got, sizeof got), bytes);
    CHECK(!close(fd));
}

static void check_file(MPI_File file, int bytes)
{
    check_bytes("this client", read_all_of(file), bytes);
    check_server(bytes);
    barrier();
}

/* Shows this rank one piece in every `period` bytes, and puts those of the model in `own`. */
static void interleave(MPI_File file, int period)
{
    MPI_Datatype piece, tile;
    OK(MPI_Type_contiguous(PIECE, MPI_BYTE, &piece));
    OK(MPI_Type_create_resized(piece, 0, period, &tile));
    OK(MPI_Type_commit(&tile));
    OK(MPI_File_set_view(file, rank * PIECE, MPI_BYTE, tile, "native", MPI_INFO_NULL));
    OK(MPI_Type_free(&piece));
    OK(MPI_Type_free(&tile));
    for (int at = 0; at < BLOCK / PIECE; at++)
        memcpy(own + at * PIECE, model + at * period + rank * PIECE, PIECE);
}

enum {
    BLOCKS, BLOCKS_ALL, LONG_BLOCKS, ORDERED, SHARED, STRIDED, STRIDED_ALL, STRIDED_STARTED,
    AGGREGATED_WITH_HOLES, MIXED, SEPARATE_OPENS, WAYS
};

/* Makes the file equal to the model, and returns its length. */
static int write_in(int way, MPI_File file)
{
    int block = way == LONG_BLOCKS ? LONG : BLOCK, period = size * PIECE;
    const char *mine = model + rank * block;
    MPI_Status *ignore = MPI_STATUS_IGNORE;
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_File alone;
    MPI_Info info;
    switch (way) {
    case BLOCKS: OK(MPI_File_write_at(file, rank * block, mine, block, MPI_BYTE, ignore)); break;
    case BLOCKS_ALL:
        OK(MPI_File_write_at_all(file, rank * block, mine, block, MPI_BYTE, ignore));
        break;
    case LONG_BLOCKS:
        OK(MPI_File_iwrite_at(file, rank * block, mine, block, MPI_BYTE, &request));
        break;
    case ORDERED: OK(MPI_File_write_ordered(file, mine, block, MPI_BYTE, ignore)); break;
    case SHARED:
        /* All pieces are alike, so their order does not matter. */
        for (int at = PIECE; at < size * block; at++)
            model[at] = model[at % PIECE];
        for (int at = 0; at < block; at += PIECE)
            OK(MPI_File_write_shared(file, model, PIECE, MPI_BYTE, ignore));
        break;
    case STRIDED:
        interleave(file, period);
        OK(MPI_File_write(file, own, block, MPI_BYTE, ignore));
        break;
    case STRIDED_STARTED:
        interleave(file, period);
        OK(MPI_File_iwrite_all(file, own, block, MPI_BYTE, &request));
        break;
    case STRIDED_ALL:
    case AGGREGATED_WITH_HOLES:
        interleave(file, period);
        OK(MPI_Info_create(&info));
        OK(MPI_Info_set(info, "cb_buffer_size", "700"));
        OK(MPI_File_set_info(file, info));
        OK(MPI_Info_free(&info));
        int is_hole = way == AGGREGATED_WITH_HOLES && rank == 1;
        if (is_hole)
            OK(MPI_File_write(file, own, block, MPI_BYTE, ignore));
        OK(MPI_File_write_all(file, own, is_hole ? 0 : block, MPI_BYTE, ignore));
        break;
    case MIXED:
        /* Rank 0 writes single pieces into the gaps of the others' strided writes. */
        interleave(file, period);
        for (int at = 0, step = rank ? block / 4 : PIECE; at < block; at += step)
            OK(MPI_File_write(file, own + at, step, MPI_BYTE, ignore));
        break;
    default:
        alone = open_file(MPI_COMM_SELF, MPI_MODE_WRONLY);
        interleave(alone, period);
        barrier();
        OK(MPI_File_write(alone, own, block, MPI_BYTE, ignore));
        OK(MPI_File_close(&alone));
    }
    OK(MPI_Wait(&request, ignore));
    return size * block;
}

/* Each way fills a new file. A second pass overwrites what every client has just read. */
static void ways_of_writing(int passes)
{
    for (int way = 0; way < WAYS; way++) {
        char name[16];
        snprintf(name, sizeof name, "way%d", way);
        name_file(name);
        MPI_File file = open_file(MPI_COMM_WORLD, NEW);
        for (int pass = 0; pass < passes; pass++) {
            fill_pattern(model, size * (way == LONG_BLOCKS ? LONG : BLOCK), 2 * way + pass);
            int bytes = write_in(way, file), ending = (way + pass) % 3;
            if (ending == 0) {
                OK(MPI_File_close(&file));
                file = open_file(MPI_COMM_WORLD, MPI_MODE_RDWR);
            } else if (ending == 1) {
                OK(MPI_File_sync(file));
                barrier();
                OK(MPI_File_sync(file));
            } else {
                /* The standard asks for more, but other libraries need only this. */
                barrier();
            }
            check_file(file, bytes);
        }
        OK(MPI_File_close(&file));
    }
}

/* All ranks write the same pieces, so a read must find those of only one. */
static void atomic_mode(void)
{
    enum { PIECES = 6, FAR = 100001 };
    MPI_Datatype pieces;
    name_file("atomic");
    MPI_File file = open_file(MPI_COMM_WORLD, NEW);
    OK(MPI_Type_vector(PIECES, PIECE, FAR, MPI_BYTE, &pieces));
    OK(MPI_Type_commit(&pieces));
    OK(MPI_File_set_view(file, 0, MPI_BYTE, pieces, "native", MPI_INFO_NULL));
    OK(MPI_File_set_atomicity(file, 1));
    for (int round = 0; round < 6; round++) {
        MPI_Request request;
        memset(own, 1 + round * size + rank, PIECES * PIECE);
        if (round % 2) {
            OK(MPI_File_write_at_all(file, 0, own, PIECES * PIECE, MPI_BYTE, MPI_STATUS_IGNORE));
        } else {
            OK(MPI_File_iwrite_at(file, 0, own, PIECES * PIECE, MPI_BYTE, &request));
            OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
        }
        OK(MPI_File_read_at(file, 0, got, PIECES * PIECE, MPI_BYTE, MPI_STATUS_IGNORE));
        CHECK(got[0] > round * size && !memcmp(got, got + 1, PIECES * PIECE - 1));
        barrier();
    }
    OK(MPI_Type_free(&pieces));
    OK(MPI_File_close(&file));
}

static void sizes(void)
{
    name_file("sizes");
    fill_pattern(model, size * BLOCK, 7);
    MPI_File file = open_file(MPI_COMM_WORLD, NEW);
    /* Rank 0's client last saw an empty file, which must not make it skip the cut. */
    if (rank == 1)
        OK(MPI_File_write_at(file, 0, model, BLOCK, MPI_BYTE, MPI_STATUS_IGNORE));
    OK(MPI_File_set_size(file, 0));
    check_file(file, 0);
    write_in(BLOCKS, file);
    OK(MPI_File_set_size(file, BLOCK + 1));
    check_file(file, BLOCK + 1);
    OK(MPI_File_preallocate(file, 9 * BLOCK));
    memset(model + BLOCK + 1, 0, 8 * BLOCK);
    check_file(file, 9 * BLOCK);
    OK(MPI_File_close(&file));

    fill_pattern(model + 9 * BLOCK, size * BLOCK, 8);
    for (int writer = 0; writer < size; writer++) {
        if (rank == writer) {
            file = open_file(MPI_COMM_SELF, MPI_MODE_WRONLY | MPI_MODE_APPEND);
            OK(MPI_File_write(file, model + (9 + rank) * BLOCK, BLOCK, MPI_BYTE,
                              MPI_STATUS_IGNORE));
            OK(MPI_File_close(&file));
        }
        barrier();
    }
    file = open_file(MPI_COMM_WORLD, MPI_MODE_RDONLY);
    check_file(file, (9 + size) * BLOCK);
    OK(MPI_File_close(&file));
}

/* A client remembers that a name was missing, and which file it meant. */
static void remembered_names(void)
{
    char backup[sizeof path + 4];
    name_file("names");
    CHECK(access(path, F_OK));
    for (int round = 0; round < 2; round++) {
        /* A directory's time of change must differ from the one that the clients have seen. */
        barrier();
        usleep(20000);
        snprintf(backup, sizeof backup, "%s.old", path);
        if (round && rank == 0)
            CHECK(!rename(path, backup));
        fill_pattern(model, size * BLOCK, round);
        MPI_File file = open_file(MPI_COMM_WORLD, NEW);
        write_in(BLOCKS, file);
        OK(MPI_File_close(&file));
        check_server(size * BLOCK);
    }
    name_file("names.old");
    fill_pattern(model, size * BLOCK, 0);
    check_server(size * BLOCK);
}

/* A lock that the program holds on the file keeps no rank from writing. */
static void own_lock(void)
{
    name_file("locked");
    fill_pattern(model, size * BLOCK, 9);
    MPI_File file = open_file(MPI_COMM_WORLD, NEW);
    int fd = open(path, O_RDWR);
    CHECK(fd >= 0 && (rank != 0 || lockf(fd, F_LOCK, 0) == 0));
    barrier();
    write_in(BLOCKS, file);
    OK(MPI_File_close(&file));
    close(fd);
    check_server(size * BLOCK);
}

static void count_writes(int all_lock)
{
    name_file("counted");
    MPI_File file = open_file(MPI_COMM_WORLD, NEW | MPI_MODE_DELETE_ON_CLOSE);
    interleave(file, size * PIECE);
    writes = 0;
    OK(MPI_File_write_all(file, own, 2000 * PIECE, MPI_BYTE, MPI_STATUS_IGNORE));
    CHECK(writes <= 1);
    writes = 0;
    if (all_lock)
        OK(MPI_File_write(file, own, 2000 * PIECE, MPI_BYTE, MPI_STATUS_IGNORE));
    CHECK(writes <= 1 || strstr(path, "/run/export/"));
    OK(MPI_File_close(&file));
    CHECK(access(on_server, F_OK));
}

int main(int argc, char **argv)
{
    test_init(&argc, &argv);
    CHECK(size >= 2 && size <= MOST_RANKS);
    OK(MPI_Info_create(&sieving));
    OK(MPI_Info_set(sieving, "romio_ds_write", "enable"));
    for (int at = 1; at < argc; at++) {
        mounts = argv[at];
        int all_lock = !strstr(mounts, "nolock") && !strstr(mounts, "nostatd");
        hints = MPI_INFO_NULL;
        ways_of_writing(at == 1 ? 2 : 1);
        atomic_mode();
        sizes();
        remembered_names();
        if (at == 1)
            own_lock();
        hints = sieving;
        if (at == 1)
            ways_of_writing(1);
        count_writes(all_lock);
    }
    return test_finish();
}
