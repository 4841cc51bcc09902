! `use mpi_f08`: handle types, statuses, keywords, optional ierror, large counts and C_PTR.
#include "check.inc"
module f08_cases
  use, intrinsic :: iso_c_binding
  use mpi_f08
  implicit none
  integer, parameter :: ak = MPI_ADDRESS_KIND, ck = MPI_COUNT_KIND
  integer :: rank, ranks
  type(MPI_Comm) :: blamed = MPI_COMM_NULL
contains
  subroutine handles()
    type(MPI_Comm) :: comm
    type(MPI_Errhandler) :: handler
    class(*), allocatable :: anything
    integer :: code, class
    call MPI_Comm_split(key=-rank, color=0, comm=MPI_COMM_WORLD, newcomm=comm)
    CHECK(comm /= MPI_COMM_NULL .and. .not. comm == MPI_COMM_WORLD)
    CHECK(all(([comm, MPI_COMM_SELF] == comm) .eqv. [.true., .false.]))
    allocate (anything, source=comm)
    CHECK(storage_size(anything) == 32)
    call MPI_Comm_create_errhandler(note_error, handler)
    call MPI_Comm_set_errhandler(comm, handler)
    call MPI_Send(rank, -1, MPI_INTEGER, 0, 0, comm, ierror=code)
    call MPI_Error_class(code, class)
    CHECK(class == MPI_ERR_COUNT .and. blamed == comm)
    call MPI_Comm_free(comm)
    CHECK(comm == MPI_COMM_NULL)
  end subroutine

  subroutine note_error(comm, code)
    type(MPI_Comm) :: comm
    integer :: code
    if (code /= MPI_SUCCESS) blamed = comm
  end subroutine

  subroutine messages()
    type(MPI_Request) :: requests(2)
    type(MPI_Status) :: statuses(2), status
    complex(8), asynchronous :: sent(2, 2, 2), got(8)
    integer :: old(MPI_STATUS_SIZE), n, row(6)
    sent = cmplx(rank, 1, 8)
    call MPI_Irecv(got, 8, MPI_DOUBLE_COMPLEX, MPI_ANY_SOURCE, 4, MPI_COMM_WORLD, requests(2))
    call PMPI_Isend(sent, 8, MPI_DOUBLE_COMPLEX, mod(rank + 1, ranks), 4, MPI_COMM_WORLD, requests(1))
    call MPI_Waitall(2, requests, statuses)
    CHECK(all(requests == MPI_REQUEST_NULL) .and. statuses(2)%MPI_TAG == 4)
    CHECK(all(nint(real(got)) == statuses(2)%MPI_SOURCE))
    call MPI_Status_f082f(statuses(2), old)
    CHECK(old(MPI_TAG) == 4)
    call MPI_Status_f2f08(old, status)
    call MPI_Get_count(status, MPI_DOUBLE_COMPLEX, n)
    CHECK(n == 8)

    row = 0
    call MPI_Sendrecv([1, 2, 3], 3, MPI_INTEGER, 0, 0, row(::2), 3, MPI_INTEGER, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE)
    CHECK(all(row == [1, 0, 2, 0, 3, 0]) .and. MPI_STATUS_IGNORE%MPI_TAG == 0)
    call MPI_Iallreduce(MPI_IN_PLACE, row, 6, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, requests(2))
    call MPI_Waitany(2, requests, n, status)
    call MPI_F_sync_reg(row)
    CHECK(n == 2 .and. row(5) == 3 * ranks)
  end subroutine

  subroutine large_counts()
    type(MPI_Datatype) :: huge_type
    type(MPI_Op) :: op
    integer(ck) :: bytes, lb, extent
    integer :: small, all_ranks(ranks), i, total
    call MPI_Type_contiguous(3000000000_ck, MPI_INTEGER2, huge_type)
    call MPI_Type_size(huge_type, bytes)
    call MPI_Type_size(huge_type, small)
    call MPI_Type_get_extent(huge_type, lb, extent)
    CHECK(bytes == 6000000000_ck .and. small == MPI_UNDEFINED .and. extent == bytes)
    call MPI_Type_free(huge_type)
    call MPI_Allgatherv(rank, 1_ck, MPI_INTEGER, all_ranks, [(1_ck, i = 1, ranks)], [(int(ranks - i, ak), i = 1, ranks)], &
                        MPI_INTEGER, MPI_COMM_WORLD)
    CHECK(all(all_ranks == [(ranks - i, i = 1, ranks)]))
    ! MPICH 4.0 lacks this call.
#ifndef BUILT_FOR_MPICH
    call MPI_Op_create_c(add, .true., op)
    call MPI_Allreduce(2, total, 1_ck, MPI_INTEGER, op, MPI_COMM_WORLD)
    CHECK(total == 2 * ranks)
    call MPI_Op_free(op)
#endif
  end subroutine

  subroutine add(invec, inoutvec, len, datatype)
    type(c_ptr), value :: invec, inoutvec
    integer(ck) :: len
    type(MPI_Datatype) :: datatype
    integer, pointer :: from(:), into(:)
    CHECK(datatype == MPI_INTEGER)
    call c_f_pointer(invec, from, [len])
    call c_f_pointer(inoutvec, into, [len])
    into = into + from
  end subroutine

  subroutine memory()
    type(c_ptr) :: start, detached
    real(8), pointer :: numbers(:)
    complex(8) :: cube(1, 2, 3)
    integer(ak) :: value
    integer :: n, key
    logical :: found
    type(MPI_Comm) :: copy
    call MPI_Alloc_mem(800_ak, MPI_INFO_NULL, start)
    call c_f_pointer(start, numbers, [100])
    call MPI_Buffer_attach(numbers, 800)
    call MPI_Buffer_detach(detached, n)
    CHECK(c_associated(start, detached) .and. n == 800)
    call MPI_Free_mem(numbers)
    cube = 0
    call MPI_Sizeof(cube, n)
    CHECK(n == 16)
    call MPI_Sizeof(1_2, n)
    CHECK(n == 2)

    call MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, key, 0_ak)
    call MPI_Comm_set_attr(MPI_COMM_SELF, key, huge(value))
    call MPI_Comm_dup(MPI_COMM_SELF, copy)
    call MPI_Comm_get_attr(copy, key, value, found)
    CHECK(found .and. value == huge(value))
  end subroutine
end module

program f08
  use f08_cases
  implicit none
  real(8) :: start
  call MPI_Init()
  start = MPI_Wtime()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks)
  call handles()
  call messages()
  call large_counts()
  call memory()
  CHECK(PMPI_Wtime() > start)
  call test_finish()
end program
