! Windows, files, sessions, generalised requests and spawned processes, through mpi_f08.
#include "check.inc"
module object_cases
  use, intrinsic :: iso_c_binding
  use mpi_f08
  implicit none
  integer, parameter :: ak = MPI_ADDRESS_KIND, ok = MPI_OFFSET_KIND
  integer :: rank, ranks
  integer(ak) :: freed = 0, cancelled = 0
  type(MPI_File) :: blamed = MPI_FILE_NULL
contains
  subroutine windows()
    type(MPI_Win) :: win
    type(c_ptr) :: base
    integer, pointer, asynchronous :: cells(:)
    integer(ak) :: value
    integer :: key
    logical :: found
    call MPI_Win_allocate(8_ak, 4, MPI_INFO_NULL, MPI_COMM_WORLD, base, win)
    call c_f_pointer(base, cells, [2])
    call MPI_Win_fence(0, win)
    call MPI_Put(rank, 1, MPI_INTEGER, mod(rank + 1, ranks), 1_ak, 1, MPI_INTEGER, win)
    call MPI_Win_fence(0, win)
    CHECK(cells(2) == mod(rank + ranks - 1, ranks))
    call MPI_Win_get_attr(win, MPI_WIN_BASE, value, found)
    CHECK(found .and. value == transfer(base, value))
    call MPI_Win_get_attr(win, MPI_WIN_SIZE, value, found)
    CHECK(value == 8)
    call MPI_Win_get_attr(win, MPI_WIN_DISP_UNIT, value, found)
    CHECK(value == 4)
    call MPI_Win_get_attr(win, MPI_WIN_CREATE_FLAVOR, value, found)
    CHECK(value == MPI_WIN_FLAVOR_ALLOCATE)
    call MPI_Win_create_keyval(MPI_WIN_NULL_COPY_FN, MPI_WIN_NULL_DELETE_FN, key, 0_ak)
    call MPI_Win_set_attr(win, key, -7_ak)
    call MPI_Win_get_attr(win, key, value, found)
    CHECK(found .and. value == -7)
    call MPI_Win_free(win)
    CHECK(win == MPI_WIN_NULL)
  end subroutine

  subroutine files()
    type(MPI_File) :: file
    type(MPI_Errhandler) :: handler
    type(MPI_Datatype) :: etype, filetype
    character(len=MPI_MAX_DATAREP_STRING) :: representation
    integer(ok) :: start
    integer :: got(ranks), code, class, i
    call MPI_File_open(MPI_COMM_WORLD, 'absent', MPI_MODE_RDONLY, MPI_INFO_NULL, file, code)
    call MPI_Error_class(code, class)
    CHECK(class == MPI_ERR_NO_SUCH_FILE .and. file == MPI_FILE_NULL)
    call MPI_File_open(MPI_COMM_WORLD, 'the ranks   ', MPI_MODE_CREATE + MPI_MODE_RDWR, MPI_INFO_NULL, file)
    call MPI_File_set_view(file, 3_ok, MPI_INTEGER, MPI_INTEGER, 'native ', MPI_INFO_NULL)
    call MPI_File_get_view(file, start, etype, filetype, representation)
    CHECK(start == 3 .and. etype == MPI_INTEGER .and. representation == 'native')
    call MPI_File_write_at_all(file, int(rank, ok), rank, 1, MPI_INTEGER, MPI_STATUS_IGNORE)
    call MPI_File_sync(file)
    call MPI_Barrier(MPI_COMM_WORLD)
    call MPI_File_sync(file)
    call MPI_File_read_all(file, got, ranks, MPI_INTEGER, MPI_STATUS_IGNORE)
    CHECK(all(got == [(i, i = 0, ranks - 1)]))
    call MPI_File_create_errhandler(note_error, handler)
    call MPI_File_set_errhandler(file, handler)
    call MPI_File_call_errhandler(file, MPI_ERR_IO)
    CHECK(blamed == file)
    call MPI_File_close(file)
    CHECK(file == MPI_FILE_NULL)
    call MPI_Barrier(MPI_COMM_WORLD)
    if (rank == 0) then
      call MPI_File_delete('the ranks', MPI_INFO_NULL, code)
      CHECK(code == MPI_SUCCESS)
    end if
  end subroutine

  subroutine note_error(file, code)
    type(MPI_File) :: file
    integer :: code
    if (code == MPI_ERR_IO) blamed = file
  end subroutine

  subroutine sessions()
    type(MPI_Session) :: session
    type(MPI_Group) :: group
    character(len=MPI_MAX_PSET_NAME_LEN) :: name
    integer :: length, n
    call MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, session)
    length = 0
    name = 'same'
    call MPI_Session_get_nth_pset(session, MPI_INFO_NULL, 0, length, name)
    CHECK(length == len('mpi://WORLD') .and. name == 'same')
    call MPI_Session_get_nth_pset(session, MPI_INFO_NULL, 0, length, name)
    CHECK(name == 'mpi://WORLD')
    call MPI_Group_from_session_pset(session, name, group)
    call MPI_Group_size(group, n)
    CHECK(n == ranks)
    call MPI_Group_free(group)
    call MPI_Session_finalize(session)
  end subroutine

  subroutine generalised_requests()
    type(MPI_Request) :: request
    type(MPI_Status) :: status
    integer(ak), save :: extra = 2_ak**33 + 6
    call MPI_Grequest_start(query, release, cancel, extra, request)
    call MPI_Cancel(request)
    call MPI_Grequest_complete(request)
    call MPI_Wait(request, status)
    CHECK(status%MPI_TAG == 6 .and. freed == extra .and. cancelled == extra)
  end subroutine

  subroutine query(extra_state, status, ierror)
    integer(ak) :: extra_state
    type(MPI_Status) :: status
    integer :: ierror
    status%MPI_TAG = int(extra_state - 2_ak**33)
    call MPI_Status_set_cancelled(status, .false., ierror)
  end subroutine

  subroutine release(extra_state, ierror)
    integer(ak) :: extra_state
    integer :: ierror
    freed = extra_state
    ierror = MPI_SUCCESS
  end subroutine

  subroutine cancel(extra_state, complete, ierror)
    integer(ak) :: extra_state
    logical :: complete
    integer :: ierror
    if (.not. complete) cancelled = extra_state
    ierror = MPI_SUCCESS
  end subroutine

  subroutine spawns()
    type(MPI_Comm) :: children
    character(len=500) :: self
    character(len=6) :: arguments(2, 3)
    integer :: codes(2)
    call get_command_argument(0, self)
    call MPI_Comm_spawn(self, MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, MPI_COMM_WORLD, children, MPI_ERRCODES_IGNORE)
    call expect(children, [' '])
    arguments(1, :) = ['a b  ', ' c   ', '     ']
    arguments(2, :) = ['d    ', '     ', 'never']
    call MPI_Comm_spawn(self, arguments(1, :), 1, MPI_INFO_NULL, 0, MPI_COMM_WORLD, children, MPI_ERRCODES_IGNORE)
    call expect(children, ['<a b><c>'])
    codes = -1
    call MPI_Comm_spawn_multiple(2, [self, self], arguments, [1, 1], [MPI_INFO_NULL, MPI_INFO_NULL], 0, &
                                 MPI_COMM_WORLD, children, codes)
    CHECK(rank /= 0 .or. all(codes == MPI_SUCCESS))
    call expect(children, ['<a b><c>', '<d>     '])
  end subroutine

  subroutine expect(children, lines)
    type(MPI_Comm) :: children
    character(len=*) :: lines(:)
    character(len=40) :: line
    integer :: i
    do i = 1, merge(size(lines), 0, rank == 0)
      call MPI_Recv(line, len(line), MPI_CHARACTER, i - 1, 0, children, MPI_STATUS_IGNORE)
      CHECK(line == lines(i))
    end do
    call MPI_Comm_disconnect(children)
  end subroutine

  subroutine report_arguments(parent)
    type(MPI_Comm) :: parent
    character(len=40) :: line, word
    integer :: i, length
    line = ''
    do i = 1, command_argument_count()
      call get_command_argument(i, word, length)
      line = trim(line) // '<' // word(:length) // '>'
    end do
    call MPI_Send(line, len(line), MPI_CHARACTER, 0, 0, parent)
    call MPI_Comm_disconnect(parent)
    call MPI_Finalize()
  end subroutine
end module

program objects
  use object_cases
  implicit none
  type(MPI_Comm) :: parent
  call MPI_Init()
  call MPI_Comm_get_parent(parent)
  if (parent /= MPI_COMM_NULL) then
    call report_arguments(parent)
    stop
  end if
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks)
  call windows()
  call files()
  call sessions()
  call generalised_requests()
  call spawns()
  call test_finish()
end program
