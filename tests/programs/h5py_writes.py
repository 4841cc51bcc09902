"""Collective strided and gzip-chunked writes with parallel HDF5, read back in two ways."""

import h5py
import numpy as np
from mpi4py import MPI

comm = MPI.COMM_WORLD
rank, size = comm.rank, comm.size
ROWS, COLUMNS = 96, 100 * size
expected = np.arange(ROWS * COLUMNS, dtype="f8").reshape(ROWS, COLUMNS) / 7

# Every rank has a part of every chunk, so HDF5 has to move the pieces before it compresses them.
LAYOUTS = {"strided": {}, "gzip": {"chunks": (16, 50), "compression": "gzip"}}

with h5py.File("data.h5", "w", driver="mpio", comm=comm) as file:
    for name, layout in LAYOUTS.items():
        dataset = file.create_dataset(name, expected.shape, dtype="f8", **layout)
        with dataset.collective:
            dataset[:, rank::size] = expected[:, rank::size]

others = np.s_[:, (rank + 1) % size :: size]
with h5py.File("data.h5", "r", driver="mpio", comm=comm) as file:
    for name in LAYOUTS:
        dataset = file[name]
        with dataset.collective:
            np.testing.assert_array_equal(dataset[others], expected[others])

# Without MPI, so that a fault in reading cannot cancel one in writing.
with h5py.File("data.h5", "r") as file:
    for name in LAYOUTS:
        np.testing.assert_array_equal(file[name][...], expected)
    assert file["gzip"].id.get_storage_size() < expected.nbytes

print(f"rank {rank} of {size} passed on {MPI.Get_library_version().splitlines()[0]}\n", end="")
