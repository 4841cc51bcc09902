"""Solves the 5-point Laplacian on 32 x 32 with a right side of ones, by CG and by MUMPS."""

from petsc4py import PETSc

N = 32

matrix = PETSc.Mat().createAIJ([N * N, N * N], nnz=(5, 5))
for row in range(*matrix.getOwnershipRange()):
    i, j = divmod(row, N)
    matrix[row, row] = 4
    for k, m in [(i - 1, j), (i + 1, j), (i, j - 1), (i, j + 1)]:
        if 0 <= k < N and 0 <= m < N:
            matrix[row, k * N + m] = -1
matrix.assemble()


def solve(name, method, preconditioner, package=None):
    solver = PETSc.KSP().create()
    solver.setOperators(matrix)
    solver.setType(method)
    solver.getPC().setType(preconditioner)
    if package:
        solver.getPC().setFactorSolverType(package)
    solver.setTolerances(rtol=1e-10)
    solution, right_side = matrix.createVecs()
    right_side.set(1)
    solver.solve(right_side, solution)
    assert solver.getConvergedReason() > 0
    PETSc.Sys.Print(f"{name}: steps {solver.getIterationNumber()}, norm {solution.norm():.8f}")


solve("CG", "cg", "jacobi")
solve("MUMPS", "preonly", "lu", "mumps")
