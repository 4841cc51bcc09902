"""Each rank has a pool of workers that import mpi4py too. It prints 14 for each rank of the job."""

import multiprocessing
import os
import sys

from mpi4py import MPI


def square(number):
    return number * number


if __name__ == "__main__":
    if os.fork() == 0:
        sys.exit(0)
    assert os.wait()[1] == 0
    for method in ("fork", "spawn", "forkserver"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            own = sum(pool.map(square, range(4)))
        sys.stdout.write(f"{MPI.COMM_WORLD.allreduce(own)}\n")
