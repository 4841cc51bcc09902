/* Makes the calls that a signal would cut short, one after the other, while snapshots are taken.
 * With an argument, it writes a million numbered lines instead, in one `writev`. */
#define _GNU_SOURCE
#include "check.h"
#include "lives.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/random.h>
#include <sys/select.h>
#include <sys/syscall.h>
#include <sys/uio.h>

enum { BYTES = 2 << 20, WAYS = 10, LINES = 1000000, WIDTH = 8 };

/* Whether a call has given its usual result. */
static int is_whole(long way, int dice, int zeros, char *room)
{
    struct iovec pieces[] = {{room, 5}, {room, 0}, {room + 5, BYTES - 5}};
    struct timespec moment = {0, 20000};
    sigset_t none;
    sigemptyset(&none);
    room[BYTES - 1] = 1;
    switch (way) {
    case 0: return read(dice, room, BYTES) == BYTES;
    case 1: return pread(zeros, room, BYTES, 0) == BYTES && room[BYTES - 1] == 0;
    case 2: return readv(zeros, pieces, 3) == BYTES && room[BYTES - 1] == 0;
    case 3: return getrandom(room, BYTES, 0) == BYTES;
    case 4: return syscall(SYS_getrandom, room, BYTES, 0) == BYTES;
    case 5: return syscall(SYS_select, 0, NULL, NULL, NULL, &(struct timeval){0, 20}) == 0;
    case 6: return syscall(SYS_ppoll, NULL, 0, &moment, NULL, 8) == 0;
    case 7: return select(0, NULL, NULL, NULL, &(struct timeval){0, 20}) == 0;
    case 8: return sigtimedwait(&none, NULL, &moment) == -1 && errno == EAGAIN;
    default: return pselect(0, NULL, NULL, NULL, &moment, NULL) == 0;
    }
}

static void *repeat(void *way)
{
    int dice = open("/dev/urandom", O_RDONLY), zeros = open("/dev/zero", O_RDONLY);
    char *room = malloc(BYTES);
    for (long turn = 0; !is_over(); turn++) {
        long which = (long)way + turn % (WAYS / 2);
        CHECK_EQ(is_whole(which, dice, zeros, room) ? -1 : which, -1);
    }
    return NULL;
}

static int gather(void)
{
    char *text = malloc(LINES * WIDTH + 1);
    for (int line = 0; line < LINES; line++)
        sprintf(text + line * WIDTH, "%07d\n", line);
    struct iovec pieces[] = {{text, 3}, {text + 3, 5000000}, {text + 5000003, LINES * WIDTH - 5000003}};
    CHECK_EQ(writev(STDOUT_FILENO, pieces, 3), LINES * WIDTH);
    return MPI_Finalize();
}

int main(int argc, char **argv)
{
    test_init(&argc, &argv);
    if (argc > 1)
        return gather();
    pthread_t threads[2];
    for (long at = 0; at < 2; at++)
        pthread_create(&threads[at], NULL, repeat, (void *)(at * WAYS / 2));
    while (!is_over())
        announce(), usleep(1000);
    for (int at = 0; at < 2; at++)
        pthread_join(threads[at], NULL);
    return test_finish();
}
