/* The C half of mixed.F90. */
#include "check.h"

#define LARGE (((MPI_Aint)1 << 40) + 1)

static int barriers, deletions, pointee;

/* A profiler written in C sees Fortran's calls. */
int MPI_Barrier(MPI_Comm comm)
{
    barriers++;
    return PMPI_Barrier(comm);
}

int c_barriers_(void) { return barriers; }
int c_deletions_(void) { return deletions; }

void c_receives_(MPI_Fint *comm, MPI_Fint *f_status, MPI_Fint *ignore, MPI_Fint *ignore_all)
{
    int sent[3] = {0}, got[3];
    MPI_Status status;
    CHECK(ignore == MPI_F_STATUS_IGNORE && ignore_all == MPI_F_STATUSES_IGNORE);
    OK(MPI_Sendrecv(sent, 3, MPI_INT, 0, 9, got, 3, MPI_INT, 0, 9, MPI_Comm_f2c(*comm), &status));
    OK(MPI_Status_c2f(&status, f_status));
}

static int deleted(MPI_Comm comm, int key, void *value, void *extra)
{
    (void)comm, (void)key;
    CHECK(extra == &pointee);
    /* MPICH gives a callback the integer itself. */
    CHECK(value == (void *)LARGE || *(MPI_Aint *)value == LARGE);
    deletions++;
    return MPI_SUCCESS;
}

void c_makes_key_(MPI_Fint *key)
{
    OK(MPI_Comm_create_keyval(MPI_COMM_DUP_FN, deleted, key, &pointee));
}

void c_sets_(MPI_Fint *comm, MPI_Fint *key, MPI_Aint *address)
{
    OK(MPI_Comm_set_attr(MPI_Comm_f2c(*comm), *key, &pointee));
    OK(MPI_Get_address(&pointee, address));
}

static void *attribute(MPI_Fint comm, int key)
{
    void *value;
    int found;
    OK(MPI_Comm_get_attr(MPI_Comm_f2c(comm), key, &value, &found));
    CHECK(found);
    return value;
}

void c_reads_(MPI_Fint *comm, MPI_Fint *wide_key, MPI_Fint *pointer_key, MPI_Fint *narrow_key)
{
    CHECK(attribute(*comm, *pointer_key) == &pointee);
    CHECK_EQ(*(MPI_Aint *)attribute(*comm, *wide_key), LARGE);
    CHECK_EQ(*(int *)attribute(*comm, *narrow_key), -4);
}
