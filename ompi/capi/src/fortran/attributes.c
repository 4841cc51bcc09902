/* Attributes. C reads an integer that Fortran set through a pointer, and Fortran reads a pointer that C
 * set as an integer. So Fortran's integers live in cells, and a value is Fortran's if it points to one.
 *
 * C may copy such a pointer to anywhere, and attributes outlive their keys. So nothing here is freed;
 * equal values share a cell, and equal keys a record. */

#include <pthread.h>
#include <search.h>
#include <string.h>

#include "fortran.h"

/* The callbacks of a key. With `narrow`, they are MPI-1's, whose values are default INTEGERs. */
typedef struct {
    Procedure *copy, *delete;
    MPI_Aint narrow;
    /* The extra state, and the program's variable that it came from. */
    MPI_Aint extra;
    void *variable;
} Callbacks;

typedef struct {
    Callbacks given;
    /* The extra state as the callbacks have left it. */
    MPI_Aint extra;
} Key;

typedef int Order(const void *, const void *);

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *cells_by_value, *cells_by_address, *keys;

static int by_value(const void *a, const void *b) {
    return memcmp(a, b, sizeof(MPI_Aint));
}

static int by_address(const void *a, const void *b) {
    return ((uintptr_t)a > (uintptr_t)b) - ((uintptr_t)a < (uintptr_t)b);
}

static int by_callbacks(const void *a, const void *b) {
    return memcmp(a, b, sizeof(Callbacks));
}

/* Gives the tree's permanent copy of `item`, and makes one if there is none. The caller holds the lock. */
static void *kept(void **tree, Order *order, const void *item, size_t size) {
    void **node = tfind(item, tree, order);
    if (!node) node = tsearch(memcpy(allocate(1, size), item, size), tree, order);
    if (!node) out_of_memory();
    return *node;
}

/* On a little-endian machine the cell is also the `int` that C expects after MPI_ATTR_PUT. */
void *c_attribute(MPI_Aint value) {
    pthread_mutex_lock(&lock);
    void *cell = kept(&cells_by_value, by_value, &value, sizeof value);
    if (!tsearch(cell, &cells_by_address, by_address)) out_of_memory();
    pthread_mutex_unlock(&lock);
    return cell;
}

static int is_predefined(int key) {
    return (key >= MPI_TAG_UB && key <= MPI_APPNUM + 1) || (key >= MPI_WIN_BASE && key <= MPI_WIN_MODEL + 1);
}

/* C's predefined keys are odd, and Fortran's are one more. */
int c_key(int key) {
    return is_predefined(key) ? (key - 1) | 1 : key;
}

MPI_Aint fortran_attribute(int key, void *value) {
    if (c_key(key) == MPI_WIN_BASE) return (MPI_Aint)value;
    if (c_key(key) == MPI_WIN_SIZE) return *(MPI_Aint *)value;
    if (is_predefined(key)) return *(int *)value;
    pthread_mutex_lock(&lock);
    int is_cell = tfind(value, &cells_by_address, by_address) != NULL;
    pthread_mutex_unlock(&lock);
    return is_cell ? *(MPI_Aint *)value : (MPI_Aint)value;
}

/* A narrow callback reads and writes the low halves of the integers. */
typedef void Copy(int *object, int *key, MPI_Aint *extra, MPI_Aint *in, MPI_Aint *out, int *flag, int *ierror);
typedef void Delete(int *object, int *key, MPI_Aint *value, MPI_Aint *extra, int *ierror);

/* The extra state is a value, so the program's variable may have been reused or be gone. A callback gets a
 * copy. But MPICH passes the variable itself, and programs count calls in it. So a callback's change is kept,
 * and also made in the variable if that still has the old value. */
static void keep_extra(Key *key, MPI_Aint before, MPI_Aint after) {
    size_t size = key->given.narrow ? sizeof(int) : sizeof(MPI_Aint);
    if (memcmp(&before, &after, size) == 0) return;
    key->extra = after;
    if (memcmp(key->given.variable, &before, size) == 0) memcpy(key->given.variable, &after, size);
}

static int copy_attribute(int object, int keyval, void *state, void *value, void *copy, int *flag) {
    Key *key = state;
    MPI_Aint original = fortran_attribute(keyval, value), in = original, out = 0;
    MPI_Aint before = key->extra, extra = before;
    int code = MPI_SUCCESS;
    *flag = 0;
    ((Copy *)key->given.copy)(&object, &keyval, &extra, &in, &out, flag, &code);
    keep_extra(key, before, extra);
    if (key->given.narrow) original = (int)original, out = (int)out;
    /* An unchanged value is passed on as it was, so it still counts as set by C or by Fortran. */
    if (code == MPI_SUCCESS && *flag) *(void **)copy = out == original ? value : c_attribute(out);
    return code;
}

static int delete_attribute(int object, int keyval, void *value, void *state) {
    Key *key = state;
    MPI_Aint integer = fortran_attribute(keyval, value), before = key->extra, extra = before;
    int code = MPI_SUCCESS;
    ((Delete *)key->given.delete)(&object, &keyval, &integer, &extra, &code);
    keep_extra(key, before, extra);
    return code;
}

/* Handles of all kinds are `int`, so the four calls that make keys have one type. */
static int create_key(__typeof__(MPI_Keyval_create) *create, Callbacks callbacks, int *keyval) {
    Key wanted = {callbacks, callbacks.extra};
    pthread_mutex_lock(&lock);
    Key *key = kept(&keys, by_callbacks, &wanted, sizeof wanted);
    if (key->extra != wanted.extra) {
        /* The callbacks of an earlier key have changed the state in that record. */
        tdelete(key, &keys, by_callbacks);
        key = kept(&keys, by_callbacks, &wanted, sizeof wanted);
    }
    pthread_mutex_unlock(&lock);
    return create(copy_attribute, delete_attribute, keyval, key);
}

int fortran_keyval_create(Procedure *copy, Procedure *delete, int *key, int *extra) {
    return create_key(MPI_Keyval_create, (Callbacks){copy, delete, 1, *extra, extra}, key);
}

int fortran_comm_create_keyval(Procedure *copy, Procedure *delete, int *key, MPI_Aint *extra) {
    return create_key(MPI_Comm_create_keyval, (Callbacks){copy, delete, 0, *extra, extra}, key);
}

int fortran_type_create_keyval(Procedure *copy, Procedure *delete, int *key, MPI_Aint *extra) {
    return create_key(MPI_Type_create_keyval, (Callbacks){copy, delete, 0, *extra, extra}, key);
}

int fortran_win_create_keyval(Procedure *copy, Procedure *delete, int *key, MPI_Aint *extra) {
    return create_key(MPI_Win_create_keyval, (Callbacks){copy, delete, 0, *extra, extra}, key);
}

/* The predefined callbacks, which a program may also call. */

#define UNUSED __attribute__((unused))

void pmpi_null_copy_fn_(UNUSED int *object, UNUSED int *key, UNUSED void *extra, UNUSED void *in, UNUSED void *out,
                        int *flag, int *ierror) {
    *flag = 0, *ierror = MPI_SUCCESS;
}

void pmpi_dup_fn_(UNUSED int *object, UNUSED int *key, UNUSED int *extra, int *in, int *out, int *flag, int *ierror) {
    *out = *in, *flag = 1, *ierror = MPI_SUCCESS;
}

__attribute__((used)) static void duplicate(UNUSED int *object, UNUSED int *key, UNUSED MPI_Aint *extra,
                                            MPI_Aint *in, MPI_Aint *out, int *flag, int *ierror) {
    *out = *in, *flag = 1, *ierror = MPI_SUCCESS;
}

void pmpi_null_delete_fn_(UNUSED int *object, UNUSED int *key, UNUSED void *value, UNUSED void *extra, int *ierror) {
    *ierror = MPI_SUCCESS;
}

SPELLINGS(pmpi_null_copy_fn_, mpi_null_copy_fn, MPI_NULL_COPY_FN)
SPELLINGS(pmpi_dup_fn_, mpi_dup_fn, MPI_DUP_FN)
SPELLINGS(pmpi_null_delete_fn_, mpi_null_delete_fn, MPI_NULL_DELETE_FN)

/* The predefined callbacks that mpi_f08 has too. In MPICH's mpi_f08 they belong to a module. Their
 * names are macros in mpi.h. */
#undef MPI_COMM_NULL_COPY_FN
#undef MPI_TYPE_NULL_COPY_FN
#undef MPI_WIN_NULL_COPY_FN
#undef MPI_COMM_DUP_FN
#undef MPI_TYPE_DUP_FN
#undef MPI_WIN_DUP_FN
#undef MPI_COMM_NULL_DELETE_FN
#undef MPI_TYPE_NULL_DELETE_FN
#undef MPI_WIN_NULL_DELETE_FN
#define PREDEFINED(function, lower, UPPER) \
    SPELLINGS(function, lower, UPPER) ALIAS(function, p##lower##_) ALIAS(function, __mpi_f08_callbacks_MOD_##lower)

PREDEFINED(pmpi_null_copy_fn_, mpi_comm_null_copy_fn, MPI_COMM_NULL_COPY_FN)
PREDEFINED(pmpi_null_copy_fn_, mpi_type_null_copy_fn, MPI_TYPE_NULL_COPY_FN)
PREDEFINED(pmpi_null_copy_fn_, mpi_win_null_copy_fn, MPI_WIN_NULL_COPY_FN)
PREDEFINED(duplicate, mpi_comm_dup_fn, MPI_COMM_DUP_FN)
PREDEFINED(duplicate, mpi_type_dup_fn, MPI_TYPE_DUP_FN)
PREDEFINED(duplicate, mpi_win_dup_fn, MPI_WIN_DUP_FN)
PREDEFINED(pmpi_null_delete_fn_, mpi_comm_null_delete_fn, MPI_COMM_NULL_DELETE_FN)
PREDEFINED(pmpi_null_delete_fn_, mpi_type_null_delete_fn, MPI_TYPE_NULL_DELETE_FN)
PREDEFINED(pmpi_null_delete_fn_, mpi_win_null_delete_fn, MPI_WIN_NULL_DELETE_FN)
