/* The benchmark behind `cargo xtask bench`. The same source is built for every MPI library.
 *
 *   bench time CASE...   time each case; a name is a kind, then perhaps a size, as in latency-4k
 *   bench launch         start, meet and stop
 *   bench memory         resident bytes after MPI_Init
 *   bench count          short sends and receives for callgrind
 *   bench flag           one-way time of a bare shared flag, without MPI
 *   bench socket CASE... the latency cases over a bare loopback socket, without MPI
 *
 * It prints "library VERSION" and "result NAME VALUE" lines. BENCH_CPUS="A B" binds even ranks to
 * CPU A and odd ranks to B. BENCH_FLAG names a file of 4096 zero bytes, which 2 ranks share for a
 * bare flag. Senders rewrite their buffers, and receivers check every byte. */
#include "with_mpi.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { WINDOW = 64, QUEUE = 4096, HALO_ROWS = 2048, HALO_WIDTH = 72 };
/* xtask divides callgrind's totals by what the "count" mode reports, which is this. */
enum { COUNTED = 256 };

static uint64_t *outgoing, *incoming;
static MPI_Datatype column;
static MPI_Request requests[QUEUE];
static MPI_Status statuses[QUEUE];
static int shuffled[QUEUE];

/* ---- One iteration of each kind of case ---- */

static void latency(void) {
    for (int sender = 0; sender < 2; sender++) {
        if (rank == sender) {
            fill(outgoing, words, stamp(sender));
            MPI_Send(outgoing, words * 8, MPI_BYTE, !sender, 0, WORLD);
        } else {
            MPI_Recv(incoming, words * 8, MPI_BYTE, sender, 0, WORLD, MPI_STATUS_IGNORE);
            check(incoming, words, stamp(sender));
        }
    }
}

static void rate(void) {
    if (rank == 0) {
        fill(outgoing, WINDOW, stamp(0));
        for (int i = 0; i < WINDOW; i++)
            MPI_Isend(&outgoing[i], 8, MPI_BYTE, 1, 0, WORLD, &requests[i]);
        MPI_Waitall(WINDOW, requests, statuses);
        MPI_Recv(incoming, 0, MPI_BYTE, 1, 1, WORLD, MPI_STATUS_IGNORE);
    } else {
        for (int i = 0; i < WINDOW; i++)
            MPI_Irecv(&incoming[i], 8, MPI_BYTE, 0, 0, WORLD, &requests[i]);
        MPI_Waitall(WINDOW, requests, statuses);
        check(incoming, WINDOW, stamp(0));
        MPI_Send(outgoing, 0, MPI_BYTE, 0, 1, WORLD);
    }
}

static void barrier(void) { MPI_Barrier(WORLD); }

static void allreduce(void) {
    int first = step % 65536;
    fill_doubles((double *)outgoing, words, first + rank);
    MPI_Allreduce(outgoing, incoming, words, MPI_DOUBLE, MPI_SUM, WORLD);
    check_doubles((double *)incoming, words, first * size + size * (size - 1) / 2, size);
}

/* The root rotates, so that it cannot run ahead and turn latency into throughput. */
static void broadcast(void) {
    int root = step % size;
    if (rank == root) fill(outgoing, words, stamp(root));
    MPI_Bcast(rank == root ? outgoing : incoming, words * 8, MPI_BYTE, root, WORLD);
    if (rank != root) check(incoming, words, stamp(root));
}

static void alltoall(void) {
    fill(outgoing, words * size, stamp(rank));
    MPI_Alltoall(outgoing, words * 8, MPI_BYTE, incoming, words * 8, MPI_BYTE, WORLD);
    for (int from = 0; from < size; from++)
        check(incoming + from * words, words, stamp(from) + rank * words);
}

/* Neighbours trade a strip of a grid, `words` doubles wide, into each other's ghost strip. */
static void halo(void) {
    uint64_t *edge = outgoing + HALO_WIDTH / 2, *ghost = outgoing, wrong = 0;
    const uint64_t mine = stamp(rank), theirs = stamp(!rank);
    const size_t width = words;
    for (size_t row = 0; row < HALO_ROWS * HALO_WIDTH; row += HALO_WIDTH)
        for (size_t i = row; i < row + width; i++) edge[i] = mine + i;
    MPI_Irecv(ghost, 1, column, !rank, 0, WORLD, &requests[0]);
    MPI_Isend(edge, 1, column, !rank, 0, WORLD, &requests[1]);
    MPI_Waitall(2, requests, statuses);
    for (size_t row = 0; row < HALO_ROWS * HALO_WIDTH; row += HALO_WIDTH)
        for (size_t i = row; i < row + width; i++) wrong |= ghost[i] ^ (theirs + i);
    if (wrong) die("WRONG DATA");
}

static void ring(void) {
    int next = (rank + 1) % size, previous = (rank + size - 1) % size;
    fill(outgoing, words, stamp(rank));
    MPI_Sendrecv(outgoing, words * 8, MPI_BYTE, next, 0, incoming, words * 8, MPI_BYTE, previous, 0,
                 WORLD, MPI_STATUS_IGNORE);
    check(incoming, words, stamp(previous));
}

/* Every receive is posted before the first message is sent. */
static void match_posted(void) {
    if (rank == 0) {
        fill(outgoing, QUEUE, stamp(0));
        MPI_Recv(incoming, 0, MPI_BYTE, 1, QUEUE, WORLD, MPI_STATUS_IGNORE);
        for (int i = 0; i < QUEUE; i++)
            MPI_Send(&outgoing[shuffled[i]], 8, MPI_BYTE, 1, shuffled[i], WORLD);
    } else {
        for (int i = 0; i < QUEUE; i++)
            MPI_Irecv(&incoming[i], 8, MPI_BYTE, 0, i, WORLD, &requests[i]);
        MPI_Send(outgoing, 0, MPI_BYTE, 0, QUEUE, WORLD);
        MPI_Waitall(QUEUE, requests, statuses);
        check(incoming, QUEUE, stamp(0));
    }
}

/* Every message has arrived before the first receive is posted. */
static void match_unexpected(void) {
    if (rank == 0) {
        fill(outgoing, QUEUE, stamp(0));
        for (int i = 0; i < QUEUE; i++)
            MPI_Isend(&outgoing[i], 8, MPI_BYTE, 1, i, WORLD, &requests[i]);
        MPI_Send(incoming, 0, MPI_BYTE, 1, QUEUE, WORLD);
        MPI_Waitall(QUEUE, requests, statuses);
        MPI_Recv(incoming, 0, MPI_BYTE, 1, QUEUE, WORLD, MPI_STATUS_IGNORE);
    } else {
        MPI_Recv(incoming, 0, MPI_BYTE, 0, QUEUE, WORLD, MPI_STATUS_IGNORE);
        for (int i = 0; i < QUEUE; i++)
            MPI_Recv(&incoming[shuffled[i]], 8, MPI_BYTE, 0, shuffled[i], WORLD, MPI_STATUS_IGNORE);
        check(incoming, QUEUE, stamp(0));
        MPI_Send(outgoing, 0, MPI_BYTE, 0, QUEUE, WORLD);
    }
}

static const struct kind {
    const char *prefix;
    void (*iterate)(void);
    int operations; /* Times are reported per operation. */
} kinds[] = {
    {"latency", latency, 2},
    {"rate", rate, WINDOW},
    {"barrier", barrier, 1},
    {"allreduce", allreduce, 1},
    {"broadcast", broadcast, 1},
    {"alltoall", alltoall, 1},
    {"halo", halo, 1},
    {"crowded-allreduce", allreduce, 1},
    {"crowded-ring", ring, 1},
    {"match-posted", match_posted, QUEUE},
    {"match-unexpected", match_unexpected, QUEUE},
};

/* ---- Timing ---- */

static const struct kind *kind;

static double time_batch(long iterations) {
    double start = now(), slowest;
    for (long i = 0; i < iterations; i++, step++) kind->iterate();
    double mine = now() - start;
    MPI_Allreduce(&mine, &slowest, 1, MPI_DOUBLE, MPI_MAX, WORLD);
    return slowest;
}

/* The launcher's settings choose the transport, so "tcp-" changes nothing here. */
static const struct kind *parse_case(void) {
    const char *text = strncmp(name, "tcp-", 4) ? name : name + 4;
    for (kind = kinds; kind < kinds + sizeof kinds / sizeof *kinds; kind++)
        if (is_case(text, kind->prefix)) return kind;
    die("no such case");
}

static void time_case(void) {
    parse_case();
    size_t capacity = words * size + (kind->iterate == halo ? HALO_ROWS * HALO_WIDTH : QUEUE);
    outgoing = malloc(capacity * 8);
    incoming = malloc(capacity * 8);
    if (!outgoing || !incoming) die("out of memory");
    fill(outgoing, capacity, 0);
    fill(incoming, capacity, 0);
    if (kind->iterate == halo) {
        MPI_Type_vector(HALO_ROWS, words, HALO_WIDTH, MPI_DOUBLE, &column);
        MPI_Type_commit(&column);
    }
    MPI_Barrier(WORLD);
    double seconds = seconds_per_iteration() / kind->operations;
    if (rank == 0) printf("result %s %.6g\n", name, seconds);
    if (kind->iterate == halo) MPI_Type_free(&column);
    free(outgoing);
    free(incoming);
}

static void shuffle(void) {
    uint64_t state = 1;
    for (int i = 0; i < QUEUE; i++) {
        state = state * 6364136223846793005u + 1442695040888963407u;
        int j = (state >> 33) % (i + 1);
        shuffled[i] = shuffled[j];
        shuffled[j] = i;
    }
}

/* ---- The other modes ---- */

static int bare_flag(void) {
    pid_t child = fork();
    if (child < 0) die("cannot fork");
    rank = child == 0, name = "flag";
    bind_to_cpu(rank);
    report_flag("bare");
    if (rank == 0) waitpid(child, NULL, 0);
    return 0;
}

/* Moves all the bytes, spinning as the libraries do. */
static void transfer(int fd, int sends, void *data) {
    for (size_t done = 0; done < words * 8;) {
        char *rest = (char *)data + done;
        ssize_t n = sends ? send(fd, rest, words * 8 - done, MSG_DONTWAIT)
                          : recv(fd, rest, words * 8 - done, MSG_DONTWAIT);
        if (n == 0 || (n < 0 && errno != EAGAIN)) die("the socket broke");
        if (n > 0) done += n;
    }
}

static int bare_socket(char **cases) {
    struct sockaddr_in at = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    struct sockaddr *address = (struct sockaddr *)&at;
    socklen_t length = sizeof at;
    int listener = socket(AF_INET, SOCK_STREAM, 0), fd = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, address, length) || listen(listener, 1) ||
        getsockname(listener, address, &length) || connect(fd, address, length))
        die("cannot connect over loopback");
    pid_t child = fork();
    if (child < 0) die("cannot fork");
    rank = child == 0;
    if (rank == 1) close(fd), fd = accept(listener, NULL, NULL);
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    bind_to_cpu(rank);
    for (; (name = *cases); cases++) {
        if (parse_case()->iterate != latency) continue;
        outgoing = malloc(words * 8), incoming = malloc(words * 8);
        if (!outgoing || !incoming) die("out of memory");
        long trips = 2 + (16 << 20) / (words * 8 + (32 << 10));
        double times[1 + BATCHES];
        report_flag("before");
        for (int batch = 0; batch <= BATCHES; batch++) {
            double start = now();
            for (long i = 0; i < 2 * trips; i++, step++) {
                int sends = i % 2 == rank;
                if (sends) fill(outgoing, words, stamp(0));
                transfer(fd, sends, sends ? outgoing : incoming);
                if (!sends) check(incoming, words, stamp(0));
            }
            times[batch] = (now() - start) / trips / 2;
        }
        report_flag("after");
        qsort(times + 1, BATCHES, sizeof *times, ascending);
        if (rank == 0) printf("result %s %.6g\n", name, times[1 + BATCHES / 2]);
        free(outgoing), free(incoming);
    }
    if (rank == 0) waitpid(child, NULL, 0);
    return 0;
}

static void report_memory(void) {
    long pages, most;
    FILE *statm = fopen("/proc/self/statm", "r");
    if (!statm || fscanf(statm, "%*d %ld", &pages) != 1) die("cannot read /proc/self/statm");
    fclose(statm);
    MPI_Allreduce(&pages, &most, 1, MPI_LONG, MPI_MAX, WORLD);
    if (rank == 0) printf("result memory %ld\n", most * sysconf(_SC_PAGESIZE));
}

/* Callgrind counts only inside these two. Each compiles to a jump. */
int counted_send(const void *data, int n, MPI_Datatype type, int to, int tag, MPI_Comm comm) {
    return MPI_Send(data, n, type, to, tag, comm);
}

int counted_recv(void *data, int n, MPI_Datatype type, int from, int tag, MPI_Comm comm,
                 MPI_Status *status) {
    return MPI_Recv(data, n, type, from, tag, comm, status);
}

/* The ranks take turns by a flag outside MPI, so each message is there before its receive starts.
 * The first half warms up. The pointers are volatile to keep the compiler from inlining. */
static void count_calls(void) {
    _Atomic long *turn = shared_page();
    if (!turn) die("BENCH_FLAG is not set");
    for (long i = 0; i < 2 * COUNTED; i++) {
        __typeof__(counted_send) *volatile send = i < COUNTED ? MPI_Send : counted_send;
        __typeof__(counted_recv) *volatile recv = i < COUNTED ? MPI_Recv : counted_recv;
        uint64_t word = rank == 0 ? i : -1;
        while (*turn != 2 * i + rank) usleep(50);
        if (rank == 0) send(&word, 8, MPI_BYTE, 1, 0, WORLD);
        else recv(&word, 8, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
        check(&word, 1, i);
        ++*turn;
    }
    if (rank == 0) printf("result calls %d\n", COUNTED);
}

int main(int argc, char **argv) {
    if (argc < 2) die("usage: bench time CASE... | launch | memory | count | flag | socket CASE...");
    const char *mode = argv[1];
    if (!strcmp(mode, "flag")) return bare_flag();
    if (!strcmp(mode, "socket")) return bare_socket(argv + 2);

    MPI_Init(&argc, &argv);
    introduce();
    if (!strcmp(mode, "memory")) report_memory();
    bind_to_cpu(rank);
    if (!strcmp(mode, "count")) count_calls();
    if (!strcmp(mode, "time")) {
        shuffle();
        for (int i = 2; i < argc; i++) {
            name = argv[i];
            time_case();
            fflush(stdout);
        }
    }
    MPI_Barrier(WORLD);
    return MPI_Finalize();
}
