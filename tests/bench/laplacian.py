"""Solves the 5-point Laplacian on 256 x 256 by CG, ten times, and names the MPI library."""

from mpi4py import MPI
from petsc4py import PETSc

N = 256

matrix = PETSc.Mat().createAIJ([N * N, N * N], nnz=(5, 5))
for row in range(*matrix.getOwnershipRange()):
    i, j = divmod(row, N)
    around = [(i - 1, j), (i + 1, j), (i, j - 1), (i, j + 1)]
    columns = [k * N + m for k, m in around if 0 <= k < N and 0 <= m < N]
    matrix.setValues([row], [row, *columns], [4] + [-1] * len(columns))
matrix.assemble()

solver = PETSc.KSP().create()
solver.setOperators(matrix)
solver.setType("cg")
solver.getPC().setType("jacobi")
solver.setTolerances(rtol=1e-10)
solution, right_side = matrix.createVecs()
right_side.set(1)
for _ in range(10):
    solver.solve(right_side, solution)
    assert solver.getConvergedReason() > 0
assert (matrix * solution - right_side).norm() < 1e-5
PETSc.Sys.Print(f"{MPI.COMM_WORLD.size} ranks on {MPI.Get_library_version()}")
