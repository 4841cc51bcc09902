! What `use mpi` has besides interfaces: MPI_Sizeof, and the handle types with their operators. A program
! imports these from the library by names that depend on whose module it was built with.
#include "check.inc"
program derived_types
  use mpi
  implicit none
  type(MPI_Comm) :: world, self
  type(MPI_Status) :: status
  class(*), allocatable :: anything, copy
  integer :: sizes(5), numbers(2), ierr
  call MPI_Init(ierr)
  world = MPI_Comm(MPI_COMM_WORLD)
  self = MPI_Comm(MPI_COMM_SELF)
  CHECK(world == world .and. world /= self .and. .not. (world == self .or. self /= self))

  numbers = 0
  call MPI_Sizeof('a', sizes(1), ierr)
  call MPI_Sizeof(1_2, sizes(2), ierr)
  call MPI_Sizeof(numbers, sizes(3), ierr)
  call MPI_Sizeof(1d0, sizes(4), ierr)
  call MPI_Sizeof([(0., 1.)], sizes(5), ierr)
  CHECK(all(sizes == [1, 2, 4, 8, 8]) .and. ierr == MPI_SUCCESS)

  status = MPI_Status(1, 2, 3, 4, 5)
  allocate (anything, source=status)
  allocate (copy, source=anything)
  CHECK(storage_size(copy) == 160 .and. same_type_as(copy, anything))
  deallocate (anything)
  allocate (anything, source=world)
  CHECK(storage_size(anything) == 32 .and. .not. same_type_as(copy, anything))
  call test_finish()
end program
