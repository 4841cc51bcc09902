"""Takes 40 steps, and opens `w/data.h5` anew in each to update it and add to it.

After step N it prints `step N`, and waits for as long as the file `hold.N` is there.
"""

import os
import time

import h5py
from mpi4py import MPI

world = MPI.COMM_WORLD
assert MPI.Get_library_version().startswith("Skein MPI")

with h5py.File("w/data.h5", "w", driver="mpio", comm=world) as file:
    file.create_dataset("sums", (world.size,), dtype="i8")[world.rank] = 0

for step in range(1, 41):
    with h5py.File("w/data.h5", "r+", driver="mpio", comm=world) as file:
        total = file["sums"][world.rank] + step
        file["sums"][world.rank] = total
        # This fails if the file has the step already.
        file.create_dataset(f"step {step}", (world.size, 500), dtype="i8")[world.rank] = total
    world.Barrier()
    if world.rank == 0:
        print("step", step, flush=True)
        while os.path.exists(f"hold.{step}"):
            time.sleep(0.005)
    world.Barrier()

if world.rank == 0:
    print("total", total)
