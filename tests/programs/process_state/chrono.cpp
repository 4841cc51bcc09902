// Waits in C++'s ways until the file `go` is there. No wait may end early or late.
#include <mpi.h>
#include <omp.h>
#include <unistd.h>

#include <chrono>
#include <condition_variable>
#include <cstdio>
#include <future>
#include <mutex>
#include <thread>

using namespace std::chrono;

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    std::promise<void> promise;
    std::future<void> future = promise.get_future();
    std::condition_variable condition;
    std::mutex mutex;
    std::unique_lock lock(mutex);
    auto last = steady_clock::now();
    double wall = omp_get_wtime();
    for (int turn = 0, lives = 0, known = 0; access("go", F_OK) != 0; turn++) {
        auto until = last + 30ms;
        switch (turn % 3) {
        case 0: future.wait_until(until); break;
        case 1: condition.wait_until(lock, until, [] { return false; }); break;
        default: std::this_thread::sleep_until(until);
        }
        last = steady_clock::now();
        double later = omp_get_wtime();
        if (last < until || last > until + 30s || later <= wall || later > wall + 30)
            return 1;
        wall = later;
        if (known != getpid()) {
            known = getpid();
            std::printf("life %d\n", ++lives);
            std::fflush(stdout);
        }
    }
    std::puts("passed on every clock");
    return MPI_Finalize();
}
