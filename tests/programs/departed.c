/* Spawns two children that finalize at once. The last parent then does what argv[1] names with the
 * last of them. With "patient", that child answers late, which is correct. So is
 * "disconnect". With "handle", the parent takes the error of its receive and goes on. */
#include "check.h"

int main(int argc, char **argv)
{
    MPI_Comm other;
    test_init(&argc, &argv);
    int is_patient = !strcmp(argv[1], "patient");
    OK(MPI_Comm_get_parent(&other));
    if (other != MPI_COMM_NULL) {
        int parents;
        OK(MPI_Comm_remote_size(other, &parents));
        if (is_patient && rank == 1) {
            sleep(3);
            OK(MPI_Send(NULL, 0, MPI_INT, parents - 1, 0, other));
        }
        return MPI_Finalize();
    }
    if (is_patient) {
        /* An earlier job, which has departed, is no reason to give up. */
        char *words[] = {"earlier", NULL};
        OK(MPI_Comm_spawn(argv[0], words, 1, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &other, MPI_ERRCODES_IGNORE));
    }
    OK(MPI_Comm_spawn(argv[0], argv + 1, 2, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &other, MPI_ERRCODES_IGNORE));
    if (!strcmp(argv[1], "barrier")) {
        OK(MPI_Barrier(other));
    } else if (!strcmp(argv[1], "disconnect")) {
        OK(MPI_Comm_disconnect(&other));
    } else if (!strcmp(argv[1], "handle")) {
        /* The second parent has no connection to that child, so it cannot tell whether the child has died. */
        OK(MPI_Comm_set_errhandler(other, MPI_ERRORS_RETURN));
        if (rank == 1)
            CHECK_CLASS(MPI_Recv(NULL, 0, MPI_INT, 1, 0, other, MPI_STATUS_IGNORE), MPI_ERR_PROC_ABORTED);
        OK(MPI_Comm_free(&other));
    } else if (rank == size - 1 && !strcmp(argv[1], "send")) {
        sleep(1);
        OK(MPI_Ssend(NULL, 0, MPI_INT, 1, 0, other));
    } else if (rank == size - 1) {
        int source = strcmp(argv[1], "receive") ? MPI_ANY_SOURCE : 1;
        OK(MPI_Recv(NULL, 0, MPI_INT, source, 0, other, MPI_STATUS_IGNORE));
    }
    return test_finish();
}
