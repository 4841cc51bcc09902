/* Every collective against its model, few enough times for a job of hundreds of ranks. */
#define MAX_RANKS 512
#include "coll_move.h"
#include "coll_reduce.h"

static void every_collective(struct team *team, enum form form)
{
    struct call call = {.count = ANY_LAYOUT, .root = size / 3, .form = form, .in_place = form != BLOCKING,
                        .send = &layouts[rank % 3], .recv = &layouts[0], .reduction = &reductions[0]};
    check_all_moving(team, call);
    check_all_reducing(team, call);
    call.count = 12000 * ANY_LAYOUT;
    check_bcast(team, call);
    call.count = 2500;
    check_allreduce(team, call);
}

int main(int argc, char **argv)
{
    MPI_Comm comm;
    test_init(&argc, &argv);
    layouts_init();
    reductions_init();
    struct team world = team_of(MPI_COMM_WORLD, 0);
    every_collective(&world, BLOCKING);
    OK(MPI_Comm_split(MPI_COMM_WORLD, rank % 3, -rank, &comm));
    struct team third = team_of(comm, 0);
    every_collective(&third, IMMEDIATE);
    OK(MPI_Comm_free(&comm));
    return test_finish();
}
