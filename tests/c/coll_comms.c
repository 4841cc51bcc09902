/* The collectives on parts of the world, and on intercommunicators with groups of every size. */
#include "coll_move.h"
#include "coll_reduce.h"

static void try_everything(struct team team)
{
    static const int counts[] = {0, 12, 18000}, kinds[] = {SUM, MAXLOC, SPARSE_MAP, MAP};
    int ranks = team.size + (team.inter ? team.peers : 0);
    int first_side = team.side ? team.peers : team.size;
    for (int i = 0; i < LENGTH(counts); i++)
        for (int ragged = 0; ragged < 2; ragged++)
            for (int root = 0; root < ranks; root++) {
                struct call call = {
                    .count = counts[i], .root = root, .root_side = root >= first_side,
                    .ragged = ragged, .in_place = root % 2,
                    .send = &layouts[(root + i) % 3], .recv = &layouts[rank % 3],
                    .reduction = &reductions[kinds[(root + ragged) % LENGTH(kinds)]]};
                check_all_moving(&team, call);
                call.count /= 4;
                check_all_reducing(&team, call);
            }
    if (team.comm != MPI_COMM_SELF)
        OK(MPI_Comm_free(&team.comm));
}

/* The two groups may send blocks of different lengths, and one may send nothing. */
static void lopsided(struct team team)
{
    int own[2] = {team.rank, -team.rank}, all[2 * team.peers];
    CONTEXT("lopsided");
    OK(MPI_Allgather(own, team.side ? 0 : 2, MPI_INT, all, team.side ? 2 : 0, MPI_INT, team.comm));
    for (int i = 0; team.side && i < team.peers; i++)
        CHECK(all[2 * i] == i && all[2 * i + 1] == -i);

    int out[2 * team.peers], sent = 1 + team.side, got = 2 - team.side;
    for (int i = 0; i < sent * team.peers; i++)
        out[i] = 100 * team.rank + i;
    OK(MPI_Alltoall(out, sent, MPI_INT, all, got, MPI_INT, team.comm));
    for (int i = 0; i < got * team.peers; i++)
        CHECK_EQ(all[i], 100 * (i / got) + got * team.rank + i % got);
}

int main(int argc, char **argv)
{
    test_init(&argc, &argv);
    layouts_init();
    reductions_init();
    MPI_Comm comm;

    try_everything(team_of(MPI_COMM_SELF, 0));
    OK(MPI_Comm_split(MPI_COMM_WORLD, rank % 2, -rank, &comm));
    try_everything(team_of(comm, 0));
    OK(MPI_Comm_split(MPI_COMM_WORLD, rank == 0, rank * 3 % 7, &comm));
    try_everything(team_of(comm, 0));
    for (int first = 1; first <= size / 2; first++) {
        struct team team = team_between(first);
        lopsided(team);
        try_everything(team);
    }
    return test_finish();
}
