/* Start-up and shutdown, versions, timers, the host's name, memory, and the profiling interface. */
#include "check.h"

static int intercepted;

/* What a profiler does. The library itself must never come through here. */
int MPI_Barrier(MPI_Comm comm)
{
    intercepted++;
    return PMPI_Barrier(comm);
}

/* These calls are allowed at any time. */
static void check_phase(int initialized, int finalized)
{
    char text[MPI_MAX_LIBRARY_VERSION_STRING];
    int flag, version, subversion, length;
    OK(MPI_Initialized(&flag));
    CHECK_EQ(flag, initialized);
    OK(MPI_Finalized(&flag));
    CHECK_EQ(flag, finalized);
    OK(MPI_Get_version(&version, &subversion));
    CHECK(version == MPI_VERSION && subversion == MPI_SUBVERSION);
    OK(MPI_Get_library_version(text, &length));
    CHECK(length > 0 && length - (int)strlen(text) <= !is_skein());
}

static void abi_version(void)
{
    int major, minor;
    OK(MPI_Abi_get_version(&major, &minor));
#ifdef MPI_ABI_VERSION
    CHECK(major == MPI_ABI_VERSION && minor == MPI_ABI_SUBVERSION);
#else
    CHECK(major == -1 && minor == -1);
#endif

    MPI_Info sizes;
    char value[8];
    int length = sizeof value, found;
    OK(MPI_Abi_get_info(&sizes));
    OK(MPI_Info_get_string(sizes, "mpi_aint_size", &length, value, &found));
    CHECK(found && atoi(value) == sizeof(MPI_Aint));
    OK(MPI_Info_free(&sizes));
}

static void host_name(void)
{
    char name[MPI_MAX_PROCESSOR_NAME], expected[256];
    int length;
    OK(MPI_Get_processor_name(name, &length));
    CHECK(gethostname(expected, sizeof expected) == 0);
    CHECK_STR(name, expected);
    CHECK_EQ(length, strlen(name));
}

static void timers(void)
{
    double before = MPI_Wtime(), elapsed;
    usleep(20000);
    elapsed = MPI_Wtime() - before;
    CHECK(elapsed >= 0.019 && elapsed < 100);
    CHECK(MPI_Wtick() > 0 && MPI_Wtick() <= 0.01);
}

static void memory(MPI_Aint bytes)
{
    char *out, *in;
    int next = (rank + 1) % size, previous = (rank + size - 1) % size;
    OK(MPI_Alloc_mem(bytes, MPI_INFO_NULL, &out));
    OK(MPI_Alloc_mem(bytes, MPI_INFO_NULL, &in));
    CHECK((uintptr_t)out % 16 == 0);
    if (bytes > 0)
        fill_pattern(out, bytes, rank);
    OK(MPI_Sendrecv(out, bytes, MPI_BYTE, next, 0, in, bytes, MPI_BYTE, previous, 0, MPI_COMM_WORLD,
                    MPI_STATUS_IGNORE));
    CHECK_PATTERN(in, bytes, previous);
    OK(MPI_Free_mem(out));
    OK(MPI_Free_mem(in));
}

int main(void)
{
    int level, self_rank, self_size, result;
    check_phase(0, 0);
    abi_version();
    test_init(NULL, NULL);
    check_phase(1, 0);

    OK(MPI_Query_thread(&level));
    CHECK_EQ(level, MPI_THREAD_SINGLE);
    OK(MPI_Comm_rank(MPI_COMM_SELF, &self_rank));
    OK(MPI_Comm_size(MPI_COMM_SELF, &self_size));
    CHECK(self_rank == 0 && self_size == 1);
    host_name();
    timers();
    memory(0);
    memory(100);
    memory(3 << 20);
    OK(MPI_Pcontrol(1, "ignored"));
    OK(MPI_Barrier(MPI_COMM_WORLD));

    result = test_finish();
    check_phase(1, 1);
    CHECK_EQ(intercepted, 1);
    return result;
}
