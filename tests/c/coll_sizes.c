/* The collectives at sizes on both sides of every power of two, where algorithms and chunks change. */
#include "coll_move.h"
#include "coll_reduce.h"

static void moving(struct team *world, int bytes, int turn)
{
    struct call call = {.count = bytes, .root = turn, .in_place = turn / 3 % 2, .send = PLAIN, .recv = PLAIN};
    check_bcast(world, call);
    check_gather(world, call);
    check_scatter(world, call);
    check_allgather(world, call);
    check_alltoall(world, call);
}

static void reducing(struct team *world, int kind, int bytes, int turn)
{
    check_all_reducing(world, (struct call){
        .count = bytes / (int)reductions[kind].extent, .reduction = &reductions[kind],
        .root = turn, .in_place = turn / 3 % 2, .ragged = turn % 2});
}

int main(int argc, char **argv)
{
    test_init(&argc, &argv);
    layouts_init();
    reductions_init();
    struct team world = team_of(MPI_COMM_WORLD, 0);
    int turn = 0;

    for (int bytes = 1; bytes <= 130; bytes++, turn++) {
        moving(&world, bytes, turn);
        reducing(&world, BXOR, bytes, turn);
    }
    for (int power = 256; power <= 256 << 10; power *= 2)
        for (int step = -1; step <= 1; step++, turn++) {
            moving(&world, power + step, turn);
            reducing(&world, power <= 32 << 10 ? BXOR : MAX, power + step * (power <= 32 << 10 ? 1 : 8), turn);
        }

    /* Chunk boundaries that fall inside elements. */
    for (int kind = 0; kind < REDUCTIONS; kind++, turn++)
        reducing(&world, kind, kind == SPARSE_MAP ? 700001 : 100003, turn);
    for (int choice = 0; choice < 4; choice++, turn++)
        check_all_moving(&world, (struct call){
            .count = ANY_LAYOUT * (choice ? 11003 : 45007), .root = turn, .in_place = choice & 1,
            .ragged = choice >> 1, .send = &layouts[(rank + 1) % 3], .recv = &layouts[(rank + choice) % 3]});

    for (int in_place = 0; in_place < 2; in_place++, turn++) {
        struct call call = {.count = (3 << 20) + 13, .root = turn, .in_place = in_place,
                            .send = PLAIN, .recv = PLAIN, .reduction = &reductions[MAX]};
        check_bcast(&world, call);
        call.count = (1 << 20) + 13;
        check_allgather(&world, call);
        check_alltoall(&world, call);
        call.count = (3 << 17) + 13;
        check_reduce(&world, call);
        check_allreduce(&world, call);
    }
    return test_finish();
}
