! What callbacks get as their extra state, and what becomes of their changes to it.
#include "check.inc"
module extra_state_cases
  use mpi_f08
  implicit none
  integer, parameter :: ak = MPI_ADDRESS_KIND
  integer(ak) :: seen
contains
  ! A request's callbacks share the variable with the program.
  subroutine requests()
    integer(ak) :: state
    type(MPI_Request) :: request
    type(MPI_Status) :: status
    state = 1
    call MPI_Grequest_start(query, release, cancel, state, request)
    state = 20
    call MPI_Cancel(request)
    CHECK(state == 21)
    call MPI_Grequest_complete(request)
    call MPI_Wait(request, status)
    CHECK(status%MPI_TAG == 21 .and. state == 42)
  end subroutine

  subroutine query(state, status, ierror)
    integer(ak) :: state
    type(MPI_Status) :: status
    integer :: ierror
    status%MPI_TAG = int(state)
    ierror = MPI_SUCCESS
  end subroutine

  subroutine release(state, ierror)
    integer(ak) :: state
    integer :: ierror
    state = 2 * state
    ierror = MPI_SUCCESS
  end subroutine

  subroutine cancel(state, complete, ierror)
    integer(ak) :: state
    logical :: complete
    integer :: ierror
    if (.not. complete) state = state + 1
    ierror = MPI_SUCCESS
  end subroutine

  subroutine representations()
    integer(ak), save :: width = 4
    integer(ak) :: extent
    type(MPI_File) :: file
    call MPI_Register_datarep('wide', MPI_CONVERSION_FN_NULL, MPI_CONVERSION_FN_NULL, file_extent, width)
    call MPI_File_open(MPI_COMM_WORLD, 'wide.dat', MPI_MODE_CREATE + MPI_MODE_RDWR + MPI_MODE_DELETE_ON_CLOSE, &
                       MPI_INFO_NULL, file)
    call MPI_File_set_view(file, 0_MPI_OFFSET_KIND, MPI_BYTE, MPI_BYTE, 'wide', MPI_INFO_NULL)
    width = 12
    call MPI_File_get_type_extent(file, MPI_INTEGER, extent)
    call MPI_File_close(file)
    CHECK(extent == 12)
  end subroutine

  subroutine file_extent(datatype, extent, width, ierror)
    type(MPI_Datatype) :: datatype
    integer(ak) :: extent, width
    integer :: ierror
    extent = merge(1_ak, width, datatype == MPI_BYTE)
    ierror = MPI_SUCCESS
  end subroutine

  ! A key's callbacks can count in the variable, but keep their own value once it is used for another.
  subroutine attributes()
    integer(ak) :: state
    integer :: first, second
    state = 100
    call MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, count_deletion, first, state)
    call set_and_delete(first)
    call set_and_delete(first)
    CHECK(seen == 101 .and. state == 102)
    state = 100
    call MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, count_deletion, second, state)
    call set_and_delete(first)
    CHECK(seen == 102 .and. state == 100)
    call set_and_delete(second)
    CHECK(seen == 100 .and. state == 101)
  end subroutine

  subroutine set_and_delete(key)
    integer, intent(in) :: key
    call MPI_Comm_set_attr(MPI_COMM_SELF, key, 0_ak)
    call MPI_Comm_delete_attr(MPI_COMM_SELF, key)
  end subroutine

  subroutine count_deletion(comm, key, value, state, ierror)
    type(MPI_Comm) :: comm
    integer :: key, ierror
    integer(ak) :: value, state
    CHECK(comm == MPI_COMM_SELF .and. key /= MPI_KEYVAL_INVALID .and. value == 0)
    seen = state
    state = state + 1
    ierror = MPI_SUCCESS
  end subroutine
end module

program extra_state
  use extra_state_cases
  implicit none
  call MPI_Init()
  call requests()
  call representations()
  call attributes()
  call test_finish()
end program
