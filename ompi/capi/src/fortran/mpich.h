/* The forms of the symbols that a program built on MPICH's modules imports from them. gfortran names
 * each __MODULE_MOD_NAME. */

#include <string.h>

#include "fortran.h"

/* What gfortran keeps about a derived type, for polymorphic variables. */
typedef struct {
    int hash;
    size_t size;
    const void *extends, *initial_value;
    void (*copy)(const void *from, void *to);
    Procedure *finalize, *deallocate;
} TypeTable;

#define DERIVED_TYPE(module, type, bytes, hash) \
    int __##module##_MOD___def_init_##type[bytes / sizeof(int)] = {0}; \
    void __##module##_MOD___copy_##type(const void *from, void *to) { memcpy(to, from, bytes); } \
    TypeTable __##module##_MOD___vtab_##type = { \
        hash, bytes, NULL, __##module##_MOD___def_init_##type, __##module##_MOD___copy_##type, NULL, NULL};

#define HANDLE(name, value) const int __mpi_f08_compile_constants_MOD_##name = value;

/* Handles and statuses are alike in C and in Fortran, so their conversions only copy. */

#define CONVERT_HANDLE(name) \
    int __mpi_f08_types_MOD_##name(int handle) { return handle; }

#define CONVERT_STATUS(name) \
    void __mpi_f08_types_MOD_##name(const MPI_Status *from, MPI_Status *to, int *ierror) { \
        *to = *from, report(ierror, MPI_SUCCESS); \
    }

#define ASSIGN_STATUS(name) \
    void __mpi_f08_types_MOD_##name(MPI_Status *to, const MPI_Status *from) { *to = *from; }
