/* The memory behind the sentinels: the common blocks of mpif.h and the modules, and the variables that
 * MPICH's mpi_f08 has in their place. Each variable lies where a block has the same sentinel.
 *
 * They are in .data because GNU ld then binds the common block of a program or library to ours. It would
 * give each a copy of its own if they were in .bss. */

#define OBJECT(name, bytes) .globl name; .type name, %object; .size name, bytes; name:

/* The alignment is the most that gfortran asks for. Compilers spell the name in three ways. */
#define BLOCK(lower, UPPER, bytes) .balign 64; OBJECT(lower##_, bytes) OBJECT(lower, bytes) OBJECT(UPPER, bytes)

#define VARIABLE(name, bytes) OBJECT(name, bytes) .zero bytes
#define LINK_CONSTANT(name, bytes) VARIABLE(__mpi_f08_link_constants_MOD_##name, bytes)

.data

BLOCK(mpipriv1, MPIPRIV1, 28)
VARIABLE(MPIR_F08_MPI_BOTTOM, 4)
VARIABLE(MPIR_F08_MPI_IN_PLACE, 4)
.globl own_status_ignore; .hidden own_status_ignore; own_status_ignore:
VARIABLE(MPIR_F08_MPI_STATUS_IGNORE_OBJ, 20)

BLOCK(mpipriv2, MPIPRIV2, 24)
.globl own_statuses_ignore; .hidden own_statuses_ignore; own_statuses_ignore:
VARIABLE(MPIR_F08_MPI_STATUSES_IGNORE_OBJ, 20)
LINK_CONSTANT(mpi_errcodes_ignore, 4)

BLOCK(mpiprivc, MPIPRIVC, 2)
LINK_CONSTANT(mpi_argvs_null, 1)
LINK_CONSTANT(mpi_argv_null, 1)

BLOCK(mpifcmb5, MPIFCMB5, 4)
LINK_CONSTANT(mpi_unweighted, 4)

BLOCK(mpifcmb9, MPIFCMB9, 4)
LINK_CONSTANT(mpi_weights_empty, 4)

BLOCK(mpifcmba, MPIFCMBA, 4)
LINK_CONSTANT(mpi_buffer_automatic, 4)

/* MPICH tells profilers that are written in C where the sentinels are. */
#define POINTER(name, value) .balign 8; OBJECT(name, 8) .quad value

POINTER(MPIR_F_MPI_BOTTOM, mpipriv1_)
POINTER(MPIR_F_MPI_IN_PLACE, mpipriv1_ + 4)
POINTER(MPI_F_ERRCODES_IGNORE, mpipriv2_ + 20)
POINTER(MPI_F_ARGVS_NULL, mpiprivc_)
POINTER(MPI_F_ARGV_NULL, mpiprivc_ + 1)
POINTER(MPIR_F_MPI_UNWEIGHTED, mpifcmb5_)
POINTER(MPIR_F_MPI_WEIGHTS_EMPTY, mpifcmb9_)
POINTER(MPIR_F_MPI_BUFFER_AUTOMATIC, mpifcmba_)
VARIABLE(MPIR_F_NeedInit, 4)

.section .note.GNU-stack, "", %progbits
