"""`power.py STEPS`: a power iteration on mpi4py and NumPy, with no code for snapshots."""

import hashlib
import sys
import time

import numpy as np
from mpi4py import MPI

world = MPI.COMM_WORLD
rows = np.random.default_rng(world.rank).random((120, 120 * world.size))
vector = np.ones(120 * world.size)
digest = hashlib.sha256()
with open(f"log {world.rank}", "w") as log:
    for step in range(int(sys.argv[1])):
        world.Allgather(rows @ vector + (rows @ rows.T)[step % 120], vector)
        vector /= np.linalg.norm(vector)
        digest.update(
            repr(world.alltoall([(step, vector[it]) for it in range(world.size)])).encode()
        )
        print(step, digest.hexdigest(), file=log)
        if step % 50 == 0:
            time.sleep(0.002)
    log.flush()
    if world.rank == 0:
        print("digest", digest.hexdigest(), flush=True)
    world.Barrier()
