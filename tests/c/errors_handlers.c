/* Error handlers, error strings, and a program's own error classes. */
#include "p2p.h"

static int calls, last_class;
static MPI_Comm last_comm;

static void note(MPI_Comm *comm, int *code, ...)
{
    int members;
    calls++;
    last_comm = *comm;
    last_class = test_class(*code);
    /* A handler may call MPI. */
    OK(MPI_Comm_size(*comm, &members));
}

/* MPICH returns success once a program's own handler has run. */
#define CHECK_RETURNS(call, error) CHECK_CLASS(call, is_skein() ? error : MPI_SUCCESS)

#define CHECK_NOTED(comm, error) \
    do { \
        CHECK_EQ(calls, 1); \
        CHECK_EQ(last_class, error); \
        CHECK(last_comm == comm); \
        calls = 0; \
    } while (0)

static void check_handler(MPI_Comm comm, MPI_Errhandler expected)
{
    MPI_Errhandler handler;
    OK(MPI_Comm_get_errhandler(comm, &handler));
    CHECK(handler == expected);
    OK(MPI_Errhandler_free(&handler));
    CHECK(handler == MPI_ERRHANDLER_NULL);
}

static void own_handler(void)
{
    MPI_Errhandler handler;
    MPI_Comm parent, child;
    MPI_Request request;
    int two[2] = {0}, one;

    OK(MPI_Comm_create_errhandler(note, &handler));
    OK(MPI_Comm_dup(WORLD, &parent));
    OK(MPI_Comm_set_errhandler(parent, handler));
    check_handler(parent, handler);
    check_handler(WORLD, MPI_ERRORS_ARE_FATAL);
    /* The handler is inherited, and outlives both its handle and its first communicator. */
    OK(MPI_Errhandler_free(&handler));
    OK(MPI_Comm_split(parent, 0, rank, &child));
    OK(MPI_Comm_free(&parent));

    CHECK_RETURNS(MPI_Send(two, 1, MPI_INT, size, 0, child), MPI_ERR_RANK);
    CHECK_NOTED(child, MPI_ERR_RANK);
    OK(MPI_Comm_call_errhandler(child, MPI_ERR_OTHER));
    CHECK_NOTED(child, MPI_ERR_OTHER);

    /* A wait's error belongs to the request's communicator. */
    OK(MPI_Irecv(&one, 1, MPI_INT, PREVIOUS, 0, child, &request));
    OK(MPI_Send(two, 2, MPI_INT, NEXT, 0, child));
    CHECK_RETURNS(MPI_Wait(&request, MPI_STATUS_IGNORE), MPI_ERR_TRUNCATE);
    CHECK_NOTED(child, MPI_ERR_TRUNCATE);
    OK(MPI_Comm_free(&child));
}

/* Programs written before MPI 4 expect MPI_COMM_WORLD's handler here, later ones MPI_COMM_SELF's. */
static void errors_without_a_communicator(MPI_Comm comm)
{
    int bytes;
    OK(MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN));
    CHECK_CLASS(MPI_Type_size(MPI_DATATYPE_NULL, &bytes), MPI_ERR_TYPE);
    OK(MPI_Comm_set_errhandler(comm, MPI_ERRORS_ARE_FATAL));
}

static void strings(void)
{
    static const int classes[] = {MPI_SUCCESS, MPI_ERR_BUFFER, MPI_ERR_COUNT, MPI_ERR_TYPE, MPI_ERR_TAG,
        MPI_ERR_COMM, MPI_ERR_RANK, MPI_ERR_REQUEST, MPI_ERR_ROOT, MPI_ERR_GROUP, MPI_ERR_OP,
        MPI_ERR_TRUNCATE, MPI_ERR_KEYVAL, MPI_ERR_WIN, MPI_ERR_IO, MPI_ERR_UNSUPPORTED_OPERATION};
    char texts[LENGTH(classes)][MPI_MAX_ERROR_STRING];
    for (int i = 0, length; i < LENGTH(classes); i++) {
        CHECK_EQ(test_class(classes[i]), classes[i]);
        OK(MPI_Error_string(classes[i], texts[i], &length));
        CHECK(length > 0 && length == (int)strlen(texts[i]));
        for (int earlier = 0; earlier < i; earlier++)
            CHECK(strcmp(texts[earlier], texts[i]) != 0);
    }
}

static void own_classes(void)
{
    char text[MPI_MAX_ERROR_STRING];
    int error_class, code, length, *last, found;
    OK(MPI_Add_error_class(&error_class));
    OK(MPI_Add_error_code(error_class, &code));
    CHECK(error_class > MPI_ERR_LASTCODE && code != error_class);
    CHECK_CLASS(code, error_class);
    OK(MPI_Error_string(code, text, &length));
    CHECK_EQ(length, 0);
    OK(MPI_Add_error_string(code, "the mesh is tangled"));
    OK(MPI_Error_string(code, text, &length));
    CHECK_STR(text, "the mesh is tangled");
    OK(MPI_Comm_get_attr(WORLD, MPI_LASTUSEDCODE, &last, &found));
    CHECK(found && *last >= error_class);
    OK(MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN));
    CHECK(MPI_Remove_error_code(code) != MPI_SUCCESS); /* it still has its string */
    OK(MPI_Remove_error_string(code));
    OK(MPI_Error_string(code, text, &length));
    CHECK_EQ(length, 0);
    OK(MPI_Remove_error_code(code));
    OK(MPI_Add_error_string(error_class, "a fault of the mesh"));
    CHECK(MPI_Remove_error_class(error_class) != MPI_SUCCESS);
    OK(MPI_Remove_error_string(error_class));
    OK(MPI_Remove_error_class(error_class));
}

int main(int argc, char **argv)
{
    test_init(&argc, &argv);
    check_handler(MPI_COMM_SELF, MPI_ERRORS_ARE_FATAL);
    own_handler();
    errors_without_a_communicator(MPI_COMM_SELF);
    if (is_skein())
        errors_without_a_communicator(WORLD);
    strings();
    own_classes();
    return test_finish();
}
