/* What the entry points of libmpifort share. The library is a client of the MPICH ABI, whose handles,
 * statuses and flags are laid out as gfortran's INTEGER and LOGICAL are.
 *
 * Fortran passes every argument by address, an absent one as null, and the lengths of strings last. */

#ifndef SKEIN_FORTRAN_H
#define SKEIN_FORTRAN_H

#include <stdlib.h>

#include "../../generated/include/mpi.h"
#include "arrays.h"
#include "sentinels.h"

/* Another name for a function of the same file. It is weak, so that a profiler may replace it. */
#define ALIAS(function, name) __asm__(".weak " #name "\n.set " #name ", " #function);

/* The names that compilers give a routine and its profiling twin, except pmpi_x_. */
#define SPELLINGS(function, lower, UPPER) \
    ALIAS(function, lower##_) ALIAS(function, lower##__) ALIAS(function, p##lower##__) \
    ALIAS(function, p##lower) ALIAS(function, P##UPPER) \
    __asm__(".weak " #lower ", " #UPPER "\n.set " #lower ", " #function "\n.set " #UPPER ", " #function);

#define COMPARISON(name, operator) \
    int name(const int *a, const int *b) { return *a operator *b; }

#define SIZEOF(name, bytes) \
    void name(const void *x, int *size, int *ierror) { (void)x, *size = bytes, report(ierror, MPI_SUCCESS); }

/* Marks the general form of an entry point. Keeping it apart spares the common case its stack frame. */
#define GENERAL static __attribute__((noinline))

/* Marks a pointer whose memory is freed when it goes out of scope. */
#define SCRATCH __attribute__((cleanup(free_scratch)))

/* Room for any string that a call writes without being told a length. */
#define LONGEST_TEXT MPI_MAX_LIBRARY_VERSION_STRING

/* A Fortran subroutine, before it is cast to its real type. */
typedef void Procedure(void);

static inline void report(int *ierror, int code) {
    if (ierror) *ierror = code;
}

static inline void free_scratch(void *variable) {
    free(*(void **)variable);
}

/* MPI_F_sync_reg does nothing. It exists so that the compiler must assume that the buffer changes. */
static inline void fortran_f_sync_reg(void *buffer) {
    (void)buffer;
}

#pragma GCC visibility push(hidden)

/* values.c */
void *allocate(size_t count, size_t size);
_Noreturn void out_of_memory(void);
MPI_Aint *widened(const int *values, int count);
void count_from_one(int *indices, int count, int code);

/* strings.c */
char *c_text(const char *text, size_t length);
char *c_word(const char *text, size_t length);
void store_text(char *into, size_t length, const char *text);
int fortran_info_get(int *info, char *key, int *valuelen, char *value, int *flag, size_t key_length,
                     size_t value_length);
int fortran_info_get_string(int *info, char *key, int *buflen, char *value, int *flag, size_t key_length,
                            size_t value_length);
int fortran_session_get_nth_pset(int *session, int *info, int *n, int *pset_len, char *name, size_t length);
int fortran_comm_spawn(char *command, char *argv, int *maxprocs, int *info, int *root, int *comm, int *intercomm,
                       int *errcodes, size_t command_length, size_t argv_length);
int fortran_comm_spawn_multiple(int *count, char *commands, char *argvs, int *maxprocs, int *infos, int *root,
                                int *comm, int *intercomm, int *errcodes, size_t command_length, size_t argv_length);

/* attributes.c */
int c_key(int key);
void *c_attribute(MPI_Aint value);
MPI_Aint fortran_attribute(int key, void *value);
int fortran_keyval_create(Procedure *copy, Procedure *delete, int *key, int *extra);
int fortran_comm_create_keyval(Procedure *copy, Procedure *delete, int *key, MPI_Aint *extra);
int fortran_type_create_keyval(Procedure *copy, Procedure *delete, int *key, MPI_Aint *extra);
int fortran_win_create_keyval(Procedure *copy, Procedure *delete, int *key, MPI_Aint *extra);

/* callbacks.c */
int fortran_grequest_start(Procedure *query, Procedure *release, Procedure *cancel, MPI_Aint *extra, int *request);
int fortran_register_datarep(char *name, Procedure *read, Procedure *write, Procedure *extent, MPI_Aint *extra,
                             size_t length);
int fortran_register_datarep_c(char *name, Procedure *read, Procedure *write, Procedure *extent, MPI_Aint *extra,
                               size_t length);

#pragma GCC visibility pop

#endif
