/* PETSc's build for MPICH binds these GPU calls at load and never makes them. Intel MPI lacks them. */
#include <stdlib.h>

void MPIX_Isend_enqueue(void) { abort(); }
void MPIX_Irecv_enqueue(void) { abort(); }
void MPIX_Waitall_enqueue(void) { abort(); }
