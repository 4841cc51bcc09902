/* The sentinels, such as MPI_IN_PLACE, which are known by their addresses.
 *
 * A library that the loader does not bind to the same common blocks as libmpifort has sentinels of its
 * own. Looking for those may take the loader's lock, so the frequent calls do it only for an address at
 * which a sentinel that matters could lie. */

#ifndef SKEIN_FORTRAN_SENTINELS_H
#define SKEIN_FORTRAN_SENTINELS_H

#include <stdint.h>

#include "../../generated/include/mpi.h"

/* What the loader has bound libmpifort to: the blocks of blocks.S, or a program's copies. */
extern struct { int bottom, in_place; MPI_Status status_ignore; } mpipriv1_;
extern struct { MPI_Status statuses_ignore; int errcodes_ignore; } mpipriv2_;
extern int MPIR_F08_MPI_BOTTOM, MPIR_F08_MPI_IN_PLACE;
extern MPI_Status MPIR_F08_MPI_STATUS_IGNORE_OBJ, MPIR_F08_MPI_STATUSES_IGNORE_OBJ;

/* Programs mix up the singular and the plural of a constant, so the two are one sentinel. */
typedef enum {
    ORDINARY,
    BOTTOM,
    IN_PLACE,
    BUFFER_AUTOMATIC,
    STATUS_IGNORE,
    ERRCODES_IGNORE,
    ARGV_NULL,
    UNWEIGHTED,
    WEIGHTS_EMPTY,
} Sentinel;

#pragma GCC visibility push(hidden)

/* Which sentinel of any loaded library is at this address. */
Sentinel sentinel_at(const void *address);

/* An argument that may be MPI_BOTTOM, MPI_IN_PLACE or MPI_BUFFER_AUTOMATIC, for C, and the reverse. */
void *c_location(void *location);
void *fortran_location(void *location);

#pragma GCC visibility pop

/* Compilers align a common block to at least this. */
enum { BLOCK_ALIGNMENT = 16 };

/* The handles of the basic predefined datatypes have one top byte. */
static inline int is_basic(MPI_Datatype datatype) {
    return (unsigned)datatype >> 24 == (unsigned)MPI_BYTE >> 24;
}

/* Whether a message buffer may be a sentinel of any library. MPI_BOTTOM needs a derived datatype, and
 * MPI_IN_PLACE a collective call. The first test also finds them where they are an error. */
static inline int may_be_sentinel(const void *buffer, MPI_Datatype datatype, int is_collective) {
    uintptr_t address = (uintptr_t)buffer, offset = address % BLOCK_ALIGNMENT;
    return address - (uintptr_t)&mpipriv1_ <= sizeof(int) ||
           (!is_basic(datatype) && (offset == 0 || buffer == &MPIR_F08_MPI_BOTTOM)) ||
           (is_collective && (offset == sizeof(int) || buffer == &MPIR_F08_MPI_IN_PLACE));
}

static inline void *c_buffer(void *buffer, MPI_Datatype datatype, int is_collective) {
    if (buffer == &mpipriv1_.in_place || buffer == &MPIR_F08_MPI_IN_PLACE) return MPI_IN_PLACE;
    return may_be_sentinel(buffer, datatype, is_collective) ? c_location(buffer) : buffer;
}

/* Another library's MPI_STATUS_IGNORE has room for one status, so it does no harm to write there. */
static inline MPI_Status *c_status(void *status) {
    int is_ignored = status == &mpipriv1_.status_ignore || status == &MPIR_F08_MPI_STATUS_IGNORE_OBJ ||
                     status == &mpipriv2_.statuses_ignore || status == &MPIR_F08_MPI_STATUSES_IGNORE_OBJ;
    return is_ignored ? MPI_STATUS_IGNORE : status;
}

/* In their blocks, both of the ignored statuses lie at multiples of 8. */
static inline MPI_Status *c_statuses(void *statuses, int count) {
    MPI_Status *known = c_status(statuses);
    int is_possible = count > 1 && known != MPI_STATUS_IGNORE && (uintptr_t)statuses % 8 == 0;
    return is_possible && sentinel_at(statuses) == STATUS_IGNORE ? MPI_STATUSES_IGNORE : known;
}

static inline int *c_weights(int *weights) {
    Sentinel sentinel = sentinel_at(weights);
    return sentinel == UNWEIGHTED ? MPI_UNWEIGHTED : sentinel == WEIGHTS_EMPTY ? MPI_WEIGHTS_EMPTY : weights;
}

static inline int *c_errcodes(int *errcodes) {
    return sentinel_at(errcodes) == ERRCODES_IGNORE ? MPI_ERRCODES_IGNORE : errcodes;
}

#endif
