// `journal STEPS`: a C++ program with no code for snapshots. Rank 0 writes `log` through a stream's
// buffer, and all open `shared log` anew for each line that they append. It also throws, and keeps a
// window and an MPI file.
#include <mpi.h>

#include <cstdint>
#include <fstream>
#include <iostream>
#include <map>
#include <stdexcept>
#include <string>

int main(int argc, char **argv)
{
    int rank, size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    std::ofstream log;
    if (rank == 0) {
        log.open("log");
        std::ofstream("shared log");
    }
    std::uint64_t *counter, digest = 0;
    MPI_Win window;
    MPI_Win_allocate(sizeof *counter, sizeof *counter, MPI_INFO_NULL, MPI_COMM_WORLD, &counter, &window);
    *counter = 0;
    MPI_File file;
    MPI_File_open(MPI_COMM_WORLD, "data", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file);
    MPI_File_set_size(file, 0);
    MPI_Barrier(MPI_COMM_WORLD);

    std::map<std::uint64_t, std::string> seen;
    for (std::uint64_t step = 0, steps = std::stoul(argv[1]); step < steps; step++) {
        for (int target = 0; target < size; target++) {
            MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, window);
            MPI_Accumulate(&step, 1, MPI_UINT64_T, target, 0, 1, MPI_UINT64_T, MPI_SUM, window);
            MPI_Win_unlock(target, window);
        }
        MPI_Win_fence(0, window);
        digest = digest * 1000003 + *counter + rank;
        MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
        try {
            digest += seen.at(digest % 997).size();
        } catch (const std::out_of_range &) {
            seen[digest % 997] = std::string(digest % 300, 'x');
        }
        MPI_File_write_ordered(file, &digest, 1, MPI_UINT64_T, MPI_STATUS_IGNORE);
        MPI_Allreduce(MPI_IN_PLACE, &digest, 1, MPI_UINT64_T, MPI_BXOR, MPI_COMM_WORLD);
        std::ofstream("shared log", std::ios::app) << "step " << step << " of rank " << rank << std::endl;
        if (rank == 0)
            log << "step " << step << ' ' << digest << '\n';
    }
    log.flush();
    if (rank == 0)
        std::cout << "digest " << digest << std::endl;
    MPI_File_close(&file);
    MPI_Win_free(&window);
    return MPI_Finalize();
}
