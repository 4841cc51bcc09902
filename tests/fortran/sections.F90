! Array sections with gaps, in calls that keep their buffers. Each result is compared with the same
! assignment in Fortran, over the whole array, so a byte that lands outside the section is noticed.
! It uses `mpi` with -DUSE_MPI, and otherwise `mpi_f08`.
#include "check.inc"
#ifdef USE_MPI
#define HANDLE(kind) integer
#else
#define HANDLE(kind) type(kind)
#endif
#define WAIT(request) call MPI_Wait(request, MPI_STATUS_IGNORE, ierr)
module section_cases
#ifdef USE_MPI
  use mpi
#else
  use mpi_f08
#endif
  use, intrinsic :: iso_c_binding
  implicit none
  integer, parameter :: ak = MPI_ADDRESS_KIND, ok = MPI_OFFSET_KIND
  integer :: rank, ranks, left, right, ierr
  HANDLE(MPI_Request) :: request, requests(2)
  type :: particle
    integer :: id
    real(8) :: mass
    character(len=3) :: tag
  end type
contains
  pure function numbers(n, owner)
    integer, intent(in) :: n, owner
    integer :: numbers(n), i
    numbers = [(100000 * owner + i, i = 1, n)]
  end function

  ! Gives the receives time to be posted, and overwrites the stack where a temporary would have been.
  subroutine meet()
    integer, volatile :: scratch(500)
    scratch = -7
    call MPI_Barrier(MPI_COMM_WORLD, ierr)
  end subroutine

  subroutine finish()
    call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE, ierr)
  end subroutine

  subroutine ranks_and_strides()
    integer, asynchronous :: from(4, 3, 5, 2), into(4, 3, 5, 2)
    integer, allocatable, asynchronous :: long(:, :)
    integer :: theirs(4, 3, 5, 2), expected(4, 3, 5, 2), row(3)
    from = reshape(numbers(120, rank), shape(from))
    theirs = reshape(numbers(120, left), shape(from))
    into = 0
    expected = 0
    call MPI_Irecv(into(4:1:-3, :, 2:4, :), 36, MPI_INTEGER, left, 0, MPI_COMM_WORLD, requests(1), ierr)
    call meet()
    call MPI_Isend(from(2:3, 3:1:-1, ::2, :), 36, MPI_INTEGER, right, 0, MPI_COMM_WORLD, requests(2), ierr)
    call finish()
    expected(4:1:-3, :, 2:4, :) = theirs(2:3, 3:1:-1, ::2, :)
    CHECK(all(into == expected))

    ! A count that ends in the middle of a column.
    into = 0
    expected = 0
    call MPI_Irecv(into(1:3, :, 1, 1), 5, MPI_INTEGER, left, 0, MPI_COMM_WORLD, requests(1), ierr)
    call PMPI_Issend(from(1, 1, 5:1:-1, 2), 5, MPI_INTEGER, right, 0, MPI_COMM_WORLD, requests(2), ierr)
    call finish()
    expected(1:3, 1, 1, 1) = theirs(1, 1, 5:3:-1, 2)
    expected(1:2, 2, 1, 1) = theirs(1, 1, 2:1:-1, 2)
    CHECK(all(into == expected))

    ! Too long to be sent eagerly, and through an assumed-shape argument.
    allocate (long(3, 40000))
    long = 0
    long(3, :) = numbers(40000, rank)
    call exchange(long(3, :), long(1, :))
    call meet()
    call finish()
    CHECK(all(long(1, :) == numbers(40000, left)) .and. all(long(2, :) == 0))

    ! An empty section, and an element that stands for the rest of its array.
    call MPI_Irecv(row(1), 3, MPI_INTEGER, left, 0, MPI_COMM_WORLD, requests(1), ierr)
    call MPI_Isend(from(2, 1, 1, 1), 3, MPI_INTEGER, right, 0, MPI_COMM_WORLD, requests(2), ierr)
    call finish()
    call exchange(long(3, 2:1), long(1, 2:1))
    call finish()
    CHECK(all(row == theirs(2:4, 1, 1, 1)))
  end subroutine

  subroutine exchange(from, into)
    integer, asynchronous :: from(:), into(:)
    call MPI_Irecv(into, size(into), MPI_INTEGER, left, 0, MPI_COMM_WORLD, requests(1), ierr)
    call MPI_Isend(from, size(from), MPI_INTEGER, right, 0, MPI_COMM_WORLD, requests(2), ierr)
  end subroutine

  subroutine persistent()
    integer, asynchronous :: grid(3, 4)
    integer :: round
    grid = 0
    call MPI_Recv_init(grid(1, :), 4, MPI_INTEGER, left, 0, MPI_COMM_WORLD, requests(1), ierr)
    call MPI_Send_init(grid(3, :), 4, MPI_INTEGER, right, 0, MPI_COMM_WORLD, requests(2), ierr)
    do round = 1, 2
      grid(3, :) = round * numbers(4, rank)
      call MPI_Startall(2, requests, ierr)
      call finish()
      CHECK(all(grid(1, :) == round * numbers(4, left)) .and. all(grid(2, :) == 0))
    end do
    call MPI_Request_free(requests(1), ierr)
    call MPI_Request_free(requests(2), ierr)
  end subroutine

  ! A datatype's displacements count in the section as if that were contiguous.
  subroutine datatypes()
    integer, asynchronous :: grid(3, 12)
    integer :: expected(3, 12), theirs(12)
    HANDLE(MPI_Datatype) :: pairs, backwards
    call MPI_Type_vector(2, 2, 3, MPI_INTEGER, pairs, ierr)
    call MPI_Type_create_indexed_block(4, 1, [5, 3, 2, 0], MPI_INTEGER, backwards, ierr)
    call MPI_Type_commit(pairs, ierr)
    call MPI_Type_commit(backwards, ierr)
    grid = 0
    grid(3, :) = numbers(12, rank)
    expected = grid
    call MPI_Irecv(grid(1, :), 2, backwards, left, 0, MPI_COMM_WORLD, requests(1), ierr)
    call MPI_Isend(grid(3, :), 2, pairs, right, 0, MPI_COMM_WORLD, requests(2), ierr)
    call MPI_Type_free(pairs, ierr)
    call MPI_Type_free(backwards, ierr)
    call finish()
    theirs = numbers(12, left)
    expected(1, [6, 4, 3, 1, 12, 10, 9, 7]) = theirs([1, 2, 4, 5, 6, 7, 9, 10])
    CHECK(all(grid == expected))
  end subroutine

  subroutine characters()
    character(len=3), asynchronous :: words(5), got(2, 3)
    words = ['abc', 'def', 'ghi', 'jkl', 'mno']
    got = '...'
    call MPI_Irecv(got(2, :), 8, MPI_CHARACTER, left, 0, MPI_COMM_WORLD, requests(1), ierr)
    call MPI_Isend(words(5:1:-2), 8, MPI_CHARACTER, right, 0, MPI_COMM_WORLD, requests(2), ierr)
    call finish()
    CHECK(all(got(2, :) == ['mno', 'ghi', 'ab.']) .and. all(got(1, :) == '...'))
  end subroutine

  ! gfortran copies these to temporaries for any routine that is not BIND(C), such as MPICH's. Version 8 always does.
#if !defined(BUILT_FOR_MPICH) && __GNUC__ > 8
  subroutine components()
    type(particle), asynchronous :: from(4), into(4)
    integer :: i
    from = [(particle(i, rank + 0.5d0 * i, 'xyz'), i = 1, 4)]
    into = particle(-1, 0, '...')
    call MPI_Irecv(into%mass, 4, MPI_DOUBLE_PRECISION, left, 0, MPI_COMM_WORLD, requests(1), ierr)
    call meet()
    call MPI_Isend(from(4:1:-1)%mass, 4, MPI_DOUBLE_PRECISION, right, 0, MPI_COMM_WORLD, requests(2), ierr)
    call finish()
    call MPI_Irecv(into(:)%tag(2:3), 8, MPI_CHARACTER, left, 0, MPI_COMM_WORLD, requests(1), ierr)
    call MPI_Isend(from%tag, 8, MPI_CHARACTER, right, 0, MPI_COMM_WORLD, requests(2), ierr)
    call finish()
    CHECK(all(nint(2 * into%mass) == 2 * left + [4, 3, 2, 1]) .and. all(into%id == -1))
    CHECK(all(into%tag == ['.xy', '.zx', '.yz', '.xy']))
  end subroutine
#endif

  subroutine structures()
    type(particle), asynchronous :: from(4), into(4)
    HANDLE(MPI_Datatype) :: fields, whole
    integer(ak) :: at(3)
    integer :: i
    from = [(particle(10 * rank + i, i, 'xyz'), i = 1, 4)]
    into = particle(-1, 0, '...')
    call MPI_Get_address(from(1)%id, at(1), ierr)
    call MPI_Get_address(from(1)%mass, at(2), ierr)
    call MPI_Get_address(from(2)%id, at(3), ierr)
    call MPI_Type_create_struct(2, [1, 1], at(:2) - at(1), [MPI_INTEGER, MPI_DOUBLE_PRECISION], fields, ierr)
    call MPI_Type_create_resized(fields, 0_ak, at(3) - at(1), whole, ierr)
    call MPI_Type_commit(whole, ierr)
    call MPI_Irecv(into(2::2), 2, whole, left, 0, MPI_COMM_WORLD, requests(1), ierr)
    call MPI_Isend(from(::3), 2, whole, right, 0, MPI_COMM_WORLD, requests(2), ierr)
    call finish()
    CHECK(all(into%id == [-1, 10 * left + 1, -1, 10 * left + 4]) .and. all(into%tag == '...'))
    CHECK(all(nint(into%mass) == [0, 1, 0, 4]))
  end subroutine

  subroutine reductions()
    integer, asynchronous :: grid(4, 2 * ranks)
    integer :: total(2 * ranks), i
    HANDLE(MPI_Op) :: op
    total = 0
    do i = 0, ranks - 1
      total = total + numbers(2 * ranks, i)
    end do
    grid = 0
    grid(1, :) = numbers(2 * ranks, rank)
    call MPI_Iallreduce(grid(1, :), grid(3, 2 * ranks:1:-1), 2 * ranks, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, request, ierr)
    WAIT(request)
    CHECK(all(grid(3, 2 * ranks:1:-1) == total))
    call MPI_Ireduce_scatter(grid(1, :), grid(4, :), [(2, i = 1, ranks)], MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, request, ierr)
    WAIT(request)
    CHECK(all(grid(4, :2) == total(2 * rank + 1:2 * rank + 2)) .and. all(grid(4, 3:) == 0))
    call MPI_Op_create(add, .true., op, ierr)
    call MPI_Allreduce(grid(1, :), grid(4, :), 2 * ranks, MPI_INTEGER, op, MPI_COMM_WORLD, ierr)
    call MPI_Reduce_local(grid(1, :), grid(4, :), 2 * ranks, MPI_INTEGER, op, ierr)
    CHECK(all(grid(4, :) == total + grid(1, :)))
    call MPI_Iallreduce(MPI_IN_PLACE, grid(1, :), 2 * ranks, MPI_INTEGER, op, MPI_COMM_WORLD, request, ierr)
    WAIT(request)
    CHECK(all(grid(1, :) == total) .and. all(grid(2, :) == 0))
    call MPI_Op_free(op, ierr)
  end subroutine

  subroutine add(invec, inoutvec, len, datatype)
    type(c_ptr), value :: invec, inoutvec
    integer :: len
    HANDLE(MPI_Datatype) :: datatype
    integer, pointer :: from(:), into(:)
    CHECK(datatype == MPI_INTEGER)
    call c_f_pointer(invec, from, [len])
    call c_f_pointer(inoutvec, into, [len])
    into = into + from
  end subroutine

  subroutine blocks()
    integer, asynchronous :: grid(3, 2 * ranks), ones(ranks), places(ranks), bytes(ranks)
    HANDLE(MPI_Datatype), asynchronous :: types(ranks)
    integer :: i
    ones = 1
    places = [(2 * (ranks - i), i = 1, ranks)]
    bytes = 4 * places
    types = MPI_INTEGER
    grid = 0
    grid(1, :) = numbers(2 * ranks, rank)
    call MPI_Iallgather(grid(1, :), 2, MPI_INTEGER, grid(3, :), 2, MPI_INTEGER, MPI_COMM_WORLD, request, ierr)
    WAIT(request)
    CHECK(all(grid(3, :) == [(numbers(2, i), i = 0, ranks - 1)]))
    grid(3, :) = 0
    call MPI_Ialltoallv(grid(1, :), ones, places, MPI_INTEGER, grid(3, :), ones, places, MPI_INTEGER, MPI_COMM_WORLD, &
                        request, ierr)
    WAIT(request)
    CHECK(all(grid(3, :) == [(100000 * i + places(rank + 1) + 1, 0, i = ranks - 1, 0, -1)]))
    call MPI_Ialltoallw(grid(1, :), ones, bytes, types, grid(2, :), ones, bytes, types, MPI_COMM_WORLD, request, ierr)
    WAIT(request)
    CHECK(all(grid(2, :) == grid(3, :)))
  end subroutine

  subroutine one_sided()
    integer, asynchronous :: exposed(4), grid(3, 4)
    HANDLE(MPI_Win) :: win
    exposed = 0
    grid = 0
    grid(1, :) = numbers(4, rank)
    call MPI_Win_create(exposed, 16_ak, 4, MPI_INFO_NULL, MPI_COMM_WORLD, win, ierr)
    call MPI_Win_fence(0, win, ierr)
    call MPI_Put(grid(1, :), 4, MPI_INTEGER, right, 0_ak, 4, MPI_INTEGER, win, ierr)
    call MPI_Win_fence(0, win, ierr)
    call MPI_Get_accumulate(grid(1, :), 4, MPI_INTEGER, grid(2, :), 4, MPI_INTEGER, right, 0_ak, 4, MPI_INTEGER, &
                            MPI_SUM, win, ierr)
    call MPI_Win_fence(0, win, ierr)
    call MPI_Get(grid(3, 4:1:-1), 4, MPI_INTEGER, right, 0_ak, 4, MPI_INTEGER, win, ierr)
    call MPI_Win_fence(0, win, ierr)
    CHECK(all(exposed == 2 * numbers(4, left)))
    CHECK(all(grid(2, :) == grid(1, :)) .and. all(grid(3, 4:1:-1) == 2 * grid(1, :)))
    call MPI_Win_free(win, ierr)
  end subroutine

  subroutine files()
    integer, asynchronous :: grid(4, 5)
    HANDLE(MPI_File) :: file
    integer :: position
    grid = 0
    grid(1, :) = numbers(5, rank)
    call MPI_File_open(MPI_COMM_WORLD, 'sections.dat', MPI_MODE_CREATE + MPI_MODE_RDWR + MPI_MODE_DELETE_ON_CLOSE, &
                       MPI_INFO_NULL, file, ierr)
    call MPI_File_set_view(file, 0_ok, MPI_INTEGER, MPI_INTEGER, 'external32', MPI_INFO_NULL, ierr)
    call MPI_File_iwrite_at(file, 5_ok * rank, grid(1, :), 5, MPI_INTEGER, request, ierr)
    WAIT(request)
    call MPI_File_sync(file, ierr)
    call meet()
    call MPI_File_read_at_all_begin(file, 5_ok * left, grid(3, :), 5, MPI_INTEGER, ierr)
    call MPI_File_read_at_all_end(file, grid(3, :), MPI_STATUS_IGNORE, ierr)
    call MPI_File_close(file, ierr)
    CHECK(all(grid(3, :) == numbers(5, left)) .and. all(grid(2::2, :) == 0))
    position = 0
    call MPI_Pack(grid(1, :), 5, MPI_INTEGER, grid(4, :), 20, position, MPI_COMM_WORLD, ierr)
    CHECK(all(grid(4, :) == grid(1, :)))
  end subroutine

  ! A count may reach beyond the section if no data goes there.
  subroutine generous_counts()
    integer, asynchronous :: grid(3, 4)
    integer :: expected(3, 4), class, code
    HANDLE(MPI_Datatype) :: alternate
    grid = 0
    call MPI_Irecv(grid(1, :), 12, MPI_INTEGER, MPI_PROC_NULL, 0, MPI_COMM_WORLD, requests(1), ierr)
    call MPI_Isend(grid(2, :), 12, MPI_INTEGER, MPI_PROC_NULL, 0, MPI_COMM_WORLD, requests(2), ierr)
    call finish()
    call MPI_Irecv(grid(1, :), huge(0), MPI_INTEGER, left, 0, MPI_COMM_WORLD, request, ierr)
    call MPI_Send(numbers(3, rank), 3, MPI_INTEGER, right, 0, MPI_COMM_WORLD, ierr)
    WAIT(request)
    call MPI_Type_vector(50, 1, 2, MPI_INTEGER, alternate, ierr)
    call MPI_Type_commit(alternate, ierr)
    call MPI_Irecv(grid(2, :), 2, alternate, left, 0, MPI_COMM_WORLD, request, ierr)
    call MPI_Send(numbers(2, rank), 2, MPI_INTEGER, right, 0, MPI_COMM_WORLD, ierr)
    WAIT(request)
    call MPI_Sendrecv(numbers(2, rank), 2, MPI_INTEGER, right, 0, grid(3, :), 100, MPI_INTEGER, left, 0, &
                      MPI_COMM_WORLD, MPI_STATUS_IGNORE, ierr)
    expected = 0
    expected(1, :3) = numbers(3, left)
    expected(2, ::2) = numbers(2, left)
    expected(3, :2) = numbers(2, left)
    CHECK(all(grid == expected))

    ! A message that does not fit is cut off at the end of the section.
    grid = 0
    call MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN, ierr)
    call MPI_Irecv(grid(1, :2), 4, MPI_INTEGER, left, 0, MPI_COMM_WORLD, request, ierr)
    call MPI_Send(numbers(3, rank), 3, MPI_INTEGER, right, 0, MPI_COMM_WORLD, ierr)
    WAIT(request)
    call MPI_Error_class(ierr, class, code)
    CHECK(class == MPI_ERR_TRUNCATE .and. all(grid(:, 3:) == 0) .and. all(grid(2:, :) == 0))
  end subroutine

  subroutine refusals()
    integer, asynchronous :: grid(3, 400)
    HANDLE(MPI_Win) :: win
    call MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN, ierr)
    call MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN, ierr)
    call MPI_Isend(grid(1, :4), 5, MPI_INTEGER, right, 0, MPI_COMM_WORLD, request, ierr)
    CHECK(was_refused())
    call MPI_Win_create(grid(1, :), 16_ak, 4, MPI_INFO_NULL, MPI_COMM_WORLD, win, ierr)
    CHECK(was_refused() .and. win == MPI_WIN_NULL)
    call MPI_Buffer_attach(grid(1, :), 1600, ierr)
    CHECK(was_refused())
#ifndef BUILT_FOR_MPICH
    call MPIX_Checkpoint_protect('row', grid(1, :), 16_MPI_COUNT_KIND, ierr)
    CHECK(was_refused())
#if __GNUC__ > 8
    ! Version 8 tells the size of a polymorphic element, so the call is not refused there.
    call send_anything(grid(1, :))
    CHECK(was_refused())
#else
    ! Version 8 passes components as a copy, which would be gone before the message comes.
    block
      type(particle), asynchronous :: into(4)
      call MPI_Irecv(into%id, 4, MPI_INTEGER, right, 0, MPI_COMM_WORLD, request, ierr)
      CHECK(was_refused())
      call MPI_Win_create(into(2:3)%id, 8_ak, 4, MPI_INFO_NULL, MPI_COMM_WORLD, win, ierr)
      CHECK(was_refused())
    end block
#endif
#endif
  end subroutine

  subroutine send_anything(anything)
    class(*), asynchronous :: anything(:)
    call MPI_Isend(anything, 2, MPI_INTEGER, right, 0, MPI_COMM_WORLD, request, ierr)
  end subroutine

  logical function was_refused()
    integer :: class, code
    call MPI_Error_class(ierr, class, code)
    was_refused = class == MPI_ERR_BUFFER
  end function

  ! The optimiser must not assume that a local variable keeps its value over the wait.
  subroutine optimised()
    integer, asynchronous :: got
    got = -1
    call MPI_Irecv(got, 1, MPI_INTEGER, left, 0, MPI_COMM_WORLD, request, ierr)
    if (rank < 0) print *, got
    call meet()
    call MPI_Send(rank, 1, MPI_INTEGER, right, 0, MPI_COMM_WORLD, ierr)
    WAIT(request)
    CHECK(got == left)
  end subroutine
end module

program sections
  use section_cases
  implicit none
  call MPI_Init(ierr)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, ierr)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, ierr)
  left = modulo(rank - 1, ranks)
  right = modulo(rank + 1, ranks)
  CHECK(MPI_SUBARRAYS_SUPPORTED .and. MPI_ASYNC_PROTECTS_NONBLOCKING)
  call ranks_and_strides()
  call persistent()
  call datatypes()
  call characters()
#if !defined(BUILT_FOR_MPICH) && __GNUC__ > 8
  call components()
#endif
#ifndef BUILT_FOR_MPICH
  call optimised()
#endif
  call structures()
  call reductions()
  call blocks()
  call one_sided()
  call files()
  call generous_counts()
  call refusals()
  call test_finish()
end program
