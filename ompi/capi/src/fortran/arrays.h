/* Buffers that come as array descriptors.
 *
 * A contiguous array goes to C as its address. Any other goes as the tagged address of a Section, which
 * the core library turns into a datatype before the call returns (see src/args/section.rs). */

#ifndef SKEIN_FORTRAN_ARRAYS_H
#define SKEIN_FORTRAN_ARRAYS_H

#include <stddef.h>
#include <stdint.h>

/* What gfortran passes for an assumed-rank argument. Strides count spans. */
typedef struct {
    char *first;
    ptrdiff_t offset;
    size_t element_bytes;
    int version;
    signed char rank, type;
    short attribute;
    ptrdiff_t span;
    struct { ptrdiff_t stride, lower, upper; } axes[];
} GfortranArray;

/* What it passes to a BIND(C) routine: its CFI_cdesc_t, whose header comes only with the compiler. Strides
 * count bytes. */
typedef struct {
    char *first;
    size_t element_bytes;
    int version;
    signed char rank, attribute;
    short type;
    struct { ptrdiff_t lower, extent, stride; } axes[];
} CfiArray;

enum { MAX_RANK = 15 };

/* The type that gfortran gives a polymorphic variable in a CfiArray. Before version 12 it gives a scalar
 * CFI_TYPE_CPTR, perhaps with a size in the high byte. Of all types only these have the low three bits set. */
enum { CFI_TYPE_OTHER = -1, CFI_TYPE_CPTR = 7 };

static inline int may_be_polymorphic(const CfiArray *array) {
    return (array->type & CFI_TYPE_CPTR) == CFI_TYPE_CPTR;
}

/* gfortran 8 passes a GfortranArray to a BIND(C) routine too. In the place of the type, which is never zero,
 * that has the high bits of an element's size. */
static inline int is_from_gfortran_8(const CfiArray *array) {
    return array->type == 0;
}

static inline size_t text_length(const CfiArray *text) {
    return is_from_gfortran_8(text) ? ((const GfortranArray *)text)->element_bytes : text->element_bytes;
}

typedef struct {
    char *first;
    /* Zero if the descriptor does not tell. */
    size_t element_bytes;
    /* Zero if the descriptor cannot be read. */
    size_t rank;
    /* Whether the count is only a limit for one incoming message, and so may reach beyond the section. */
    size_t is_receiving;
    struct { ptrdiff_t extent, stride; } axes[MAX_RANK];
} Section;

#define SECTION_TAG ((uintptr_t)0x8f08)
enum { ADDRESS_BITS = 48 };

static inline int is_section(const void *buffer) {
    return (uintptr_t)buffer >> ADDRESS_BITS == SECTION_TAG;
}

/* Raises MPI_ERR_BUFFER for a call that needs contiguous memory. It is in src/calls/fortran.rs. */
int skein_refuse_section(const char *call, const char *argument, int handle);

#pragma GCC visibility push(hidden)
/* These functions give the buffer for C, which may refer to `section`. */
void *from_gfortran(const GfortranArray *array, Section *section);
void *from_cfi(const CfiArray *array, Section *section);
/* Takes a polymorphic array for contiguous if it may be, for a call that allows no other. */
void *as_range(void *buffer, Section *section);
#pragma GCC visibility pop

/* Quick tests for the commonest contiguous arrays. */

static inline int is_plain_gfortran(const GfortranArray *array) {
    if (array->rank == 0) return array->version == 0;
    return array->rank == 1 && array->axes[0].stride == 1 && array->span == (ptrdiff_t)array->element_bytes;
}

static inline int is_plain_cfi(const CfiArray *array) {
    if (may_be_polymorphic(array) || is_from_gfortran_8(array)) return 0;
    return array->rank == 0 || (array->rank == 1 && array->axes[0].stride == (ptrdiff_t)array->element_bytes);
}

#endif
