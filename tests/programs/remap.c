/* Two ranks send from and into one address whose pages are replaced between messages. A transport
 * that keeps the old pages registered would move the old bytes. */
#include "p2p.h"

#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>

enum { BYTES = 4 << 20, PAGE = 1 << 16 };
enum way { KEEP, UNMAP, DISCARD, MAP_OVER, MOVE_OVER, RAW_UNMAP, ONE_PAGE, ATTACH_OVER, WAYS };

static char *map(void *at, size_t bytes)
{
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | (at ? MAP_FIXED : 0);
    char *memory = mmap(at, bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
    CHECK(memory != MAP_FAILED);
    return memory;
}

static void replace(char *memory, enum way way)
{
    if (way == UNMAP)
        CHECK_EQ(munmap(memory, BYTES), 0);
    if (way == RAW_UNMAP)
        CHECK_EQ(syscall(SYS_munmap, memory, (size_t)BYTES), 0);
    if (way == UNMAP || way == RAW_UNMAP || way == MAP_OVER)
        map(memory, BYTES);
    if (way == DISCARD)
        CHECK_EQ(madvise(memory, BYTES, MADV_DONTNEED), 0);
    if (way == MOVE_OVER)
        CHECK(mremap(map(NULL, BYTES), BYTES, BYTES, MREMAP_MAYMOVE | MREMAP_FIXED, memory) == memory);
    if (way == ONE_PAGE)
        map(memory + BYTES / 2, PAGE);
    if (way == ATTACH_OVER) {
        int segment = shmget(IPC_PRIVATE, BYTES, 0600);
        void *attached = shmat(segment, memory, SHM_REMAP);
        CHECK(shmctl(segment, IPC_RMID, NULL) == 0 && attached == memory);
    }
}

static void transfer(char *memory, int seed)
{
    if (rank == 0) {
        fill_pattern(memory, BYTES, seed);
        OK(MPI_Send(memory, BYTES, MPI_BYTE, 1, 0, WORLD));
    } else {
        OK(MPI_Recv(memory, BYTES, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE));
        CHECK_PATTERN(memory, BYTES, seed);
    }
}

int main(int argc, char **argv)
{
    test_init(&argc, &argv);
    CHECK_EQ(size, 2);
    char *memory = map(NULL, BYTES);
    for (enum way way = KEEP; way < WAYS; way++) {
        CONTEXT("way %d", way);
        replace(memory, way);
        transfer(memory, way);
    }
    for (int round = 0; round < 3; round++) {
        CONTEXT("malloc, round %d", round);
        memory = test_alloc(BYTES);
        transfer(memory, WAYS + round);
        free(memory);
    }
    return test_finish();
}
