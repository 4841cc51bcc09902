! A library that uses each sentinel. `plugins.c` loads several copies of it. It uses `mpi_f08` with
! -DUSE_MPI_F08, `mpi` with -DUSE_MPI, and otherwise `mpif.h`. It gives the line of a failed check, or 0.
#define CHECK(condition) if (.not. (condition)) failed = __LINE__
#ifdef USE_MPI_F08
#define HANDLE(kind) type(kind)
#define IS_UNTOUCHED(statuses) all(statuses%MPI_TAG == 0)
#else
#define HANDLE(kind) integer
#define IS_UNTOUCHED(statuses) all(statuses == 0)
#endif
function use_sentinels() result(failed) bind(C)
#if defined(USE_MPI_F08)
  use mpi_f08
#elif defined(USE_MPI)
  use mpi
#endif
  implicit none
#if !defined(USE_MPI_F08) && !defined(USE_MPI)
  include 'mpif.h'
#endif
  integer :: failed, ranks, sources, destinations, ierr
  integer, volatile :: x(3), got(3)
  integer(MPI_ADDRESS_KIND) :: address(1)
  logical :: weighted
  HANDLE(MPI_Datatype) :: absolute
  HANDLE(MPI_Request) :: requests(2)
  HANDLE(MPI_Comm) :: graph
  failed = 0
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, ierr)
  x = [1, 2, 3]
  call MPI_Allreduce(MPI_IN_PLACE, x, 3, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, ierr)
  CHECK(all(x == ranks * [1, 2, 3]))

  call MPI_Get_address(x, address(1), ierr)
  call MPI_Type_create_hindexed(1, [3], address, MPI_INTEGER, absolute, ierr)
  call MPI_Type_commit(absolute, ierr)
  call MPI_Irecv(got, 3, MPI_INTEGER, 0, 9, MPI_COMM_SELF, requests(1), ierr)
  call MPI_Isend(MPI_BOTTOM, 1, absolute, 0, 9, MPI_COMM_SELF, requests(2), ierr)
  call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE, ierr)
  call MPI_Type_free(absolute, ierr)
  CHECK(all(got == x) .and. IS_UNTOUCHED(MPI_STATUSES_IGNORE))

  call MPI_Dist_graph_create_adjacent(MPI_COMM_SELF, 1, [0], MPI_UNWEIGHTED, 1, [0], MPI_UNWEIGHTED, MPI_INFO_NULL, &
                                      .false., graph, ierr)
  call MPI_Dist_graph_neighbors_count(graph, sources, destinations, weighted, ierr)
  call MPI_Comm_free(graph, ierr)
  CHECK(.not. weighted)
end function
