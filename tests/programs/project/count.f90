program count
  use mpi_f08
  integer :: ranks = 1
  call MPI_Init()
  call MPI_Allreduce(MPI_IN_PLACE, ranks, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD)
  print '(i0)', ranks
  call MPI_Finalize()
end program
