! Reads Fortran's clocks until the file `go` is there. Neither may go back or leap.
program stopwatch
  use, intrinsic :: iso_fortran_env, only: int64, output_unit
  use mpi_f08
  implicit none
  integer(int64) :: ticks, last_ticks, rate
  double precision :: used, last_used
  integer :: known = 0, lives = 0
  logical :: is_over = .false.

  call MPI_Init()
  call system_clock(last_ticks, rate)
  call cpu_time(last_used)
  do while (.not. is_over)
    call system_clock(ticks)
    call cpu_time(used)
    if (ticks < last_ticks .or. ticks > last_ticks + 30 * rate .or. used < last_used) error stop 1
    last_ticks = ticks
    last_used = used
    if (known /= getpid()) then
      known = getpid()
      lives = lives + 1
      print '(a, i0)', 'life ', lives
      flush (output_unit)
    end if
    inquire (file='go', exist=is_over)
  end do
  print '(a)', 'passed on every clock'
  call MPI_Finalize()
end program
