project('count', 'c', 'cpp', 'fortran')
executable('in_c', 'count.c', dependencies: dependency('mpi', language: 'c'))
executable('in_cxx', 'count.cpp', dependencies: dependency('mpi', language: 'cpp'))
executable('in_fortran', 'count.f90', dependencies: dependency('mpi', language: 'fortran'))
