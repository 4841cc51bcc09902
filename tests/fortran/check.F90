! Assertions, start-up and shutdown for the Fortran tests. It uses mpif.h in free form.

subroutine check(holds, line)
  implicit none
  include 'mpif.h'
  logical, intent(in) :: holds
  integer, intent(in) :: line
  integer :: ierror
  if (holds) return
  write (0, '(a, i0, a)') 'the check on line ', line, ' failed'
  call MPI_Abort(MPI_COMM_WORLD, 1, ierror)
end subroutine

subroutine test_finish()
  implicit none
  include 'mpif.h'
  character(len=MPI_MAX_LIBRARY_VERSION_STRING) :: library
  integer :: rank, ranks, length, ierror
  logical :: finalized
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, ierror)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, ierror)
  call MPI_Get_library_version(library, length, ierror)
  call MPI_Finalize(ierror)
  call MPI_Finalized(finalized, ierror)
  call check(finalized, __LINE__)
  print '(a, i0, a, i0, 2a)', 'rank ', rank, ' of ', ranks, ' passed on ', library(:min(length, 20))
end subroutine
