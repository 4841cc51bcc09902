// The headers in C++, and a global that a constructor has set before the library starts.
#include <shmem.h>
#include <shmemx.h>

#include <complex>
#include <iostream>

static struct Counter {
    long value;
    Counter() : value(std::cout.good() ? 100 : 0) {}
} counter;

static std::complex<double> part, sum;

int main()
{
    shmem_init();
    int me = shmem_my_pe(), count = shmem_n_pes();
    shmem_ctx_long_atomic_add(SHMEM_CTX_DEFAULT, &counter.value, 1, 0);
    part = {1, 2};
    shmem_barrier_all();
    shmem_double_sum_reduce(SHMEM_TEAM_WORLD, reinterpret_cast<double *>(&sum), reinterpret_cast<double *>(&part), 2);
    if (shmem_long_g(&counter.value, 0) != 100 + count || sum != part * double(count))
        shmem_global_exit(1);
    shmem_finalize();
    std::cout << "rank " << me << " of " << count << " passed on " << SHMEM_VENDOR_STRING << std::endl;
}
