/* What a running job holds. argv[1] is "memory", or "names" in a private network and /dev/shm. */
#include "p2p.h"

#include <dirent.h>

static long resident_kib(void)
{
    long pages;
    FILE *statm = fopen("/proc/self/statm", "r");
    CHECK(statm && fscanf(statm, "%*d %ld", &pages) == 1);
    fclose(statm);
    return pages * (sysconf(_SC_PAGESIZE) / 1024);
}

static void no_sockets_in(const char *table)
{
    char line[512];
    FILE *file = fopen(table, "r");
    if (!file)
        return; /* a kernel without IPv6 */
    CHECK(fgets(line, sizeof line, file));
    if (fgets(line, sizeof line, file))
        FAIL("%s has %s", table, line);
    fclose(file);
}

static void no_files_in(const char *path)
{
    DIR *dir = opendir(path);
    CHECK(dir);
    for (struct dirent *entry; (entry = readdir(dir));)
        if (strcmp(entry->d_name, ".") && strcmp(entry->d_name, ".."))
            FAIL("%s has %s", path, entry->d_name);
    closedir(dir);
}

int main(int argc, char **argv)
{
    test_init(&argc, &argv);
    if (strcmp(argv[1], "memory") == 0) {
        long kib = resident_kib();
        printf("%ld KiB resident\n", kib);
        CHECK(kib < 8 * 1024);
    } else {
        OK(MPI_Sendrecv(NULL, 0, MPI_INT, NEXT, 0, NULL, 0, MPI_INT, PREVIOUS, 0, WORLD, MPI_STATUS_IGNORE));
        OK(MPI_Barrier(WORLD));
        no_sockets_in("/proc/net/tcp");
        no_sockets_in("/proc/net/tcp6");
        no_sockets_in("/proc/net/udp");
        no_sockets_in("/proc/net/udp6");
        /* What never has a name cannot be left behind, however the job ends. */
        no_files_in("/dev/shm");
        no_files_in(getenv("TMPDIR"));
        no_files_in(".");
    }
    return test_finish();
}
