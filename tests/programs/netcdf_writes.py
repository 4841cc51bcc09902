"""Parallel writes with netCDF4, through HDF5 and through PnetCDF, read back in two ways."""

import numpy as np
from mpi4py import MPI
from netCDF4 import Dataset

comm = MPI.COMM_WORLD
rank, size = comm.rank, comm.size
STEPS, CELLS = 12, 50 * size
expected = np.arange(STEPS * CELLS, dtype="f8").reshape(STEPS, CELLS) / 7
own, others = (np.s_[50 * owner : 50 * (owner + 1)] for owner in (rank, (rank + 1) % size))

for kind in ("NETCDF4", "NETCDF3_64BIT_DATA"):
    name = f"{kind}.nc"
    with Dataset(name, "w", format=kind, parallel=True, comm=comm, info=MPI.INFO_NULL) as file:
        file.createDimension("time", None)
        file.createDimension("cell", CELLS)
        variable = file.createVariable("height", "f8", ("time", "cell"))
        variable.set_collective(True)
        for step in range(STEPS):
            variable[step, own] = expected[step, own]

    with Dataset(name, parallel=True, comm=comm, info=MPI.INFO_NULL) as file:
        np.testing.assert_array_equal(file["height"][:, others], expected[:, others])

    # Without MPI, so that a fault in reading cannot cancel one in writing.
    with Dataset(name) as file:
        np.testing.assert_array_equal(file["height"][...], expected)

print(f"rank {rank} of {size} passed on {MPI.Get_library_version().splitlines()[0]}\n", end="")
