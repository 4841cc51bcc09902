/* The size sweep of `cargo xtask bench --study sweep`, on 2 ranks, for every MPI library.
 *
 *   sweep time KIND-BYTES...
 *
 * Any number of bytes will do; a reduction rounds it up to whole doubles. It prints what bench.c
 * prints, and is bound in the same way. */
#define BATCH_SECONDS 0.002
#define CASE_SECONDS 0.15
#include "with_mpi.h"

static char *outgoing, *incoming;
static size_t bytes;

/* ---- Blocks of `bytes` bytes, at any address ---- */

VECTORISED static void fill_block(char *to, uint64_t word) {
    const size_t whole = bytes / 8 * 8;
    for (size_t at = 0; at < whole; at += 8, word++) memcpy(to + at, &word, 8);
    for (size_t at = whole; at < bytes; at++) to[at] = word >> 56;
}

VECTORISED static void check_block(const char *from, uint64_t word) {
    const size_t whole = bytes / 8 * 8;
    uint64_t wrong = 0, got;
    for (size_t at = 0; at < whole; at += 8, word++) memcpy(&got, from + at, 8), wrong |= got ^ word;
    for (size_t at = whole; at < bytes; at++) wrong |= from[at] != (char)(word >> 56);
    if (wrong) die("WRONG DATA");
}

/* ---- One iteration of each kind. Roots rotate, so that none can run ahead. ---- */

static void latency(void) {
    for (int sender = 0; sender < 2; sender++) {
        if (rank == sender) {
            fill_block(outgoing, stamp(sender));
            MPI_Send(outgoing, bytes, MPI_BYTE, !sender, 0, WORLD);
        } else {
            MPI_Recv(incoming, bytes, MPI_BYTE, sender, 0, WORLD, MPI_STATUS_IGNORE);
            check_block(incoming, stamp(sender));
        }
    }
}

static void broadcast(void) {
    int root = step % 2;
    if (rank == root) fill_block(outgoing, stamp(root));
    MPI_Bcast(rank == root ? outgoing : incoming, bytes, MPI_BYTE, root, WORLD);
    if (rank != root) check_block(incoming, stamp(root));
}

static void reduce(void) {
    int count = (bytes + 7) / 8, first = step % 65536, root = step % 2;
    fill_doubles((double *)outgoing, count, first + rank);
    MPI_Reduce(outgoing, incoming, count, MPI_DOUBLE, MPI_SUM, root, WORLD);
    if (rank == root) check_doubles((double *)incoming, count, 2 * first + 1, 2);
}

static void allreduce(void) {
    int count = (bytes + 7) / 8, first = step % 65536;
    fill_doubles((double *)outgoing, count, first + rank);
    MPI_Allreduce(outgoing, incoming, count, MPI_DOUBLE, MPI_SUM, WORLD);
    check_doubles((double *)incoming, count, 2 * first + 1, 2);
}

static void allgather(void) {
    fill_block(outgoing, stamp(rank));
    MPI_Allgather(outgoing, bytes, MPI_BYTE, incoming, bytes, MPI_BYTE, WORLD);
    for (int from = 0; from < 2; from++) check_block(incoming + from * bytes, stamp(from));
}

static void alltoall(void) {
    for (int to = 0; to < 2; to++) fill_block(outgoing + to * bytes, stamp(2 * rank + to));
    MPI_Alltoall(outgoing, bytes, MPI_BYTE, incoming, bytes, MPI_BYTE, WORLD);
    for (int from = 0; from < 2; from++) check_block(incoming + from * bytes, stamp(2 * from + rank));
}

static const struct kind {
    const char *prefix;
    void (*iterate)(void);
} kinds[] = {
    {"latency", latency},     {"broadcast", broadcast}, {"reduce", reduce},
    {"allreduce", allreduce}, {"allgather", allgather}, {"alltoall", alltoall},
}, *kind;

/* ---- Timing ---- */

static double time_batch(long iterations) {
    double start = now(), slowest;
    for (long i = 0; i < iterations; i++, step++) kind->iterate();
    double mine = now() - start;
    MPI_Allreduce(&mine, &slowest, 1, MPI_DOUBLE, MPI_MAX, WORLD);
    return slowest;
}

static void time_case(void) {
    for (kind = kinds; !is_case(name, kind->prefix);)
        if (++kind == kinds + sizeof kinds / sizeof *kinds) die("no such case");
    bytes = strtoul(name + strlen(kind->prefix) + 1, NULL, 10);
    outgoing = malloc(2 * bytes + 8), incoming = malloc(2 * bytes + 8);
    if (!outgoing || !incoming) die("out of memory");
    time_batch(2); /* touches the pages */
    double seconds = seconds_per_iteration() / (kind->iterate == latency ? 2 : 1);
    if (rank == 0) printf("result %s %.6g\n", name, seconds);
    fflush(stdout);
    free(outgoing), free(incoming);
}

int main(int argc, char **argv) {
    if (argc < 3 || strcmp(argv[1], "time")) die("usage: sweep time KIND-BYTES...");
    MPI_Init(&argc, &argv);
    introduce();
    bind_to_cpu(rank);
    for (int i = 2; i < argc; i++) name = argv[i], time_case();
    return MPI_Finalize();
}
