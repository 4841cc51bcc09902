# A user's project that finds MPI in the usual way.
cmake_minimum_required(VERSION 3.13)
project(hello C)
find_package(MPI REQUIRED)
add_executable(hello hello.c)
target_include_directories(hello PRIVATE ../include)
target_link_libraries(hello MPI::MPI_C)
