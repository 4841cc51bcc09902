/* shuffle SEED DIR [nfs]: does seeded random things to the files in DIR/0, DIR/1 and so on, one for
 * each rank, and in DIR/shared, where the ranks take turns. Each line of its input makes one step.
 *
 * An operation may fail, as when its file is missing. Its result, and all that it reads, go into a
 * digest that decides what is written next. So every undisturbed run leaves the same files and prints
 * the same lines, and one byte that a recovery gets wrong spreads.
 *
 * With `nfs` it avoids what has no certain result there: shared names that another client may have
 * cached, and directories that hold a deleted file which is still open.
 *
 * SHUFFLE_WITHOUT names operations to leave out, to narrow down a failure. */
#include "check.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/wait.h>

enum { MOST = 9000, FARTHEST = 40000, MAPPED = 12288, HELD = 3 };

static uint64_t dice, digest;
static int on_nfs;
static char data[MOST];

/* The current operation's directory, and the two files and two directories that were drawn for it. */
static char place[PATH_MAX / 2], one[PATH_MAX], other[PATH_MAX], dirs[2][PATH_MAX];

/* What stays open from step to step. */
static int held[HELD] = {-1, -1, -1}, mapped_file = -1;
static FILE *stream;
static char *mapping;

static int below(int bound)
{
    return random_below(&dice, bound);
}

static void mix(uint64_t value)
{
    digest ^= value;
    digest = random_next(&digest);
}

/* Puts a call's result into the digest. */
static void note(long result)
{
    mix(result < 0 ? -errno : result);
}

/* Fills `data` from the digest, and draws how much of it to use. */
static size_t fresh(void)
{
    size_t bytes = 1 + below(below(3) ? 100 : MOST);
    fill_pattern(data, bytes, digest);
    return bytes;
}

static int opened(const char *path, int flags)
{
    int fd = open(path, flags, 0666);
    note(fd < 0 ? -1 : 0);
    return fd;
}

static void closed(int fd)
{
    CHECK(fd < 0 || close(fd) == 0);
}

static void absorb(int fd)
{
    ssize_t got;
    for (off_t at = 0; (got = pread(fd, data, MOST, at)) > 0; at += got)
        for (ssize_t byte = 0; byte < got; byte++)
            digest = digest * 1099511628211u + (unsigned char)data[byte];
}

static off_t length_of(int fd)
{
    struct stat status;
    return fstat(fd, &status) == 0 ? status.st_size : 0;
}

static void put(int fd)
{
    note(write(fd, data, fresh()));
}

static void put_anywhere(int fd)
{
    off_t at = below(below(4) ? length_of(fd) + 1 : FARTHEST);
    size_t bytes = fresh();
    struct iovec halves[] = {{data + bytes / 2, bytes - bytes / 2}, {data, bytes / 2}};
    int call = below(4);
    if (call < 2)
        note(lseek(fd, at, SEEK_SET));
    note(call == 0   ? write(fd, data, bytes)
         : call == 1 ? writev(fd, halves, 2)
         : call == 2 ? pwrite(fd, data, bytes, at)
                    : pwritev(fd, halves, 2, at));
}

/* Operations on the contents of a file that is closed again at once. */

static void with(int flags, void (*action)(int))
{
    int fd = opened(one, flags);
    if (fd >= 0)
        action(fd);
    closed(fd);
}

static void put_at_end(int fd)
{
    note(lseek(fd, 0, SEEK_END));
    put(fd);
}

static void count_up(int fd)
{
    uint64_t count = 0;
    note(pread(fd, &count, sizeof count, 0));
    mix(count++);
    note(pwrite(fd, &count, sizeof count, 0));
}

static void resize(int fd)
{
    note(ftruncate(fd, below(2 * length_of(fd) % FARTHEST + 1)));
}

static void allocate(int fd)
{
    const int modes[] = {0, FALLOC_FL_KEEP_SIZE, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, FALLOC_FL_ZERO_RANGE};
    int mode = modes[below(LENGTH(modes))], at = below(MAPPED);
    note(fallocate(fd, mode, at, 1 + below(MOST)));
}

static void append(void) { with(O_WRONLY | O_APPEND | O_CREAT, put); }
static void extend(void) { with(O_WRONLY | O_CREAT, put_at_end); }
static void rewrite(void) { with(below(2) ? O_RDWR : O_WRONLY, put_anywhere); }
static void update(void) { with(O_RDWR | O_CREAT, count_up); }
static void replace(void) { with(O_WRONLY | O_CREAT | O_TRUNC, put); }
static void create(void) { with(O_WRONLY | O_CREAT | O_EXCL, put); }
static void inspect(void) { with(O_RDONLY, absorb); }
static void stretch(void) { with(O_WRONLY, resize); }
static void reserve(void) { with(O_RDWR, allocate); }
static void cut(void) { note(truncate(one, below(MOST))); }

static void print(void)
{
    FILE *file = fopen(one, "a");
    note(file ? fprintf(file, "%llx\n", (unsigned long long)digest) : -1);
    CHECK(!file || fclose(file) == 0);
}

static void map_briefly(void)
{
    int fd = opened(one, O_RDWR), length = length_of(fd), is_late = below(2);
    char *memory = mmap(NULL, length, is_late ? PROT_READ : PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    closed(fd);
    if (memory == MAP_FAILED)
        return;
    CHECK(!is_late || mprotect(memory, length, PROT_READ | PROT_WRITE) == 0);
    for (int turn = 0; turn < 4; turn++)
        memory[below(length)] += 1 + digest % 255;
    CHECK(!on_nfs || msync(memory, length, MS_SYNC) == 0);
    CHECK_EQ(munmap(memory, length), 0);
}

static void copy(void)
{
    int from = opened(other, O_RDONLY), to = opened(one, O_WRONLY | O_CREAT);
    struct stat source, target;
    if (fstat(from, &source) == 0 && fstat(to, &target) == 0 && source.st_ino != target.st_ino) {
        note(lseek(to, below(target.st_size + 1), SEEK_SET));
        note(below(2) ? copy_file_range(from, NULL, to, NULL, MOST, 0) : sendfile(to, from, NULL, MOST));
    }
    closed(from);
    closed(to);
}

/* Operations on names. */

/* NFS has no flags for a rename, and its error for one depends on what the client has cached. */
static int how(int flags) { return on_nfs ? 0 : flags; }

static void delete(void) { note(below(2) ? unlink(one) : remove(one)); }
static void move(void) { note(rename(other, one)); }
static void exchange(void) { note(renameat2(AT_FDCWD, other, AT_FDCWD, one, how(below(3) ? RENAME_EXCHANGE : RENAME_NOREPLACE))); }
static void hard_link(void) { note(link(other, one)); }
static void soft_link(void) { note(symlink(other + strlen(place) + 1, one)); }
static void protect(void) { note(chmod(one, 0600 | below(0200))); }
static void make_dir(void) { note(mkdir(dirs[0], 0700 | below(0100))); }
static void remove_dir(void) { note(rmdir(dirs[0])); }
static void move_dir(void) { note(renameat2(AT_FDCWD, dirs[0], AT_FDCWD, dirs[1], how(below(3) ? 0 : RENAME_EXCHANGE))); }
static void protect_dir(void) { note(chmod(dirs[0], 0700 | below(0100))); }

/* Writes a file under another name and then renames it, through a descriptor of the directory. */
static void publish(void)
{
    int dir = open(place, O_RDONLY | O_DIRECTORY), fd = openat(dir, "draft", O_WRONLY | O_CREAT | O_EXCL, 0640);
    CHECK(fd >= 0);
    put(fd);
    closed(fd);
    note(renameat(dir, "draft", dir, one + strlen(place) + 1));
    note(unlinkat(dir, "draft", 0));
    closed(dir);
}

/* Operations on files that stay open, whatever happens to their names. */

static int kept_open(int flags)
{
    if (on_nfs)
        snprintf(one, sizeof one, "%s/f%d", place, below(5));
    return opened(one, flags | O_CREAT | (on_nfs ? O_NOFOLLOW : 0));
}

static void hold(void)
{
    const int flags[HELD] = {O_RDWR, O_WRONLY | O_APPEND, O_RDWR};
    int slot = below(HELD);
    closed(held[slot]);
    held[slot] = kept_open(flags[slot]);
    if (held[slot] >= 0 && below(6) == 0)
        note(unlink(one));
}

static void protect_held(int fd)
{
    note(fchmod(fd, 0600 | below(0200)));
}

static void use_held(void)
{
    void (*const actions[])(int) = {put, put, put_at_end, put_anywhere, count_up, absorb, resize, allocate, protect_held};
    int fd = held[below(HELD)];
    if (fd >= 0)
        actions[below(LENGTH(actions))](fd);
}

static void use_stream(void)
{
    if (!stream || below(10) == 0) {
        CHECK(!stream || fclose(stream) == 0);
        stream = fdopen(kept_open(O_WRONLY | (below(2) ? O_APPEND : O_TRUNC)), "w");
        /* The size of stdio's own buffer follows the file system, which a deleted file may change. */
        static char buffer[4096];
        CHECK(!stream || setvbuf(stream, buffer, _IOFBF, sizeof buffer) == 0);
    }
    if (stream)
        note(fwrite(data, 1, fresh(), stream));
    if (stream && below(4) == 0)
        note(below(3) ? fflush(stream) : fseek(stream, 0, SEEK_SET));
}

static void use_mapping(void)
{
    if (!mapping || below(10) == 0) {
        CHECK(!mapping || munmap(mapping, MAPPED) == 0);
        closed(mapped_file);
        mapping = NULL;
        if ((mapped_file = kept_open(O_RDWR)) < 0)
            return;
        CHECK_EQ(ftruncate(mapped_file, MAPPED), 0);
        mapping = mmap(NULL, MAPPED, PROT_READ | PROT_WRITE, MAP_SHARED, mapped_file, 0);
        CHECK(mapping != MAP_FAILED);
    }
    /* Another operation may have shortened the file. */
    int at = below(MAPPED);
    if (at < length_of(mapped_file)) {
        mix((unsigned char)mapping[at]);
        mapping[at] += 1 + digest % 255;
    }
}

/* Operations in child processes. */

/* A child that is killed takes its rank with it. It is not reaped until that is known, so that no
 * snapshot can hold a rank which is about to end itself. */
static void await(pid_t child)
{
    siginfo_t ending;
    CHECK(child > 0 && waitid(P_PID, child, &ending, WEXITED | WNOWAIT) == 0);
    if (ending.si_code != CLD_EXITED)
        raise(SIGKILL);
    CHECK(waitpid(child, NULL, 0) == child && ending.si_status != 127);
    mix(ending.si_status);
}

static void in_a_fork(void)
{
    pid_t child = fork();
    if (child == 0) {
        update();
        usleep(1000);
        use_held();
        append();
        _exit(digest % 100);
    }
    await(child);
}

static void in_a_program(void)
{
    char text[20];
    snprintf(text, sizeof text, "%llx", (unsigned long long)digest);
    char *const commands[][7] = {
        {"sh", "-c", "echo $0 >> \"$1\"; echo $0 > \"$2\"", text, one, other},
        {"cp", other, one},
        {"mv", "-f", other, one},
        {"rm", "-r", dirs[0]},
    };
    char *const *command = commands[below(LENGTH(commands))];
    pid_t child = fork();
    if (child == 0) {
        int nothing = open("/dev/null", O_RDWR);
        dup2(nothing, 0);
        dup2(nothing, 2);
        execvp(command[0], command);
        _exit(127);
    }
    await(child);
}

/* Where an operation is safe: in a shared directory on NFS, in any shared one, or only in a rank's own. */
enum reach { ANYWHERE, COHERENT, OWN };

#define OPERATION(name, weight, reach) {#name, name, weight, reach}
static const struct {
    const char *name;
    void (*run)(void);
    int weight;
    enum reach reach;
} operations[] = {
    OPERATION(append, 6, ANYWHERE),      OPERATION(extend, 4, ANYWHERE),      OPERATION(print, 4, ANYWHERE),
    OPERATION(rewrite, 8, ANYWHERE),     OPERATION(update, 6, ANYWHERE),      OPERATION(replace, 3, ANYWHERE),
    OPERATION(inspect, 8, ANYWHERE),     OPERATION(stretch, 2, ANYWHERE),     OPERATION(reserve, 2, ANYWHERE),
    OPERATION(map_briefly, 3, ANYWHERE), OPERATION(copy, 4, ANYWHERE),        OPERATION(cut, 2, COHERENT),
    OPERATION(create, 3, COHERENT),      OPERATION(delete, 6, COHERENT),      OPERATION(move, 4, COHERENT),
    OPERATION(exchange, 2, COHERENT),    OPERATION(hard_link, 4, COHERENT),   OPERATION(soft_link, 2, COHERENT),
    OPERATION(protect, 2, COHERENT),     OPERATION(make_dir, 4, COHERENT),    OPERATION(remove_dir, 2, COHERENT),
    OPERATION(move_dir, 2, COHERENT),    OPERATION(protect_dir, 1, COHERENT), OPERATION(publish, 2, COHERENT),
    OPERATION(in_a_program, 2, COHERENT), OPERATION(in_a_fork, 1, OWN),       OPERATION(hold, 3, OWN),
    OPERATION(use_held, 12, OWN),        OPERATION(use_stream, 6, OWN),       OPERATION(use_mapping, 5, OWN),
};

static int is_left_out(const char *name)
{
    const char *list = getenv("SHUFFLE_WITHOUT");
    char padded[1024], word[64];
    snprintf(padded, sizeof padded, " %s ", list ? list : "");
    snprintf(word, sizeof word, " %s ", name);
    return strstr(padded, word) != NULL;
}

static void draw_names(enum reach reach)
{
    const char *const inner[] = {"d0", "d1", "d2", "d0/d0", "d1/d0"};
    int is_deep = 0;
    for (int which = 0; which < 2; which++) {
        char *path = which ? other : one;
        if (!on_nfs || which == 0)
            is_deep = reach != ANYWHERE && below(3) == 0;
        const char *dir = inner[below(LENGTH(inner))];
        if (is_deep)
            snprintf(path, PATH_MAX, "%s/%s/f%d", place, dir, below(2));
        else
            snprintf(path, PATH_MAX, "%s/f%d", place, below(reach == ANYWHERE ? 3 : 5));
        snprintf(dirs[which], PATH_MAX, "%s/%s", place, inner[below(LENGTH(inner))]);
    }
}

/* What the rank has done in this step. */
static char done[512];

static void operate(enum reach reach)
{
    int at;
    do
        at = below(LENGTH(operations));
    while (below(12) >= operations[at].weight || operations[at].reach > reach || is_left_out(operations[at].name));
    draw_names(reach);
    CONTEXT("%s in %.200s", operations[at].name, place);
    operations[at].run();
    /* The first line that differs then names the operation. */
    size_t used = strlen(done);
    snprintf(done + used, sizeof done - used, " %s %.9s %02x,", operations[at].name, strrchr(one, '/'), (int)(digest % 256));
}

/* All ranks write through MPI, to a file that stays open or to one that they open for the purpose. */
static void write_together(MPI_File lasting, const char *dir, uint64_t common)
{
    char path[PATH_MAX];
    MPI_File file = lasting;
    snprintf(path, sizeof path, "%s/shared/mpi%d", dir, random_below(&common, 2));
    if (random_below(&common, 2)) {
        int ending = !on_nfs && random_below(&common, 4) == 0 ? MPI_MODE_DELETE_ON_CLOSE : 0;
        OK(MPI_File_open(MPI_COMM_WORLD, path, MPI_MODE_CREATE | MPI_MODE_RDWR | ending, MPI_INFO_NULL, &file));
    }
    uint64_t old = 0;
    MPI_Offset at = (random_below(&common, 1000) + rank) * sizeof old;
    switch (random_below(&common, 4)) {
    case 0:
        OK(MPI_File_set_size(file, random_below(&common, 1000) * sizeof old));
        break;
    case 1:
        OK(MPI_File_write_ordered(file, &digest, 1, MPI_UINT64_T, MPI_STATUS_IGNORE));
        break;
    default:
        OK(MPI_File_read_at_all(file, at, &old, 1, MPI_UINT64_T, MPI_STATUS_IGNORE));
        mix(old);
        OK(MPI_File_write_at_all(file, at, &digest, 1, MPI_UINT64_T, MPI_STATUS_IGNORE));
    }
    OK(MPI_File_sync(file));
    OK(MPI_Barrier(MPI_COMM_WORLD));
    OK(file == lasting ? MPI_File_sync(file) : MPI_File_close(&file));
}

int main(int argc, char **argv)
{
    /* A change before MPI_Init must be undone too, when the job starts again from its beginning. */
    CHECK(argc > 2 && getenv("PMI_RANK"));
    const char *dir = argv[2];
    snprintf(one, sizeof one, "%s/%s/starts", dir, getenv("PMI_RANK"));
    update();

    test_init(&argc, &argv);
    on_nfs = argc > 3;
    uint64_t common = strtoull(argv[1], NULL, 10);
    dice = random_next(&common) + rank;
    MPI_File lasting;
    snprintf(one, sizeof one, "%s/shared/lasting", dir);
    OK(MPI_File_open(MPI_COMM_WORLD, one, MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &lasting));
    snprintf(one, sizeof one, "%s/shared/log", dir);
    int log = opened(one, O_WRONLY | O_APPEND);
    CHECK(log >= 0);

    for (int step = 0;; step++) {
        long input = -1;
        if (rank == 0 && scanf("%ld", &input) != 1)
            input = -1;
        OK(MPI_Bcast(&input, 1, MPI_LONG, 0, MPI_COMM_WORLD));
        if (input < 0)
            break;
        mix(input);
        snprintf(place, sizeof place, "%s/%d", dir, rank);
        for (int turn = 0; turn < 4; turn++)
            operate(OWN);
        if (random_below(&common, size) == rank) {
            snprintf(place, sizeof place, "%s/shared", dir);
            for (int turn = 0; turn < 3; turn++)
                operate(on_nfs ? ANYWHERE : COHERENT);
            /* Only a lock makes an NFS client drop what it has cached of a file that stays open. */
            CHECK(!on_nfs || fcntl(log, F_SETLKW, &(struct flock){.l_type = F_WRLCK}) == 0);
            CHECK(dprintf(log, "step %d by rank %d\n", step, rank) > 0);
            CHECK(!on_nfs || fcntl(log, F_SETLK, &(struct flock){.l_type = F_UNLCK}) == 0);
        }
        if (random_below(&common, 10) == 0 && !is_left_out("write_together"))
            write_together(lasting, dir, random_next(&common));
        printf("%d: step %d read %ld,%s and has %016llx\n", rank, step, input, done, (unsigned long long)digest);
        done[0] = 0;
        if (below(3))
            fflush(stdout);
        /* Snapshots need moments at which no rank has a child. */
        usleep(2000);
        OK(MPI_Barrier(MPI_COMM_WORLD));
    }
    OK(MPI_File_close(&lasting));
    CHECK(!stream || fclose(stream) == 0);
    return test_finish();
}
