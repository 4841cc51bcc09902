/* The callbacks of generalised requests and data representations. C calls a function of ours, whose
 * state holds the program's subroutines. They get the program's own variable as their extra state, as they do
 * in MPICH and Open MPI. */

#include "fortran.h"

typedef struct {
    void (*query)(MPI_Aint *extra, MPI_Status *status, int *ierror);
    void (*release)(MPI_Aint *extra, int *ierror);
    void (*cancel)(MPI_Aint *extra, int *complete, int *ierror);
    MPI_Aint *extra;
} Request;

static int query_request(void *state, MPI_Status *status) {
    Request *request = state;
    int code = MPI_SUCCESS;
    request->query(request->extra, status, &code);
    return code;
}

static int free_request(void *state) {
    SCRATCH Request *request = state;
    int code = MPI_SUCCESS;
    request->release(request->extra, &code);
    return code;
}

static int cancel_request(void *state, int complete) {
    Request *request = state;
    int code = MPI_SUCCESS, logical = complete != 0;
    request->cancel(request->extra, &logical, &code);
    return code;
}

#define ASSIGN(field, procedure) ((field) = (__typeof__(field))(procedure))

int fortran_grequest_start(Procedure *query, Procedure *release, Procedure *cancel, MPI_Aint *extra, int *request) {
    Request *state = allocate(1, sizeof *state);
    ASSIGN(state->query, query), ASSIGN(state->release, release), ASSIGN(state->cancel, cancel);
    state->extra = extra;
    int code = MPI_Grequest_start(query_request, free_request, cancel_request, state, request);
    if (code != MPI_SUCCESS) free(state);
    return code;
}

/* A subroutine whose count is a default INTEGER reads the low half. */
typedef void Convert(void *user, int *type, MPI_Count *count, void *file, MPI_Offset *position, MPI_Aint *extra,
                     int *ierror);

typedef struct {
    Convert *read, *write;
    void (*extent)(int *type, MPI_Aint *extent, MPI_Aint *extra, int *ierror);
    MPI_Aint *extra;
} Representation;

#define CONVERSION(name, direction, Count) \
    static int name(void *user, MPI_Datatype type, Count count, void *file, MPI_Offset position, void *state) { \
        Representation *representation = state; \
        MPI_Count wide = count; \
        int code = MPI_SUCCESS; \
        representation->direction(user, &type, &wide, file, &position, representation->extra, &code); \
        return code; \
    }

CONVERSION(read_items, read, int)
CONVERSION(write_items, write, int)
CONVERSION(read_items_c, read, MPI_Count)
CONVERSION(write_items_c, write, MPI_Count)

static int file_extent(MPI_Datatype type, MPI_Aint *extent, void *state) {
    Representation *representation = state;
    int code = MPI_SUCCESS;
    representation->extent(&type, extent, representation->extra, &code);
    return code;
}

/* MPI_CONVERSION_FN_NULL is never called, and only its address matters. */
void pmpi_conversion_fn_null_(void) {}
SPELLINGS(pmpi_conversion_fn_null_, mpi_conversion_fn_null, MPI_CONVERSION_FN_NULL)
ALIAS(pmpi_conversion_fn_null_, mpi_conversion_fn_null_c_)
ALIAS(pmpi_conversion_fn_null_, __mpi_f08_callbacks_MOD_mpi_conversion_fn_null)
ALIAS(pmpi_conversion_fn_null_, __mpi_f08_callbacks_MOD_mpi_conversion_fn_null_c)

/* A program that is not position-independent has an address of its own for each name. */
extern Procedure mpi_conversion_fn_null_, mpi_conversion_fn_null_c_;
extern Procedure __mpi_f08_callbacks_MOD_mpi_conversion_fn_null, __mpi_f08_callbacks_MOD_mpi_conversion_fn_null_c;

static Convert *conversion(Procedure *procedure) {
    int is_null = procedure == mpi_conversion_fn_null_ || procedure == mpi_conversion_fn_null_c_ ||
                  procedure == __mpi_f08_callbacks_MOD_mpi_conversion_fn_null ||
                  procedure == __mpi_f08_callbacks_MOD_mpi_conversion_fn_null_c;
    return is_null ? NULL : (Convert *)procedure;
}

/* A representation can never be unregistered, so its state is never freed. */
#define REGISTER(function, c_function, reader, writer) \
    int function(char *name, Procedure *read, Procedure *write, Procedure *extent, MPI_Aint *extra, size_t length) { \
        SCRATCH char *text = c_word(name, length); \
        Representation *state = allocate(1, sizeof *state); \
        state->read = conversion(read), state->write = conversion(write), state->extra = extra; \
        ASSIGN(state->extent, extent); \
        int code = c_function(text, state->read ? reader : NULL, state->write ? writer : NULL, file_extent, state); \
        if (code != MPI_SUCCESS) free(state); \
        return code; \
    }

REGISTER(fortran_register_datarep, MPI_Register_datarep, read_items, write_items)
REGISTER(fortran_register_datarep_c, MPI_Register_datarep_c, read_items_c, write_items_c)
