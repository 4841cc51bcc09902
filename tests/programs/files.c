/* The scenarios of tests/suite/files.rs. The argument names one. */
#include "check.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>

enum { BYTES = 4 << 20, NEW = MPI_MODE_CREATE | MPI_MODE_RDWR };

static char data[BYTES], back[BYTES];

/* While `aligns_direct` is set, O_DIRECT seems to be allowed, but only for whole blocks. */
static int aligns_direct, is_direct;

static MPI_File open_file(const char *name, int mode)
{
    MPI_File file;
    OK(MPI_File_open(MPI_COMM_WORLD, name, mode, MPI_INFO_NULL, &file));
    return file;
}

/* The ranks' blocks take turns, each followed by a hole. */
static void take_turns(MPI_File file, int block, int hole)
{
    MPI_Datatype bytes, tile;
    OK(MPI_Type_contiguous(block, MPI_BYTE, &bytes));
    OK(MPI_Type_create_resized(bytes, 0, (MPI_Aint)size * (block + hole), &tile));
    OK(MPI_Type_commit(&tile));
    OK(MPI_File_set_view(file, rank * (block + hole), MPI_BYTE, tile, "native", MPI_INFO_NULL));
    OK(MPI_Type_free(&bytes));
    OK(MPI_Type_free(&tile));
}

/* Every form of write, where the file has room for 256 KiB. */
static void overflow(const char *name, int expected)
{
    const int shapes[][2] = {{64, 0}, {64, 8}, {BYTES, 0}};
    MPI_File file = open_file(name, NEW | MPI_MODE_DELETE_ON_CLOSE);
    MPI_Request request;
    MPI_Status status;
    for (int shape = 0; shape < LENGTH(shapes); shape++) {
        /* In the last, one rank has all the data. */
        int bytes = shape < 2 || rank == 1 ? 1 << 20 : 0, count = -1;
        MPI_Offset position;
        CONTEXT("shape %d", shape);
        take_turns(file, shapes[shape][0], shapes[shape][1]);
        CHECK_CLASS(MPI_File_write_all(file, data, bytes, MPI_BYTE, &status), expected);
        OK(MPI_Get_count(&status, MPI_BYTE, &count));
        OK(MPI_File_get_position(file, &position));
        CHECK(count == 0 && position == 0);
        CHECK_CLASS(MPI_File_write_at_all_begin(file, 0, data, bytes, MPI_BYTE), expected);
        OK(MPI_File_iwrite_at_all(file, 0, data, bytes, MPI_BYTE, &request));
        CHECK_CLASS(MPI_Wait(&request, &status), expected);
        CHECK_CLASS(MPI_File_write_ordered(file, data, bytes, MPI_BYTE, &status), expected);
        CHECK_CLASS(MPI_File_write_at(file, 0, data, 1 << 19, MPI_BYTE, &status), expected);
        for (int length = 1 << 19; length <= 1 << 20; length *= 2) {
            OK(MPI_File_iwrite_at(file, 0, data, length, MPI_BYTE, &request));
            CHECK_CLASS(MPI_Wait(&request, &status), expected);
        }
        OK(MPI_File_set_size(file, 0));
    }
    CHECK_CLASS(MPI_File_preallocate(file, BYTES), expected);
    take_turns(file, 64, 0);
    OK(MPI_File_write_at_all(file, 0, data, 6400, MPI_BYTE, &status));
    OK(MPI_File_read_at_all(file, 0, back, 6400, MPI_BYTE, &status));
    CHECK_PATTERN(back, 6400, rank);
    OK(MPI_File_close(&file));
}

/* The library's calls of these come here, since a program's symbols come first. */
static int writes, reads, syncs, syncs_fail;
static long written;

ssize_t pwrite64(int fd, const void *from, size_t bytes, off64_t at)
{
    writes++, written += bytes;
    if (is_direct && bytes % 512)
        return errno = EINVAL, -1;
    return syscall(SYS_pwrite64, fd, from, bytes, at);
}

ssize_t pread64(int fd, void *into, size_t bytes, off64_t at)
{
    reads++;
    return syscall(SYS_pread64, fd, into, bytes, at);
}

/* It counts and fails only for the file `log`. */
int fdatasync(int fd)
{
    char link[64], name[4096] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    if (readlink(link, name, sizeof name - 1) > 0 && !strcmp(basename(name), "log")) {
        syncs++;
        if (syncs_fail)
            return errno = EIO, -1;
    }
    return syscall(SYS_fdatasync, fd);
}

/* What happens between the library's check of a file's mapped pages and its stores to them. */
static enum { NOTHING, TRUNCATION, NO_ROOM } accident;
static int accidents;

int madvise(void *start, size_t bytes, int advice)
{
    enum { POPULATE_WRITE = 23 };
    if (advice != POPULATE_WRITE || accident == NOTHING)
        return syscall(SYS_madvise, start, bytes, advice);
    accidents++;
    if (accident == TRUNCATION) {
        accident = NOTHING;
        CHECK(!truncate("small/file", 0));
    }
    return 0;
}

static void never_called(int signal)
{
    FAIL("the program's handler got signal %d", signal);
}

/* The longer write runs on the library's thread, which blocks signals. */
static void lose_mapped_pages(void)
{
    MPI_File file = open_file("small/file", NEW | MPI_MODE_DELETE_ON_CLOSE);
    MPI_Request request;
    signal(SIGBUS, never_called);
    take_turns(file, 64, 8);
    for (int bytes = 1 << 16; bytes <= 1 << 20; bytes *= 16) {
        accident = TRUNCATION, accidents = 0;
        OK(MPI_File_iwrite_at(file, 0, data, bytes, MPI_BYTE, &request));
        OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
        CHECK_EQ(accidents, 1);
        OK(MPI_File_read_at(file, 0, back, bytes, MPI_BYTE, MPI_STATUS_IGNORE));
        CHECK_PATTERN(back, bytes, rank);
    }
    accident = NO_ROOM;
    CHECK_CLASS(MPI_File_write(file, data, BYTES, MPI_BYTE, MPI_STATUS_IGNORE), MPI_ERR_NO_SPACE);
    CHECK(accidents > 1);
    accident = NOTHING;
    CHECK(signal(SIGBUS, SIG_DFL) == never_called);
    OK(MPI_File_close(&file));
}

/* While this is set, files seem to lie on AFS, whose cache cannot be bypassed. */
static int is_afs;

int fstatfs(int fd, struct statfs *about)
{
    int outcome = syscall(SYS_fstatfs, fd, about);
    about->f_type = is_afs ? 0x5346414f : about->f_type;
    return outcome;
}

int fstatfs64(int fd, struct statfs64 *about)
{
    return fstatfs(fd, (struct statfs *)about);
}

int fcntl(int fd, int command, ...)
{
    va_list arguments;
    va_start(arguments, command);
    long argument = va_arg(arguments, long);
    va_end(arguments);
    if (is_direct && command == F_GETFL)
        return syscall(SYS_fcntl, fd, command) | O_DIRECT;
    if (aligns_direct && command == F_SETFL)
        return is_direct = !!(argument & O_DIRECT), 0;
    if (is_afs && command == F_SETFL && argument & O_DIRECT)
        return errno = EINVAL, -1;
    return syscall(SYS_fcntl, fd, command, argument);
}

/* The ranks are on different hosts. */
static void open_behind_caches(void)
{
    MPI_File file;
    is_afs = 1;
    OK(MPI_File_open(MPI_COMM_SELF, "cached", NEW, MPI_INFO_NULL, &file));
    OK(MPI_File_close(&file));
    CHECK_CLASS(MPI_File_open(MPI_COMM_WORLD, "cached", NEW, MPI_INFO_NULL, &file),
                MPI_ERR_UNSUPPORTED_OPERATION);
    file = open_file("cached", MPI_MODE_RDONLY);
    OK(MPI_File_close(&file));

    aligns_direct = 1;
    OK(MPI_File_open(MPI_COMM_SELF, "cached", NEW, MPI_INFO_NULL, &file));
    OK(MPI_File_write_at(file, rank, data, 1, MPI_BYTE, MPI_STATUS_IGNORE));
    OK(MPI_File_close(&file));
    CHECK(!is_direct);
    file = open_file("cached", NEW);
    CHECK_CLASS(MPI_File_write_at(file, rank, data, 1, MPI_BYTE, MPI_STATUS_IGNORE), MPI_ERR_IO);
    OK(MPI_File_close(&file));
}

static int leased, lease_breaks;

static void give_lease_up(int signal)
{
    lease_breaks += signal == SIGIO && !fcntl(leased, F_SETLEASE, F_UNLCK);
}

/* An open waits for a lease, but not for the other end of a pipe. */
static void open_awkward_files(void)
{
    MPI_File file;
    if (rank == 1) {
        leased = open("leased", O_CREAT | O_RDWR, 0600);
        signal(SIGIO, give_lease_up);
        CHECK(!fcntl(leased, F_SETLEASE, F_WRLCK) && !mkfifo("pipe", 0600));
    }
    OK(MPI_Barrier(MPI_COMM_WORLD));
    file = open_file("leased", MPI_MODE_RDWR);
    OK(MPI_File_write_ordered(file, data, 1, MPI_BYTE, MPI_STATUS_IGNORE));
    OK(MPI_File_close(&file));
    CHECK_EQ(lease_breaks, rank == 1);
    for (int writes = 0; writes < 2; writes++) {
        file = open_file("pipe", writes ? MPI_MODE_WRONLY : MPI_MODE_RDONLY);
        CHECK_CLASS(writes ? MPI_File_write(file, data, 1, MPI_BYTE, MPI_STATUS_IGNORE)
                           : MPI_File_read(file, back, 1, MPI_BYTE, MPI_STATUS_IGNORE),
                    MPI_ERR_IO);
        OK(MPI_File_close(&file));
    }
}

/* A lock of the program's own must not block its access in atomic mode. */
static void write_under_own_lock(void)
{
    MPI_File file = open_file("locked", NEW);
    OK(MPI_File_set_atomicity(file, 1));
    int fd = open("locked", O_RDWR);
    CHECK(!lockf(fd, F_LOCK, 0));
    OK(MPI_File_write_shared(file, data, 8, MPI_BYTE, MPI_STATUS_IGNORE));
    CHECK(!close(fd));
    OK(MPI_File_close(&file));
}

static long total(long own)
{
    OK(MPI_Allreduce(MPI_IN_PLACE, &own, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD));
    return own;
}

static void calls(void)
{
    MPI_File file = open_file("log", NEW);
    take_turns(file, 64, 0);
    writes = reads = written = 0;
    OK(MPI_File_write_at_all(file, 0, data, BYTES, MPI_BYTE, MPI_STATUS_IGNORE));
    CHECK_EQ(total(written), (long)size * BYTES);
    CHECK(total(writes) <= 16);
    CHECK_EQ(reads, 0);
    OK(MPI_File_read_at_all(file, 0, back, BYTES, MPI_BYTE, MPI_STATUS_IGNORE));
    CHECK(total(reads) > 0 && total(reads) <= 16);
    CHECK_PATTERN(back, BYTES, rank);
    OK(MPI_File_close(&file));
    CHECK_EQ(syncs, 0);
}

static void append(MPI_File file, int step)
{
    OK(MPI_File_write_at(file, (step * size + rank) * sizeof step, &step, 1, MPI_INT,
                         MPI_STATUS_IGNORE));
}

/* Only the snapshots of step 1 are taken. */
static void snapshot(void)
{
    int step = 0, restored, value = -1;
    MPI_Request request;
    OK(MPIX_Checkpoint_protect("step", &step, sizeof step));
    OK(MPIX_Checkpoint_restore(&restored));
    MPI_File file = open_file("log", NEW);
    if (restored) {
        CHECK_EQ(step, 1);
        OK(MPI_File_read_at(file, (size + rank) * sizeof step, &value, 1, MPI_INT,
                            MPI_STATUS_IGNORE));
        CHECK_EQ(value, 1);
        OK(MPI_File_close(&file));
        puts("resumed and passed");
        return;
    }
    append(file, step);
    OK(MPI_File_close(&file));
    CHECK_EQ(syncs, 1);

    file = open_file("log", MPI_MODE_RDWR);
    append(file, ++step);
    OK(MPIX_Checkpoint());
    CHECK_EQ(syncs, 2);
    OK(MPIX_Checkpoint());
    CHECK_EQ(syncs, 2);

    step++;
    OK(MPI_File_iwrite_at(file, 100, &step, 1, MPI_INT, &request));
    OK(MPIX_Checkpoint());
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));

    /* The kernel reports a lost write once. */
    append(file, ++step);
    syncs_fail = rank == 1;
    OK(MPIX_Checkpoint());
    syncs_fail = 0;
    OK(MPIX_Checkpoint());
    CHECK_CLASS(MPI_File_sync(file), MPI_ERR_IO);
    CHECK_CLASS(MPI_File_close(&file), MPI_ERR_IO);
}

int main(int argc, char **argv)
{
    test_init(&argc, &argv);
    fill_pattern(data, BYTES, rank);
    if (!strcmp(argv[1], "full")) {
        overflow("small/file", MPI_ERR_NO_SPACE);
    } else if (!strcmp(argv[1], "limit")) {
        /* Shared memory counts as a file, so the ranks meet first. */
        OK(MPI_Alltoall(data, 1 << 20, MPI_BYTE, back, 1 << 20, MPI_BYTE, MPI_COMM_WORLD));
        CHECK(!setrlimit(RLIMIT_FSIZE, &(struct rlimit){256 << 10, RLIM_INFINITY}));
        overflow("file", MPI_ERR_QUOTA);
    } else if (!strcmp(argv[1], "missing")) {
        OK(MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL));
        open_file("no/such/file", MPI_MODE_RDONLY);
    } else if (!strcmp(argv[1], "mapped")) {
        lose_mapped_pages();
    } else if (!strcmp(argv[1], "cached")) {
        open_behind_caches();
    } else if (!strcmp(argv[1], "awkward")) {
        open_awkward_files();
        write_under_own_lock();
    } else if (!strcmp(argv[1], "calls")) {
        calls();
    } else {
        CHECK_STR(argv[1], "snapshot");
        snapshot();
    }
    return test_finish();
}
