/* Attributes of communicators and datatypes: values, callbacks, their order and their failures. */
#include "comm.h"

/* The values that delete callbacks have seen, as characters. */
static char deleted[64];
static int refuse;

#define VALUE(character) ((void *)(intptr_t)(character))
#define CHECK_DELETED(expected) (CHECK_STR(deleted, expected), memset(deleted, 0, sizeof deleted))

static int note(void *value, void *extra)
{
    CHECK(extra == &refuse);
    if (!refuse)
        deleted[strlen(deleted)] = (char)(intptr_t)value;
    return refuse;
}

static int copy_next(void *extra, void *value, void *copy, int *keep)
{
    CHECK(extra == &refuse);
    *(void **)copy = VALUE((intptr_t)value + 1);
    *keep = 1;
    return MPI_SUCCESS;
}

/* 0 if the attribute is not set. */
static intptr_t comm_value(MPI_Comm comm, int key)
{
    void *value;
    int found;
    OK(MPI_Comm_get_attr(comm, key, &value, &found));
    return found ? (intptr_t)value : 0;
}

static intptr_t type_value(MPI_Datatype type, int key)
{
    void *value;
    int found;
    OK(MPI_Type_get_attr(type, key, &value, &found));
    return found ? (intptr_t)value : 0;
}

static int comm_copy(MPI_Comm comm, int key, void *extra, void *value, void *copy, int *keep)
{
    CHECK(comm_value(comm, key) == (intptr_t)value);
    return value == VALUE('!') ? MPI_ERR_OTHER : copy_next(extra, value, copy, keep);
}

static int comm_delete(MPI_Comm comm, int key, void *value, void *extra)
{
    int members;
    CHECK(key != MPI_KEYVAL_INVALID);
    OK(MPI_Comm_size(comm, &members));
    return note(value, extra);
}

static int type_copy(MPI_Datatype type, int key, void *extra, void *value, void *copy, int *keep)
{
    CHECK(type_value(type, key) == (intptr_t)value);
    return copy_next(extra, value, copy, keep);
}

static int type_delete(MPI_Datatype type, int key, void *value, void *extra)
{
    CHECK(type != MPI_DATATYPE_NULL && key != MPI_KEYVAL_INVALID);
    return note(value, extra);
}

static int new_key(MPI_Comm_copy_attr_function *copy)
{
    int key;
    OK(MPI_Comm_create_keyval(copy, comm_delete, &key, &refuse));
    return key;
}

static void on_communicators(void)
{
    int keys[] = {new_key(comm_copy), new_key(MPI_COMM_DUP_FN), new_key(MPI_COMM_NULL_COPY_FN)};
    MPI_Comm comm, copy, part;
    OK(MPI_Comm_dup(MPI_COMM_WORLD, &comm));
    CHECK_EQ(comm_value(comm, keys[0]), 0);
    OK(MPI_Comm_set_attr(comm, keys[0], VALUE('z')));
    OK(MPI_Comm_set_attr(comm, keys[0], VALUE('a')));
    CHECK_DELETED("z");
    OK(MPI_Comm_set_attr(comm, keys[1], VALUE('m')));
    OK(MPI_Comm_set_attr(comm, keys[2], VALUE('x')));

    OK(MPI_Comm_dup(comm, &copy));
    CHECK_EQ(comm_value(copy, keys[0]), 'b');
    CHECK_EQ(comm_value(copy, keys[1]), 'm');
    CHECK_EQ(comm_value(copy, keys[2]), 0);
    OK(MPI_Comm_split(comm, 0, 0, &part));
    CHECK_EQ(comm_value(part, keys[1]), 0);
    free_comm(&part);
    OK(MPI_Comm_delete_attr(copy, keys[1]));
    CHECK_DELETED("m");
    CHECK_EQ(comm_value(copy, keys[1]), 0);

    /* Attributes outlive their keys. */
    for (int i = 0; i < LENGTH(keys); i++) {
        OK(MPI_Comm_free_keyval(&keys[i]));
        CHECK_EQ(keys[i], MPI_KEYVAL_INVALID);
    }
    free_comm(&copy);
    CHECK_DELETED("b");
    free_comm(&comm);
    CHECK_DELETED("xma");
}

static void on_datatypes(void)
{
    MPI_Datatype type, copy;
    int key, plain;
    OK(MPI_Type_create_keyval(type_copy, type_delete, &key, &refuse));
    OK(MPI_Type_create_keyval(MPI_TYPE_DUP_FN, MPI_TYPE_NULL_DELETE_FN, &plain, NULL));
    OK(MPI_Type_set_attr(MPI_INT, key, VALUE('a')));
    OK(MPI_Type_dup(MPI_INT, &type));
    OK(MPI_Type_set_attr(type, plain, &refuse));
    OK(MPI_Type_dup(type, &copy));
    CHECK_EQ(type_value(copy, key), 'c');
    CHECK_EQ(type_value(copy, plain), (intptr_t)&refuse);
    CHECK_EQ(type_value(MPI_FLOAT, key), 0);
    OK(MPI_Type_free(&copy));
    OK(MPI_Type_delete_attr(MPI_INT, key));
    OK(MPI_Type_free_keyval(&key));
    OK(MPI_Type_free_keyval(&plain));
    OK(MPI_Type_free(&type));
    CHECK_DELETED("cab");
}

static void deprecated_forms(void)
{
    MPI_Comm copy;
    void *value;
    int key, found;
    OK(MPI_Keyval_create(MPI_DUP_FN, comm_delete, &key, &refuse));
    OK(MPI_Attr_put(MPI_COMM_WORLD, key, VALUE('a')));
    OK(MPI_Comm_dup(MPI_COMM_WORLD, &copy));
    OK(MPI_Attr_get(copy, key, &value, &found));
    CHECK(found && value == VALUE('a'));
    OK(MPI_Attr_delete(MPI_COMM_WORLD, key));
    OK(MPI_Keyval_free(&key));
    free_comm(&copy);
    CHECK_DELETED("aa");
}

static int predefined(int key)
{
    int *value = (int *)comm_value(MPI_COMM_WORLD, key);
    CHECK(value);
    return *value;
}

static void predefined_attributes(void)
{
    int bound = predefined(MPI_TAG_UB), heard = -1;
    CHECK(bound >= 32767);
    OK(MPI_Sendrecv(&rank, 1, MPI_INT, 0, bound, &heard, 1, MPI_INT, 0, bound, MPI_COMM_SELF,
                    MPI_STATUS_IGNORE));
    CHECK_EQ(heard, rank);
    CHECK_EQ(predefined(MPI_HOST), MPI_PROC_NULL);
    CHECK_EQ(predefined(MPI_IO), MPI_ANY_SOURCE);
    CHECK_EQ(predefined(MPI_APPNUM), 0);
    CHECK_EQ(predefined(MPI_WTIME_IS_GLOBAL) & ~1, 0);
    CHECK(predefined(MPI_LASTUSEDCODE) >= MPI_ERR_LASTCODE);
    if (is_skein())
        CHECK(predefined(MPI_UNIVERSE_SIZE) >= 1);
}

static void failures(void)
{
    int good = new_key(comm_copy), bad = new_key(comm_copy), stale = good, tag_ub = MPI_TAG_UB, found;
    MPI_Comm comm, copy;
    void *value;
    test_return_errors();
    OK(MPI_Comm_dup(MPI_COMM_WORLD, &comm));
    CHECK_CLASS(MPI_Comm_get_attr(comm, MPI_KEYVAL_INVALID, &value, &found), MPI_ERR_KEYVAL);
    CHECK_CLASS(MPI_Comm_set_attr(comm, MPI_TAG_UB, NULL), MPI_ERR_KEYVAL);
    CHECK_CLASS(MPI_Comm_delete_attr(comm, MPI_TAG_UB), MPI_ERR_KEYVAL);
    CHECK_CLASS(MPI_Comm_free_keyval(&tag_ub), MPI_ERR_KEYVAL);
    CHECK_CLASS(MPI_Type_set_attr(MPI_INT, good, NULL), MPI_ERR_KEYVAL);

    OK(MPI_Comm_set_attr(comm, good, VALUE('a')));
    OK(MPI_Comm_set_attr(comm, bad, VALUE('!')));
    CHECK_CLASS(MPI_Comm_dup(comm, &copy), MPI_ERR_OTHER);
    CHECK(copy == MPI_COMM_NULL);
    CHECK_DELETED("b");

    refuse = MPI_ERR_OTHER;
    CHECK_CLASS(MPI_Comm_set_attr(comm, good, VALUE('z')), MPI_ERR_OTHER);
    CHECK_CLASS(MPI_Comm_delete_attr(comm, good), MPI_ERR_OTHER);
    CHECK_CLASS(MPI_Comm_free(&comm), MPI_ERR_OTHER);
    refuse = MPI_SUCCESS;
    free_comm(&comm);
    CHECK_DELETED("!a");
    OK(MPI_Comm_free_keyval(&good));
    CHECK_CLASS(MPI_Comm_set_attr(MPI_COMM_WORLD, stale, NULL), MPI_ERR_KEYVAL);
}

/* A library's clean-up: it still communicates, and frees a communicator of its own. */
static int clean_up(MPI_Comm comm, int key, void *value, void *extra)
{
    int finalized;
    OK(MPI_Finalized(&finalized));
    CHECK(!finalized && comm == MPI_COMM_SELF && key != MPI_KEYVAL_INVALID);
    OK(MPI_Barrier(*(MPI_Comm *)extra));
    free_comm(extra);
    return note(value, &refuse);
}

int main(int argc, char **argv)
{
    MPI_Comm private;
    int key;
    test_init(&argc, &argv);
    on_communicators();
    on_datatypes();
    deprecated_forms();
    predefined_attributes();
    if (is_skein())
        failures();

    OK(MPI_Comm_dup(MPI_COMM_WORLD, &private));
    OK(MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, clean_up, &key, &private));
    OK(MPI_Comm_set_attr(MPI_COMM_SELF, new_key(comm_copy), VALUE('1')));
    OK(MPI_Comm_set_attr(MPI_COMM_SELF, key, VALUE('2')));
    OK(MPI_Comm_set_attr(MPI_COMM_SELF, new_key(comm_copy), VALUE('3')));
    OK(MPI_Comm_set_attr(MPI_COMM_WORLD, new_key(comm_copy), VALUE('w')));
    int result = test_finish();
    CHECK_DELETED("321w");
    return result;
}
