/* `spawn_keys COUNT [KEY VALUE]...` spawns copies of itself with these info keys. Each says where
 * it runs and what it was given. With no arguments it prints its MPI_UNIVERSE_SIZE. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

static const char *variable(const char *name) {
    const char *value = getenv(name);
    return value ? value : "-";
}

int main(int argc, char **argv) {
    MPI_Comm other;
    char text[MPI_MAX_ERROR_STRING + MPI_MAX_PROCESSOR_NAME];
    int rank, length;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_get_parent(&other);
    if (other != MPI_COMM_NULL) {
        MPI_Get_processor_name(text, &length);
        printf("%d %s %s %s %s\n", rank, text, variable("A"), variable("B"),
               variable("OMPI_MCA_btl_tcp_eager_limit"));
    } else if (argc == 1) {
        int *size, is_set;
        MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_UNIVERSE_SIZE, &size, &is_set);
        printf("universe %d\n", is_set ? *size : -1);
    } else {
        MPI_Info info;
        MPI_Info_create(&info);
        for (int at = 2; at + 1 < argc; at += 2) MPI_Info_set(info, argv[at], argv[at + 1]);
        MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
        int code = MPI_Comm_spawn(argv[0], MPI_ARGV_NULL, atoi(argv[1]), info, 0, MPI_COMM_WORLD,
                                  &other, MPI_ERRCODES_IGNORE);
        if (code != MPI_SUCCESS) {
            MPI_Error_string(code, text, &length);
            printf("%s\n", text);
        }
        MPI_Info_free(&info);
    }
    if (other != MPI_COMM_NULL) MPI_Comm_disconnect(&other);
    MPI_Finalize();
    return 0;
}
