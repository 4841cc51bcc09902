/* habits WORD...: takes 40 steps, in which rank 0 treats files in the directory `w` as real programs
 * do. After step N it prints `step N`, and waits for as long as the file `hold.N` is there.
 *
 *   update   adds to a count in a file that stays open
 *   counter  opens a file, adds to the count in it, and closes it
 *   append   opens a log, appends a line and closes it
 *   shared   appends to `results.csv`, which stays open
 *   rotate   renames its log at step 25, and starts another
 *   rewind   rewrites an open table, which grows
 *   scratch  keeps a count in a file, which it deletes at step 25
 *   outputs  writes a new file at each step
 *   bulk     rewrites the file `old.N` in place at step N
 *   consult  opens `table` to read at step 15, and adds its number at step 25
 *   shell    runs `sh script N` at step N
 *   mapped   maps `table` for writing at step 1, and only reads it
 *   listing  takes the next 100 entries of the directory `queue` at each step, and deletes them
 *   input    adds up its standard input
 *   named    names its state, which suits only the habits that keep no file open
 */
#include "check.h"

#include <dirent.h>
#include <stdbool.h>
#include <sys/mman.h>

enum { STEPS = 40, BULK = 200000 };

static char **words;
static struct {
    int step, total;
} state;

static bool has(const char *habit)
{
    for (char **word = words; *word; word++)
        if (!strcmp(*word, habit))
            return true;
    return false;
}

static FILE *opened(const char *name, const char *mode)
{
    char path[64];
    snprintf(path, sizeof path, "w/%s", name);
    CONTEXT("%s", path);
    FILE *file = fopen(path, mode);
    CHECK(file);
    return file;
}

static FILE *logged(FILE *file)
{
    CHECK(fprintf(file, "line %d\n", state.step) > 0 && fflush(file) == 0);
    return file;
}

/* It reads past stdio's buffer, which a snapshot would bring back. */
static FILE *counted(FILE *file)
{
    char text[16] = "";
    CHECK(pread(fileno(file), text, sizeof text - 1, 0) >= 0);
    int count = atoi(text) + 1, length = snprintf(text, sizeof text, "%d\n", count);
    CHECK_EQ(pwrite(fileno(file), text, length, 0), length);
    state.total += count;
    return file;
}

static void work(int step)
{
    static FILE *work, *results, *log, *rows, *scratch, *table;
    char name[32];
    int value;
    if (has("update"))
        work = counted(work ? work : opened("work", "w+"));
    if (has("counter"))
        fclose(counted(opened("count", step == 1 ? "w+" : "r+")));
    if (has("append"))
        fclose(logged(opened("appended", "a")));
    if (has("shared"))
        results = logged(results ? results : opened("results.csv", "a"));
    if (has("rotate")) {
        log = logged(log ? log : opened("log", "w"));
        if (step == 25) {
            CHECK(fclose(log) == 0 && rename("w/log", "w/log.1") == 0);
            log = NULL;
        }
    }
    if (has("rewind")) {
        rewind(rows = rows ? rows : opened("rows", "w"));
        for (int row = 0; row < step; row++)
            fprintf(rows, "%d\n", step * row);
        fflush(rows);
    }
    if (has("scratch") && step <= 25) {
        scratch = counted(scratch ? scratch : opened("scratch", "w+"));
        CHECK(step < 25 || (fclose(scratch) == 0 && unlink("w/scratch") == 0));
    }
    if (has("outputs")) {
        snprintf(name, sizeof name, "output.%d", step);
        fclose(logged(opened(name, "wx")));
    }
    if (has("bulk")) {
        static char bytes[BULK];
        snprintf(name, sizeof name, "old.%d", step);
        FILE *file = opened(name, "r+");
        CHECK_EQ(pread(fileno(file), bytes, BULK, 0), BULK);
        for (int at = 0; at < BULK; at++)
            bytes[at] += step;
        CHECK(pwrite(fileno(file), bytes, BULK, 0) == BULK && fclose(file) == 0);
    }
    if (has("consult") && step == 15)
        table = opened("table", "r");
    if (has("consult") && step == 25) {
        CHECK(fscanf(table, "%d", &value) == 1 && fclose(table) == 0);
        state.total += value;
    }
    if (has("shell")) {
        snprintf(name, sizeof name, "sh script %d", step);
        CHECK_EQ(system(name), 0);
    }
    if (has("mapped")) {
        static char *memory;
        memory = memory ? memory : mmap(NULL, 2, PROT_READ | PROT_WRITE, MAP_SHARED, fileno(opened("table", "r+")), 0);
        state.total += memory[0];
    }
    if (has("listing")) {
        static DIR *queue;
        struct dirent *entry;
        CHECK(queue = queue ? queue : opendir("w/queue"));
        for (int turn = 0; turn < 100 && (entry = readdir(queue)); turn++)
            state.total += unlinkat(dirfd(queue), entry->d_name, 0) == 0;
    }
    if (has("input") && scanf("%d", &value) == 1)
        state.total += value;
}

static void hold(void)
{
    char name[32];
    snprintf(name, sizeof name, "hold.%d", state.step);
    for (int is_held, taken;; usleep(5000)) {
        is_held = access(name, F_OK) == 0;
        OK(MPI_Bcast(&is_held, 1, MPI_INT, 0, MPI_COMM_WORLD));
        if (!is_held)
            return;
        if (has("named"))
            OK(MPIX_Checkpoint_poll(&taken));
    }
}

int main(int argc, char **argv)
{
    int restored;
    test_init(&argc, &argv);
    words = argv + 1;
    if (has("named")) {
        OK(MPIX_Checkpoint_protect("state", &state, sizeof state));
        OK(MPIX_Checkpoint_restore(&restored));
    }
    while (state.step < STEPS) {
        hold();
        state.step++;
        if (rank == 0) {
            work(state.step);
            printf("step %d\n", state.step);
            fflush(stdout);
        }
    }
    if (rank == 0)
        printf("total %d\n", state.total);
    return MPI_Finalize();
}
