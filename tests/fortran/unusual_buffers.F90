! Buffers for which gfortran makes a misleading descriptor, or none. Each rank sends to itself.
! It uses `mpi` with -DUSE_MPI, and otherwise `mpi_f08`.
#include "check.inc"
module unusual_cases
#ifdef USE_MPI
  use mpi
#else
  use mpi_f08
#endif
  use, intrinsic :: iso_c_binding
  implicit none
#ifdef USE_MPI
  integer :: request, win
#else
  type(MPI_Request) :: request
  type(MPI_Win) :: win
#endif
  integer :: ierr
  integer, parameter :: numbers(6) = [11, 12, 13, 14, 15, 16]
  type :: pair
    integer :: first = 0, second = 0
  end type
contains
  subroutine deliver(n)
    integer, intent(in) :: n
    call MPI_Send(numbers, n, MPI_INTEGER, 0, 0, MPI_COMM_SELF, ierr)
    call MPI_Wait(request, MPI_STATUS_IGNORE, ierr)
  end subroutine

  ! The pointer is the data, and what it points to is left alone.
  subroutine c_pointers()
    integer, target :: one(2), other(2)
    type(c_ptr), asynchronous :: from, into
    type(c_funptr) :: routine, got
    integer(MPI_ADDRESS_KIND) :: address
    one = 1
    other = 2
    from = c_loc(one)
    into = c_loc(other)
    call MPI_Allgather(from, 8, MPI_BYTE, into, 8, MPI_BYTE, MPI_COMM_SELF, ierr)
    CHECK(c_associated(into, from) .and. all(other == 2))
    routine = transfer(4660_c_intptr_t, routine)
    got = c_null_funptr
    call MPI_Allgather(routine, 8, MPI_BYTE, got, 8, MPI_BYTE, MPI_COMM_SELF, ierr)
    CHECK(c_associated(got, routine))
    call MPI_Get_address(into, address, ierr)
    CHECK(address == loc(into))
    call MPI_Irecv(into, 2, MPI_INTEGER, 0, 0, MPI_COMM_SELF, request, ierr)
    call deliver(2)
    CHECK(all(transfer(into, numbers) == numbers(:2)) .and. all(one == 1))
  end subroutine

  subroutine blocking()
    complex :: z(2)
    integer :: got(2)
    z = 0
    call MPI_Allgather([1.0, 2.0], 2, MPI_REAL, z%im, 2, MPI_REAL, MPI_COMM_SELF, ierr)
    CHECK(all(nint(aimag(z)) == [1, 2]) .and. all(nint(real(z)) == 0))
    call fill_unchecked(got)
    CHECK(all(got == numbers(:2)))
  end subroutine

  subroutine fill_unchecked(buffer)
    !GCC$ ATTRIBUTES NO_ARG_CHECK :: buffer
    type(*) :: buffer(*)
    call MPI_Allgather(numbers, 2, MPI_INTEGER, buffer, 2, MPI_INTEGER, MPI_COMM_SELF, ierr)
    call MPI_F_sync_reg(buffer)
  end subroutine

  subroutine addresses(object)
    class(pair) :: object
    integer(MPI_ADDRESS_KIND) :: whole, part
    call MPI_Get_address(object, whole, ierr)
    call MPI_Get_address(object%second, part, ierr)
    call MPI_F_sync_reg(object)
    CHECK(part - whole == 4)
  end subroutine

  ! The optimiser must read the variable again, though it sees no call that could have written it.
  subroutine synchronised()
    integer :: got
    integer(MPI_ADDRESS_KIND) :: address
    integer, pointer :: alias
    call MPI_Get_address(got, address, ierr)
    got = 1
    call c_f_pointer(transfer(address, c_null_ptr), alias)
    call MPI_F_sync_reg(got)
    call MPI_Irecv(alias, 1, MPI_INTEGER, 0, 0, MPI_COMM_SELF, request, ierr)
    call deliver(1)
    call MPI_F_sync_reg(got)
    CHECK(got == numbers(1))
  end subroutine

  subroutine polymorphic()
    integer, asynchronous :: one, grid(2, 3)
    type(pair), asynchronous :: pairs(3)
    one = 0
    call receive_scalar(one)
    CHECK(one == numbers(1))
    grid = 0
    call receive_array(grid(:, 2), 1)
    CHECK(all(grid(:, 2) == [numbers(1), 0]))
    call receive_array(grid(2:1:-1, 3), 2)
    CHECK(all(grid(2:1:-1, 3) == numbers(:2)) .and. all(grid(:, 1) == 0))
    call receive_array(pairs, 6)
    CHECK(all(pairs%first == numbers(1::2)) .and. all(pairs%second == numbers(2::2)))
    call expose(grid)
    CHECK(all(reshape(grid, [6]) == numbers))
  end subroutine

  subroutine receive_scalar(anything)
    class(*), asynchronous :: anything
    call MPI_Irecv(anything, 1, MPI_INTEGER, 0, 0, MPI_COMM_SELF, request, ierr)
    call deliver(1)
  end subroutine

  subroutine receive_array(anything, n)
    class(*), asynchronous :: anything(:)
    integer, intent(in) :: n
    call MPI_Irecv(anything, n, MPI_INTEGER, 0, 0, MPI_COMM_SELF, request, ierr)
    call deliver(n)
  end subroutine

  subroutine expose(anything)
    class(*), asynchronous :: anything(:, :)
    call MPI_Win_create(anything, 24_MPI_ADDRESS_KIND, 4, MPI_INFO_NULL, MPI_COMM_SELF, win, ierr)
    call MPI_Win_fence(0, win, ierr)
    call MPI_Put(numbers, 6, MPI_INTEGER, 0, 0_MPI_ADDRESS_KIND, 6, MPI_INTEGER, win, ierr)
    call MPI_Win_fence(0, win, ierr)
    call MPI_Win_free(win, ierr)
  end subroutine

  ! These are the forms that the manual advises in place of those that gfortran gets wrong.
  subroutine advised_forms()
    type(pair), allocatable, target, asynchronous :: pairs(:)
    integer, pointer, asynchronous :: seconds(:)
    allocate (pairs(4))
    call MPI_Irecv(pairs(:)%second, 2, MPI_INTEGER, 0, 0, MPI_COMM_SELF, request, ierr)
    call deliver(2)
    seconds => pairs(3:4)%second
    call MPI_Irecv(seconds, 2, MPI_INTEGER, 0, 0, MPI_COMM_SELF, request, ierr)
    call deliver(2)
    CHECK(all(pairs%first == 0) .and. all(pairs%second == numbers([1, 2, 1, 2])))
    deallocate (pairs)
  end subroutine
end module

program unusual_buffers
  use unusual_cases
  implicit none
  type(pair) :: object
  call MPI_Init(ierr)
  call c_pointers()
  call blocking()
  call addresses(object)
  call synchronised()
  call polymorphic()
  call advised_forms()
  call test_finish()
end program
