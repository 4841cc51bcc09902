/* Reads the descriptors of arrays that may not be contiguous. */

#define _GNU_SOURCE

#include <dlfcn.h>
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
    return !has_gaps;
}

static void *tagged(Section *section) {
    section->is_receiving = 0;
    return (void *)((uintptr_t)section | SECTION_TAG << ADDRESS_BITS);
}

/* Marks a section as unreadable, so that the core library refuses it. */
static void *unknown(Section *section) {
    section->element_bytes = section->rank = 0;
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
    return !section->element_bytes || is_contiguous(section) ? array->first : tagged(section);
}

/* For a polymorphic scalar gfortran passes its own record: the address of the data, that of the type's
 * table, and for CLASS(*) a length. The table lies in a loaded library, which tells such a record from the
 * data that a corrected compiler would pass. */
static void *scalar_data(const CfiArray *scalar) {
    void **record = (void **)scalar->first;
    size_t bytes = scalar->element_bytes;
    Dl_info library;
    int is_record = may_be_polymorphic(scalar) && (bytes == 2 * sizeof *record || bytes == 3 * sizeof *record) &&
                    dladdr(record[1], &library);
    return is_record ? record[0] : scalar->first;
}

/* For a polymorphic array gfortran gives the size of its own record, not that of an element. Before version 12
 * only elements that would overlap give it away. */
static int is_polymorphic(const CfiArray *array) {
    return array->type == CFI_TYPE_OTHER ||
           (array->axes[0].extent > 1 && (size_t)labs(array->axes[0].stride) < array->element_bytes);
}

/* gfortran 8 passes components, such as a%x, as a copy that is gone when the call returns. The copy is
 * contiguous and starts at 0 on every axis, and nothing tells it from such an array of the program's. */
static void *from_gfortran_8(const GfortranArray *array, Section *section) {
    void *buffer = from_gfortran(array, section);
    int may_be_copy = array->rank > 0 && array->axes[0].stride == 1 && !is_section(buffer);
    for (int i = 0; i < array->rank; i++) may_be_copy &= array->axes[i].lower == 0 && array->axes[i].upper >= 0;
    return may_be_copy ? unknown(section) : buffer;
}

void *from_cfi(const CfiArray *array, Section *section) {
    if (!array->first) return NULL;
    if (is_from_gfortran_8(array)) return from_gfortran_8((const GfortranArray *)array, section);
    if (array->rank == 0) return scalar_data(array);
    if (!array->element_bytes) return array->first;
    section->first = array->first;
    section->element_bytes = is_polymorphic(array) ? 0 : array->element_bytes;
    section->rank = array->rank;
    for (int i = 0; i < array->rank; i++) {
        section->axes[i].extent = array->axes[i].extent;
        section->axes[i].stride = array->axes[i].stride;
    }
    return is_contiguous(section) ? array->first : tagged(section);
}

void *as_range(void *buffer, Section *section) {
    if (!is_section(buffer) || section->element_bytes || !section->rank) return buffer;
    section->element_bytes = labs(section->axes[0].stride);
    return is_contiguous(section) ? section->first : buffer;
}
