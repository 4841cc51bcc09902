! `use mpi`, or mpif.h if MPIF_H is defined: each kind of argument that needs converting.
#include "check.inc"
module classic_cases
#ifdef MPIF_H
  implicit none
  include 'mpif.h'
#else
  use mpi
  implicit none
#endif
  integer, parameter :: ak = MPI_ADDRESS_KIND
  integer :: rank, ranks, ierr, seen_comm, seen_code
  integer(ak) :: deleted = 0
contains
  subroutine buffers()
    real(8) :: grid(2, 3)
    character(len=5) :: word
    integer :: status(MPI_STATUS_SIZE), n, absolute, space(100)
    integer, volatile :: far
    integer(ak) :: address(1), other
    grid = rank + 1
    call MPI_Allreduce(MPI_IN_PLACE, grid, 6, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD, ierr)
    CHECK(all(nint(grid) == ranks * (ranks + 1) / 2))
    call MPI_Sendrecv('hello', 5, MPI_CHARACTER, mod(rank + 1, ranks), 7, word, 5, MPI_CHARACTER, &
                      MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, status, ierr)
    call MPI_Get_count(status, MPI_CHARACTER, n, ierr)
    CHECK(word == 'hello' .and. n == 5 .and. status(MPI_TAG) == 7)
    CHECK(status(MPI_SOURCE) == mod(rank + ranks - 1, ranks))

    far = rank + 40
    call MPI_Get_address(far, address(1), ierr)
    call MPI_Type_create_hindexed(1, [1], address, MPI_INTEGER, absolute, ierr)
    call MPI_Type_commit(absolute, ierr)
    call MPI_Bcast(MPI_BOTTOM, 1, absolute, 0, MPI_COMM_WORLD, ierr)
    CHECK(far == 40)
    call MPI_Type_free(absolute, ierr)
    call MPI_Get_address(grid(1, 1), address(1), ierr)
    call MPI_Get_address(grid(1, 2), other, ierr)
    CHECK(MPI_Aint_diff(other, address(1)) == 16 .and. MPI_Aint_add(address(1), 16_ak) == other)

    call MPI_Buffer_attach(space, 400, ierr)
    space(:2) = 3
    call MPI_Buffer_detach(space, n, ierr)
    CHECK(n == 400 .and. all(space(:2) == 3))
    call MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, 0, ierr)
    call MPI_Bsend(grid, 6, MPI_DOUBLE_PRECISION, 0, 0, MPI_COMM_SELF, ierr)
    call MPI_Recv(grid, 6, MPI_DOUBLE_PRECISION, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE, ierr)
    call MPI_Buffer_detach(space, n, ierr)
  end subroutine

  subroutine indices()
    integer :: requests(3), statuses(MPI_STATUS_SIZE, 3), which, n, some(3)
    integer, asynchronous :: got(3)
    logical :: done
    requests = MPI_REQUEST_NULL
    call MPI_Waitany(3, requests, which, MPI_STATUS_IGNORE, ierr)
    CHECK(which == MPI_UNDEFINED)
    call MPI_Waitsome(3, requests, n, some, MPI_STATUSES_IGNORE, ierr)
    CHECK(n == MPI_UNDEFINED)
    do n = 1, 3
      call MPI_Irecv(got(n), 1, MPI_INTEGER, 0, n, MPI_COMM_SELF, requests(n), ierr)
    end do
    call MPI_Testany(3, requests, which, done, MPI_STATUS_IGNORE, ierr)
    CHECK(.not. done .and. which == MPI_UNDEFINED)
    call MPI_Send(10, 1, MPI_INTEGER, 0, 1, MPI_COMM_SELF, ierr)
    call MPI_Waitany(3, requests, which, MPI_STATUS_IGNORE, ierr)
    CHECK(which == 1 .and. requests(1) == MPI_REQUEST_NULL)
    call MPI_Send(30, 1, MPI_INTEGER, 0, 3, MPI_COMM_SELF, ierr)
    call MPI_Waitsome(3, requests, n, some, statuses, ierr)
    CHECK(n == 1 .and. some(1) == 3 .and. statuses(MPI_TAG, 1) == 3)
    call MPI_Send(20, 1, MPI_INTEGER, 0, 2, MPI_COMM_SELF, ierr)
    call MPI_Waitall(3, requests, MPI_STATUSES_IGNORE, ierr)
#ifndef BUILT_FOR_MPICH
    call MPI_F_sync_reg(got)
#endif
    CHECK(all(got == [10, 20, 30]))
    CHECK(all(MPI_STATUS_IGNORE == 0) .and. all(MPI_STATUSES_IGNORE == 0) .and. MPI_ERRCODES_IGNORE(1) == 0)
  end subroutine

  subroutine strings()
    character(len=MPI_MAX_OBJECT_NAME) :: name
    character(len=8) :: text
    integer :: info, n
    logical :: found
    name = repeat('x', len(name))
    call MPI_Comm_set_name(MPI_COMM_SELF, 'just me   ', ierr)
    call MPI_Comm_get_name(MPI_COMM_SELF, name, n, ierr)
    CHECK(name == 'just me' .and. n == 7)
    call MPI_Info_create(info, ierr)
    call MPI_Info_set(info, '  colour ', ' dark red  ', ierr)
    call MPI_Info_get_valuelen(info, 'colour', n, found, ierr)
    CHECK(found .and. n == 8)
    call MPI_Info_get_nthkey(info, 0, name, ierr)
    CHECK(name == 'colour')
    call MPI_Info_get(info, 'colour', len(name), name, found, ierr)
    CHECK(found .and. name == 'dark red')
    text = 'same'
    call MPI_Info_get(info, 'shape', 8, text, found, ierr)
    CHECK(.not. found .and. text == 'same')
    n = 0
    call MPI_Info_get_string(info, 'colour', n, text, found, ierr)
    CHECK(found .and. n == 8 .and. text == 'same')
    call MPI_Info_get_string(info, 'colour', n, text, found, ierr)
    CHECK(n == 8 .and. text == 'dark red')
    n = 4
    call MPI_Info_get_string(info, 'colour', n, text(:4), found, ierr)
    CHECK(n == 8 .and. text == 'dark red')
    call MPI_Info_free(info, ierr)
  end subroutine

  subroutine topologies()
    integer :: grid, row, graph, dims(2), coords(2), n, m, none(1)
    logical :: periods(2), weighted
    call MPI_Cart_create(MPI_COMM_WORLD, 2, [ranks, 1], [.false., .true.], .false., grid, ierr)
    call MPI_Cart_get(grid, 2, dims, periods, coords, ierr)
    CHECK(all(periods .eqv. [.false., .true.]) .and. all(coords == [rank, 0]))
    call MPI_Cart_sub(grid, [.false., .true.], row, ierr)
    call MPI_Comm_size(row, n, ierr)
    CHECK(n == 1)
    call MPI_Dist_graph_create_adjacent(grid, 1, [rank], MPI_UNWEIGHTED, 1, [rank], MPI_UNWEIGHTED, &
                                        MPI_INFO_NULL, .false., graph, ierr)
    call MPI_Dist_graph_neighbors_count(graph, n, m, weighted, ierr)
    CHECK(n == 1 .and. .not. weighted)
    none = 0
    call MPI_Dist_graph_create_adjacent(grid, 0, none, MPI_WEIGHTS_EMPTY, 0, none, MPI_WEIGHTS_EMPTY, &
                                        MPI_INFO_NULL, .false., graph, ierr)
    call MPI_Dist_graph_neighbors_count(graph, n, m, weighted, ierr)
    CHECK(n == 0 .and. weighted)
    call MPI_Comm_group(MPI_COMM_WORLD, n, ierr)
    call MPI_Group_range_incl(n, 1, reshape([0, ranks - 1, 2], [3, 1]), m, ierr)
    call MPI_Group_size(m, n, ierr)
    CHECK(n == (ranks + 1) / 2)
  end subroutine

  subroutine attributes()
    integer(ak), parameter :: large = 2_ak**40
    integer(ak) :: value
    integer :: key, copy, pair
    logical :: found
    call MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_HOST, value, found, ierr)
    CHECK(found .and. value == MPI_PROC_NULL)
    call MPI_Comm_create_keyval(add_extra, note_deleted, key, large, ierr)
    call MPI_Comm_set_attr(MPI_COMM_SELF, key, 5_ak, ierr)
    call MPI_Comm_dup(MPI_COMM_SELF, copy, ierr)
    call MPI_Comm_get_attr(copy, key, value, found, ierr)
    CHECK(found .and. value == large + 5)
    call MPI_Comm_delete_attr(MPI_COMM_SELF, key, ierr)
    CHECK(deleted == 5 - large)
    call MPI_Comm_free_keyval(key, ierr)
    call MPI_Comm_free(copy, ierr)
    CHECK(deleted == 5)

    call MPI_Type_create_keyval(MPI_TYPE_DUP_FN, MPI_TYPE_NULL_DELETE_FN, key, 0_ak, ierr)
    call MPI_Type_contiguous(2, MPI_REAL, pair, ierr)
    call MPI_Type_set_attr(pair, key, -large, ierr)
    call MPI_Type_dup(pair, copy, ierr)
    call MPI_Type_free(pair, ierr)
    call MPI_Type_get_attr(copy, key, value, found, ierr)
    CHECK(found .and. value == -large)
  end subroutine

  subroutine add_extra(comm, key, extra, old, new, keep, code)
    integer :: comm, key, code
    integer(ak) :: extra, old, new
    logical :: keep
    CHECK(comm == MPI_COMM_SELF .and. key /= MPI_KEYVAL_INVALID)
    new = old + extra
    keep = .true.
    code = MPI_SUCCESS
  end subroutine

  subroutine note_deleted(comm, key, value, extra, code)
    integer :: comm, key, code
    integer(ak) :: value, extra
    CHECK(comm /= MPI_COMM_NULL .and. key /= MPI_KEYVAL_INVALID)
    deleted = value - extra
    code = MPI_SUCCESS
  end subroutine

  subroutine operations_and_errors()
    character(len=MPI_MAX_ERROR_STRING) :: text
    integer :: op, first(2), handler, comm, code, class, n
    call MPI_Op_create(keep_first, .false., op, ierr)
    call MPI_Allreduce([rank + 1, -rank], first, 2, MPI_INTEGER, op, MPI_COMM_WORLD, ierr)
    CHECK(all(first == [1, 0]))
    call MPI_Comm_dup(MPI_COMM_WORLD, comm, ierr)
    call MPI_Comm_create_errhandler(note_error, handler, ierr)
    call MPI_Comm_set_errhandler(comm, handler, ierr)
    call MPI_Send(first, 1, MPI_INTEGER, ranks, 0, comm, code)
    call MPI_Error_class(code, class, ierr)
    CHECK(class == MPI_ERR_RANK .and. seen_comm == comm .and. seen_code == code)
    call MPI_Add_error_class(class, ierr)
    call MPI_Add_error_string(class, 'out of cheese  ', ierr)
    call MPI_Error_string(class, text, n, ierr)
    CHECK(text == 'out of cheese' .and. n == 13)
  end subroutine

  subroutine keep_first(from, into, n, datatype)
    integer :: n, datatype, from(n), into(n)
    CHECK(datatype == MPI_INTEGER)
    into = from
  end subroutine

  subroutine note_error(comm, code)
    integer :: comm, code
    seen_comm = comm
    seen_code = code
  end subroutine

#ifndef MPIF_H
  subroutine only_in_the_module()
    use, intrinsic :: iso_c_binding
    type(c_ptr) :: memory
    integer(ak) :: address
    integer, pointer :: numbers(:)
    integer :: n
    call MPI_Alloc_mem(40_ak, MPI_INFO_NULL, memory, ierr)
    call c_f_pointer(memory, numbers, [10])
    numbers = 1
    call MPI_Sizeof(numbers, n, ierr)
    CHECK(n == 4)
    call MPI_Free_mem(numbers, ierr)
    call MPI_Alloc_mem(size=40_ak, info=MPI_INFO_NULL, baseptr=address, ierror=ierr)
    call c_f_pointer(transfer(address, memory), numbers, [10])
    numbers = 2
    call PMPI_Free_mem(numbers, ierr)
    CHECK(ierr == MPI_SUCCESS)
  end subroutine
#endif
end module

program classic
  use classic_cases
  implicit none
  integer :: provided
  call MPI_Init_thread(MPI_THREAD_FUNNELED, provided, ierr)
  CHECK(provided >= MPI_THREAD_FUNNELED)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, ierr)
  call PMPI_Comm_size(MPI_COMM_WORLD, ranks, ierr)
  call buffers()
  call indices()
  call strings()
  call topologies()
  call attributes()
  call operations_and_errors()
#ifndef MPIF_H
  call only_in_the_module()
#endif
  call test_finish()
end program
