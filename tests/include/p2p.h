/* What the point-to-point tests share: a ring of ranks, and checks of a status. */
#ifndef P2P_H
#define P2P_H

#include "check.h"

#define WORLD MPI_COMM_WORLD

/* On one rank both neighbours are the rank itself, so every ring test also covers self sends. */
#define NEXT ((rank + 1) % size)
#define PREVIOUS ((rank + size - 1) % size)

/* One size for each way that a message can travel, and the largest of them. */
#define SOME_SIZES {0, 1, 40, 1000, 30000, 70001, 1200007}
#define LARGEST 1200007

#define CHECK_STATUS(status, source, tag, bytes) \
    do { \
        CHECK_EQ((status).MPI_SOURCE, source); \
        CHECK_EQ((status).MPI_TAG, tag); \
        CHECK_EQ(bytes_of(&(status)), bytes); \
        CHECK(!was_cancelled(&(status))); \
    } while (0)

#define CHECK_EMPTY_STATUS(status) CHECK_STATUS(status, MPI_ANY_SOURCE, MPI_ANY_TAG, 0)

static inline int bytes_of(const MPI_Status *status)
{
    int bytes;
    OK(MPI_Get_count(status, MPI_BYTE, &bytes));
    return bytes;
}

static inline int was_cancelled(const MPI_Status *status)
{
    int cancelled;
    OK(MPI_Test_cancelled(status, &cancelled));
    return cancelled;
}

static inline void wait_for(MPI_Request *request)
{
    OK(MPI_Wait(request, MPI_STATUS_IGNORE));
}

/* A pattern's seed that differs for each sender and each message. */
static inline uint64_t seed_of(int sender, int message)
{
    return (uint64_t)sender << 32 | (uint32_t)message;
}

#endif
