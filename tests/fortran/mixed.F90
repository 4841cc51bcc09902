! Fortran that shares handles, statuses, attributes and keys with mixed.c.
#include "check.inc"
program mixed
  implicit none
  include 'mpif.h'
  integer(MPI_ADDRESS_KIND), parameter :: large = 2_MPI_ADDRESS_KIND**40 + 1
  integer(MPI_ADDRESS_KIND) :: value, address
  integer :: c_key, own_key, old_key, copy, status(MPI_STATUS_SIZE), n, ierr
  integer, external :: c_barriers, c_deletions
  logical :: found
  call MPI_Init(ierr)

  call MPI_Barrier(MPI_COMM_WORLD, ierr)
  CHECK(c_barriers() == 1)
  call c_receives(MPI_COMM_SELF, status, MPI_STATUS_IGNORE, MPI_STATUSES_IGNORE)
  call MPI_Get_count(status, MPI_INTEGER, n, ierr)
  CHECK(n == 3 .and. status(MPI_TAG) == 9)

  call c_makes_key(c_key)
  call MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, own_key, large, ierr)
  call MPI_Keyval_create(MPI_DUP_FN, MPI_NULL_DELETE_FN, old_key, 0, ierr)
  call MPI_Comm_set_attr(MPI_COMM_SELF, c_key, large, ierr)
  call MPI_Attr_put(MPI_COMM_SELF, old_key, -4, ierr)
  call c_sets(MPI_COMM_SELF, own_key, address)
  call MPI_Comm_dup(MPI_COMM_SELF, copy, ierr)
  call MPI_Comm_delete_attr(MPI_COMM_SELF, c_key, ierr)
  CHECK(c_deletions() == 1)

  call MPI_Comm_get_attr(copy, own_key, value, found, ierr)
  CHECK(found .and. value == address)
  call MPI_Comm_get_attr(copy, c_key, value, found, ierr)
  CHECK(found .and. value == large)
  call MPI_Comm_get_attr(copy, old_key, value, found, ierr)
  CHECK(found .and. value == -4)
  call c_reads(copy, c_key, own_key, old_key)
  call test_finish()
end program
