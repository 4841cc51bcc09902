/* shmem_heap fits|exceeds|untouched BYTES: what becomes of an allocation of that size. */
#include "shmem_check.h"
#include <dirent.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

/* What this process has resident, plus what its files in memory hold, mapped or not. */
static long long memory_in_use(void)
{
    long long pages, bytes = 0;
    FILE *statm = fopen("/proc/self/statm", "r");
    CHECK(statm && fscanf(statm, "%*d %lld", &pages) == 1 && fclose(statm) == 0);
    DIR *dir = opendir("/proc/self/fd");
    struct stat file;
    for (struct dirent *entry; (entry = readdir(dir));)
        if (fstatat(dirfd(dir), entry->d_name, &file, 0) == 0 && S_ISREG(file.st_mode) && file.st_nlink == 0)
            bytes += file.st_blocks * 512;
    closedir(dir);
    return bytes + pages * sysconf(_SC_PAGESIZE);
}

static void untouched(size_t bytes)
{
    static char global[256 << 20];
    char *plain = shmem_malloc(bytes / 2), *zeroed = shmem_calloc(bytes / 2, 1);
    CHECK(plain && zeroed);
    char *ends[] = {plain + bytes / 2 - 1, zeroed + bytes / 2 - 1, global + sizeof global - 1};
    for (int i = 0; i < LENGTH(ends); i++) {
        shmem_char_p(ends[i], 1, next);
        shmem_barrier_all();
        CHECK_EQ(*ends[i], 1);
    }
    if (memory_in_use() > 64 << 20)
        FAIL("%lld bytes are in use", memory_in_use());

    /* Nor does a fork copy it, or touch it. */
    int status;
    struct rusage child;
    if (fork() == 0)
        _exit(*ends[0] + *ends[1] + *ends[2] + zeroed[0] != 3);
    CHECK(wait3(&status, 0, &child) > 0 && status == 0);
    CHECK(child.ru_maxrss < 64 << 10 && memory_in_use() < 64 << 20);
}

int main(int argc, char **argv)
{
    CHECK_EQ(argc, 3);
    size_t bytes = strtoull(argv[2], NULL, 10);
    pe_init();
    if (strcmp(argv[1], "untouched") == 0) {
        untouched(bytes);
    } else if (strcmp(argv[1], "fits") == 0) {
        /* What is freed in pieces can be had again in one. */
        char *first = shmem_malloc(bytes / 4), *second = shmem_malloc(bytes / 4);
        shmem_free(first);
        shmem_free(second);
        char *all = shmem_malloc(bytes);
        CHECK(first && second && all);
        shmem_char_p(all + bytes - 1, 1, next);
        shmem_barrier_all();
        CHECK_EQ(all[bytes - 1], 1);
    } else {
        CHECK(shmem_malloc(bytes) == NULL);
        CHECK(shmem_malloc(1000) != NULL);
    }
    return pe_finish();
}
