! `relax STEPS`: a relaxation in Fortran, with no code for snapshots. It keeps a scratch file, and
! rank 0 writes `log`.
program relax
    use mpi
    implicit none
    integer, parameter :: n = 4000
    double precision :: u(0:n + 1), total, own, kept
    integer :: rank, ranks, step, steps, i, left, right, ierror
    character(20) :: word

    call MPI_Init(ierror)
    call MPI_Comm_rank(MPI_COMM_WORLD, rank, ierror)
    call MPI_Comm_size(MPI_COMM_WORLD, ranks, ierror)
    call get_command_argument(1, word)
    read (word, *) steps
    left = modulo(rank - 1, ranks)
    right = modulo(rank + 1, ranks)
    u = [(dble(modulo(i*(rank + 3), 17)), i=0, n + 1)]
    total = 0
    open (11, status='scratch', access='direct', recl=8)
    if (rank == 0) open (10, file='log', status='replace')
    do i = 1, 2000
        write (11, rec=i) dble(i)
    end do

    do step = 1, steps
        call MPI_Sendrecv(u(1), 1, MPI_DOUBLE_PRECISION, left, 0, u(n + 1), 1, MPI_DOUBLE_PRECISION, &
                          right, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE, ierror)
        call MPI_Sendrecv(u(n), 1, MPI_DOUBLE_PRECISION, right, 1, u(0), 1, MPI_DOUBLE_PRECISION, &
                          left, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE, ierror)
        u(1:n) = (u(0:n - 1) + u(1:n) + u(2:n + 1))/3
        read (11, rec=1 + modulo(step*37, 2000)) kept
        own = sum(u(1:n)*u(1:n)) + kept
        write (11, rec=1 + modulo(step*37, 2000)) kept + u(7)
        call MPI_Allreduce(own, total, 1, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD, ierror)
        u(1 + modulo(step, n)) = modulo(total, 19d0)
        if (rank == 0) write (10, *) step, total
    end do
    if (rank == 0) then
        print '(a, z16.16)', 'digest ', total
        flush (10)
        flush (6)
    end if
    call MPI_Finalize(ierror)
end program
