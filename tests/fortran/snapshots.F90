! Takes a snapshot, or says what a restart brought back.
#include "check.inc"
program snapshots
  use mpi_f08
  implicit none
  integer, volatile :: state(3)
  logical :: restored, taken
  call MPI_Init()
  state = 0
  call MPIX_Checkpoint_protect('state  ', state, 12_MPI_COUNT_KIND)
  call MPIX_Checkpoint_restore(restored)
  if (restored) then
    print '(a, 3i2)', 'restored', state
  else
    state = [4, 5, 6]
    call MPIX_Checkpoint_poll(taken)
    CHECK(.not. taken)
    call MPIX_Checkpoint()
  end if
  call test_finish()
end program
