/* Reads the descriptors of arrays that may not be contiguous. */

#include <stdlib.h>

#include "arrays.h"

/* An empty array counts as contiguous. So does an assumed-size one, whose last extent is negative. */
static int is_contiguous(const Section *section) {
    ptrdiff_t bytes = section->element_bytes;
    int has_gaps = 0;
    for (size_t i = 0; i < section->rank; i++) {
        ptrdiff_t extent = section->axes[i].extent;
        if (extent <= 0) return 1;
        has_gaps |= extent > 1 && section->axes[i].stride != bytes;
        bytes *= extent;
    }
    return !has_gaps || bytes == 0;
}

static void *tagged(Section *section) {
    return (void *)((uintptr_t)section | SECTION_TAG << ADDRESS_BITS);
}

/* The core library refuses this one. */
static void *unknown(Section *section) {
    section->element_bytes = 0;
    return tagged(section);
}

/* gfortran's codes for the types of elements. */
enum { UNKNOWN = 0, COMPLEX = 4, CHARACTER = 6 };

/* An array that is not allocated has a null address, and the rest of its descriptor is undefined. */
void *from_gfortran(const GfortranArray *array, Section *section) {
    if (!array->first) return NULL;
    /* Intel's compiler calls the same symbols. Its descriptor has flags where this one has the version. */
    if (array->version != 0 && array->type == UNKNOWN) return unknown(section);
    ptrdiff_t declared = array->element_bytes, span = array->span > declared ? array->span : declared;
    /* Only the span tells the size of a polymorphic element. */
    int is_intrinsic = array->type <= COMPLEX || array->type == CHARACTER;
    section->first = array->first;
    section->element_bytes = is_intrinsic ? declared : span;
    section->rank = array->rank;
    for (int i = 0; i < array->rank; i++) {
        section->axes[i].extent = array->axes[i].upper - array->axes[i].lower + 1;
        section->axes[i].stride = array->axes[i].stride * span;
    }
    return is_contiguous(section) ? array->first : tagged(section);
}

/* For a CLASS(*) array gfortran gives the size of its own record of the array, not that of an element. That
 * record is a descriptor and two words. Before version 12 only elements that would overlap give it away. */
static int may_be_unlimited_polymorphic(const CfiArray *array) {
    enum { CFI_TYPE_OTHER = -1 };
    if (array->axes[0].extent > 1 && (size_t)labs(array->axes[0].stride) < array->element_bytes) return 1;
    size_t fixed = sizeof(GfortranArray) + 2 * sizeof(void *), axis = sizeof array->axes[0];
    return array->type == CFI_TYPE_OTHER && array->element_bytes > fixed && (array->element_bytes - fixed) % axis == 0;
}

void *from_cfi(const CfiArray *array, Section *section) {
    if (!array->first) return NULL;
    section->first = array->first;
    section->element_bytes = array->element_bytes;
    section->rank = array->rank;
    for (int i = 0; i < array->rank; i++) {
        section->axes[i].extent = array->axes[i].extent;
        section->axes[i].stride = array->axes[i].stride;
    }
    if (is_contiguous(section)) return array->first;
    return may_be_unlimited_polymorphic(array) ? unknown(section) : tagged(section);
}
