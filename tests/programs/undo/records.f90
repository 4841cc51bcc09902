! Takes 40 steps, in which every rank updates a direct-access file, a rewound one and a scratch file
! in the directory `w`. Rank 0 also reads `w/input`, which Fortran opens for writing too. After step N
! it prints `step N`, and waits for as long as the file `hold.N` is there.
program records
    use, intrinsic :: iso_c_binding, only: c_int
    use mpi
    implicit none
    interface
        integer(c_int) function usleep(microseconds) bind(c)
            import :: c_int
            integer(c_int), value :: microseconds
        end function
    end interface
    integer, parameter :: direct = 11, rewound = 12, scratch = 13, input = 14, slots = 7
    integer :: rank, step, i, kept, total, ierror
    logical :: is_held
    character(20) :: name

    call MPI_Init(ierror)
    call MPI_Comm_rank(MPI_COMM_WORLD, rank, ierror)
    write (name, '(a, i0)') 'w/direct.', rank
    open (direct, file=name, access='direct', recl=4)
    write (name, '(a, i0)') 'w/rewound.', rank
    open (rewound, file=name)
    open (scratch, status='scratch', form='unformatted')
    if (rank == 0) open (input, file='w/input')
    do i = 1, slots
        write (direct, rec=5000*i) i
    end do
    write (rewound, *) 1
    write (scratch) 1
    total = 0

    do step = 1, 40
        ! The records lie far apart, so that each is read from the file and not from a buffer.
        read (direct, rec=5000*(1 + modulo(step, slots))) kept
        write (direct, rec=5000*(1 + modulo(step, slots))) kept + step
        total = total + kept

        rewind (rewound)
        read (rewound, *) kept
        rewind (rewound)
        write (rewound, *) kept + step
        do i = 1, modulo(7*step, 11)
            write (rewound, *) i, total
        end do
        total = total + kept

        rewind (scratch)
        read (scratch) kept
        rewind (scratch)
        write (scratch) kept + step
        total = total + kept
        flush (direct)
        flush (rewound)
        flush (scratch)

        call MPI_Barrier(MPI_COMM_WORLD, ierror)
        if (rank == 0) then
            read (input, *) kept
            total = total + kept
            print '(a, i0)', 'step ', step
            flush (6)
            write (name, '(a, i0)') 'hold.', step
            do
                inquire (file=name, exist=is_held)
                if (.not. is_held) exit
                ierror = usleep(5000)
            end do
        end if
        call MPI_Allreduce(MPI_IN_PLACE, total, 1, MPI_INTEGER, MPI_MAX, MPI_COMM_WORLD, ierror)
    end do
    if (rank == 0) print '(a, i0)', 'total ', total
    call MPI_Finalize(ierror)
end program
