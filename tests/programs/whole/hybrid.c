/* `hybrid STEPS`: MPI and a pool of OpenMP threads, with no code for snapshots. Each thread has
 * state of its own, takes locks that know their owner, and sends. */
#define _GNU_SOURCE
#include <mpi.h>
#include <omp.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { THREADS = 3, CELLS = 30000 };

static uint64_t dice;
#pragma omp threadprivate(dice)

static void must(int error)
{
    if (error)
        MPI_Abort(MPI_COMM_WORLD, 3);
}

int main(int argc, char **argv)
{
    int rank, size, level;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    pthread_mutex_t mutex = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
    pthread_rwlock_t rwlock = PTHREAD_RWLOCK_INITIALIZER;
    uint64_t *cells = calloc(CELLS, sizeof *cells), digest = 0;
    omp_set_dynamic(0);
    omp_set_num_threads(THREADS);
#pragma omp parallel
    dice = 1 + rank * THREADS + omp_get_thread_num();

    for (long step = 0, steps = atol(argv[1]); step < steps; step++) {
#pragma omp parallel
        {
            uint64_t theirs, *own = malloc(sizeof *own * (1 + dice % 500));
            int tag = omp_get_thread_num();
            must(pthread_mutex_lock(&mutex) || pthread_rwlock_wrlock(&rwlock));
            for (int at = 0; at < CELLS; at++) {
                must(at % 64 == 0 && (pthread_mutex_lock(&mutex) || pthread_mutex_unlock(&mutex)));
                cells[at] += dice = dice * 6364136223846793005u + 1442695040888963407u;
            }
            must(pthread_rwlock_unlock(&rwlock) || pthread_mutex_unlock(&mutex));
            *own = dice;
            MPI_Sendrecv(own, 1, MPI_UINT64_T, (rank + 1) % size, tag, &theirs, 1, MPI_UINT64_T,
                         (rank + size - 1) % size, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            dice ^= theirs >> 7;
            free(own);
        }
        digest = digest * 31 + cells[step % CELLS];
        MPI_Allreduce(MPI_IN_PLACE, &digest, 1, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
    }
    if (rank == 0)
        printf("digest %016llx\n", (unsigned long long)digest);
    fflush(stdout);
    return MPI_Finalize();
}
