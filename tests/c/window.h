/* Windows of every kind behind one interface, for the one-sided tests. */
#include "check.h"

enum flavor { CREATED, ALLOCATED, DYNAMIC, SHARED, FLAVORS };

typedef struct {
    MPI_Win win;
    enum flavor flavor;
    void *base;
    /* The displacement of each rank's first byte. Displacements count bytes. */
    MPI_Aint *start;
} Window;

static inline int all_share_memory(void)
{
    MPI_Comm near;
    int count;
    OK(MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &near));
    OK(MPI_Comm_size(near, &count));
    OK(MPI_Comm_free(&near));
    return count == size;
}

/* A window of zeros that returns its errors. Where no block can be shared, it is allocated. */
static inline Window open_window(enum flavor flavor, MPI_Aint bytes)
{
    Window it = {.flavor = flavor, .start = test_alloc(size * sizeof(MPI_Aint))};
    CONTEXT("flavor %d", flavor);
    if (flavor == CREATED) {
        OK(MPI_Win_create(it.base = test_alloc(bytes), bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &it.win));
    } else if (flavor == DYNAMIC) {
        OK(MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &it.win));
        OK(MPI_Win_attach(it.win, it.base = test_alloc(bytes), bytes));
        OK(MPI_Get_address(it.base, &it.start[rank]));
    } else if (flavor == SHARED && all_share_memory()) {
        OK(MPI_Win_allocate_shared(bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &it.base, &it.win));
    } else {
        OK(MPI_Win_allocate(bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &it.base, &it.win));
    }
    memset(it.base, 0, bytes);
    OK(MPI_Win_set_errhandler(it.win, MPI_ERRORS_RETURN));
    OK(MPI_Allgather(MPI_IN_PLACE, 0, MPI_AINT, it.start, 1, MPI_AINT, MPI_COMM_WORLD));
    return it;
}

static inline void close_window(Window *it)
{
    OK(MPI_Win_free(&it->win));
    CHECK(it->win == MPI_WIN_NULL);
    if (it->flavor == CREATED || it->flavor == DYNAMIC)
        free(it->base);
    free(it->start);
}

/* The group of one rank of MPI_COMM_WORLD. */
static inline MPI_Group group_of(int member)
{
    MPI_Group world, one;
    OK(MPI_Comm_group(MPI_COMM_WORLD, &world));
    OK(MPI_Group_incl(world, 1, &member, &one));
    OK(MPI_Group_free(&world));
    return one;
}

#define NEXT ((rank + 1) % size)
#define PREVIOUS ((rank + size - 1) % size)
