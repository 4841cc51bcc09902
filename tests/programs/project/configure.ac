AC_INIT([count], [1])
AC_PROG_CC
AC_CHECK_HEADER([mpi.h], [], [AC_MSG_ERROR([no mpi.h])])
AC_SEARCH_LIBS([MPI_Init], [mpi], [], [AC_MSG_ERROR([no MPI_Init])])
AC_PROG_CXX
AC_PROG_FC
AC_LANG([Fortran])
AC_LINK_IFELSE([AC_LANG_PROGRAM([], [      use mpi_f08
      call MPI_Init()])], [], [AC_MSG_ERROR([no mpi_f08])])
AC_CONFIG_FILES([Makefile])
AC_OUTPUT
