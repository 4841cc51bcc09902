/* copier whole|named [DESCRIPTOR]: each rank reads a title, and then copies lines from standard
 * input, or from a descriptor, to standard output, with its rank before each.
 *
 * A rank that has come to the line "hold NAME" waits until the file NAME is there. So a test can
 * take a snapshot or kill at a known place. All ranks that have input must have the same holds.
 */
#include "check.h"

static struct {
    char title[64], hold[64];
    long lines;
    int ended;
} state;

static int is_named;

/* Copies up to the next hold or the end. */
static void copy(FILE *input)
{
    char line[256];
    while (fgets(line, sizeof line, input)) {
        state.lines++;
        printf("%d %s", rank, line);
        if (sscanf(line, "hold %63s", state.hold) == 1) {
            fflush(stdout);
            return;
        }
    }
    state.ended = 1;
}

int main(int argc, char **argv)
{
    char title[64] = "";
    int restored, taken, all_ended = 0;
    test_init(&argc, &argv);
    is_named = strcmp(argv[1], "named") == 0;
    FILE *input = argc > 2 ? fdopen(atoi(argv[2]), "r") : stdin;
    if (argc > 2 && rank != 0)
        input = fopen("/dev/null", "r");
    CHECK(input != NULL);

    /* A restart that runs from here again must find the same title. */
    if (fgets(title, sizeof title, input))
        strcpy(state.title, title);
    if (is_named) {
        OK(MPIX_Checkpoint_protect("state", &state, sizeof state));
        OK(MPIX_Checkpoint_restore(&restored));
    }
    CHECK(strcmp(title, state.title) == 0);

    while (!all_ended) {
        if (!state.hold[0] || access(state.hold, F_OK) == 0) {
            state.hold[0] = 0;
            copy(input);
        } else {
            usleep(2000);
        }
        if (is_named)
            OK(MPIX_Checkpoint_poll(&taken));
        OK(MPI_Allreduce(&state.ended, &all_ended, 1, MPI_INT, MPI_LAND, MPI_COMM_WORLD));
    }
    if (state.lines)
        printf("%d copied %ld lines of %s", rank, state.lines, state.title);
    OK(MPI_Finalize());
    return 0;
}
