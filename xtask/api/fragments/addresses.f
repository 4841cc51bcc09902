      integer(kind=4) MPI_BOTTOM, MPI_IN_PLACE, MPI_BUFFER_AUTOMATIC(1)
      integer(kind=4) MPI_UNWEIGHTED(1), MPI_WEIGHTS_EMPTY(1)
      integer(kind=4) MPI_ERRCODES_IGNORE(1)
      character(len=1) MPI_ARGVS_NULL(1, 1), MPI_ARGV_NULL(1)
! The library knows these by their addresses, in the MPICH ABI's blocks.
      common /mpipriv1/ MPI_BOTTOM, MPI_IN_PLACE, MPI_STATUS_IGNORE
      common /mpipriv2/ MPI_STATUSES_IGNORE, MPI_ERRCODES_IGNORE
      common /mpiprivc/ MPI_ARGVS_NULL, MPI_ARGV_NULL
      common /mpifcmb5/ MPI_UNWEIGHTED
      common /mpifcmb9/ MPI_WEIGHTS_EMPTY
      common /mpifcmba/ MPI_BUFFER_AUTOMATIC
      save /mpipriv1/, /mpipriv2/, /mpiprivc/
      save /mpifcmb5/, /mpifcmb9/, /mpifcmba/
