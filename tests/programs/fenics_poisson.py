"""FEniCSx builds many small meshes, and then solves Poisson's equation on a larger one.

Building a mesh runs several rounds of neighbour discovery with one tag, and only the constructors
of communicators between them keep those rounds apart.
"""

import ufl
from dolfinx import fem, mesh
from dolfinx.fem.petsc import LinearProblem
from mpi4py import MPI

comm = MPI.COMM_WORLD

for _ in range(400):
    square = mesh.create_unit_square(comm, 6, 6)
    assert square.topology.index_map(2).size_global == 72

square = mesh.create_unit_square(comm, 24, 24)
square.topology.create_connectivity(1, 2)
space = fem.functionspace(square, ("Lagrange", 1))
boundary = fem.locate_dofs_topological(space, 1, mesh.exterior_facet_indices(square.topology))
u, v = ufl.TrialFunction(space), ufl.TestFunction(space)
solution = LinearProblem(
    ufl.inner(ufl.grad(u), ufl.grad(v)) * ufl.dx,
    v * ufl.dx,
    bcs=[fem.dirichletbc(0.0, boundary, space)],
    petsc_options_prefix="poisson_",
    petsc_options={"ksp_type": "cg", "pc_type": "jacobi", "ksp_rtol": 1e-13},
).solve()
integral = comm.allreduce(fem.assemble_scalar(fem.form(solution * ufl.dx)))
if comm.rank == 0:
    print(f"integral {integral:.12f}")
