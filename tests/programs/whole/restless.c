/* Until the file `go` is there, and without calling MPI, it keeps at one thing. With `files` that is
 * to add to a count in a file, in place. With `memory` it is to hold the lock of `malloc`. */
#define _GNU_SOURCE
#include "check.h"

#include <fcntl.h>
#include <malloc.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    test_init(&argc, &argv);
    char name[16];
    long count = 0, stored = 0;
    snprintf(name, sizeof name, "count%d", rank);
    int file = open(name, O_RDWR | O_CREAT, 0600), keeps_count = strcmp(argv[1], "files") == 0;
    CHECK_EQ(pwrite(file, &count, sizeof count, 0), sizeof count);
    /* Free blocks make `mallinfo2` slow, and it walks them under the lock. */
    static void *blocks[40000];
    for (int at = 0; at < 40000; at++)
        blocks[at] = malloc(200);
    for (int at = 0; at < 40000; at += 2)
        free(blocks[at]);
    puts("ready");
    fflush(stdout);
    while (access("go", F_OK) != 0) {
        if (keeps_count) {
            CHECK(pread(file, &stored, sizeof stored, 0) == sizeof stored && stored == count++);
            CHECK_EQ(pwrite(file, &count, sizeof count, 0), sizeof count);
        } else {
            CHECK(mallinfo2().ordblks > 0);
        }
    }
    return test_finish();
}
