/* Info objects: setting, reading into short buffers, order, copies, limits, and use outside MPI_Init. */
#include "check.h"

static void check_value(MPI_Info info, const char *key, const char *expected)
{
    char value[MPI_MAX_INFO_VAL + 1];
    int found, length, room = sizeof value;
    CONTEXT("key %.20s", key);
    OK(MPI_Info_get_string(info, key, &room, value, &found));
    CHECK_EQ(found, expected != NULL);
    if (!expected) {
        CHECK_EQ(room, sizeof value);
        return;
    }
    CHECK_STR(value, expected);
    CHECK_EQ(room, strlen(expected) + 1);
    OK(MPI_Info_get_valuelen(info, key, &length, &found));
    CHECK(found && length == room - 1);
    memset(value, 'x', sizeof value);
    OK(MPI_Info_get(info, key, length, value, &found));
    CHECK_STR(value, expected);
}

static void check_keys(MPI_Info info, const char *initials)
{
    char key[MPI_MAX_INFO_KEY + 1];
    int count;
    OK(MPI_Info_get_nkeys(info, &count));
    CHECK_EQ(count, strlen(initials));
    for (int i = 0; i < count; i++) {
        OK(MPI_Info_get_nthkey(info, i, key));
        CHECK_EQ(key[0], initials[i]);
    }
}

static void short_buffers(MPI_Info info)
{
    char value[] = "xxxxxxx";
    int found, room = 0;
    OK(MPI_Info_get_string(info, "colour", &room, value, &found));
    CHECK(found && room == 6 && value[0] == 'x');
    room = 3;
    OK(MPI_Info_get_string(info, "colour", &room, value, &found));
    CHECK(room == 6 && memcmp(value, "gr\0x", 4) == 0);
    /* MPICH calls this one an error. */
    if (is_skein()) {
        OK(MPI_Info_get(info, "colour", 3, value, &found));
        CHECK(memcmp(value, "gre\0x", 5) == 0);
    }
}

static void bad_arguments(MPI_Info info)
{
    char text[MPI_MAX_INFO_VAL + 2] = {0};
    memset(text, 'k', MPI_MAX_INFO_KEY - 1);
    OK(MPI_Info_set(info, text, text));
    check_value(info, text, text);
    memset(text, 'k', MPI_MAX_INFO_VAL + 1);
    CHECK_CLASS(MPI_Info_set(info, text, "v"), MPI_ERR_INFO_KEY);
    CHECK_CLASS(MPI_Info_set(info, "", "v"), MPI_ERR_INFO_KEY);
    CHECK_CLASS(MPI_Info_set(info, "k", text), MPI_ERR_INFO_VALUE);
    CHECK_CLASS(MPI_Info_delete(info, "absent"), MPI_ERR_INFO_NOKEY);
    CHECK_CLASS(MPI_Info_get_nthkey(info, 99, text), MPI_ERR_ARG);
    CHECK_CLASS(MPI_Info_set(MPI_INFO_NULL, "k", "v"), is_skein() ? MPI_ERR_INFO : MPI_ERR_ARG);
}

int main(int argc, char **argv)
{
    MPI_Info info, copy;
    int count, result;

    OK(MPI_Info_create(&info));
    OK(MPI_Info_set(info, "colour", "red"));
    test_init(&argc, &argv);
    test_return_errors();

    check_value(info, "colour", "red");
    OK(MPI_Info_set(info, "Colour", "caf\xc3\xa9, = \"x\""));
    OK(MPI_Info_set(info, "apples", "3"));
    OK(MPI_Info_set(info, "colour", "green"));
    check_keys(info, "cCa");
    check_value(info, "Colour", "caf\xc3\xa9, = \"x\"");
    short_buffers(info);

    OK(MPI_Info_dup(info, &copy));
    OK(MPI_Info_delete(info, "Colour"));
    check_value(info, "Colour", NULL);
    check_keys(info, "ca");
    check_keys(copy, "cCa");
    bad_arguments(info);
    OK(MPI_Info_free(&info));
    CHECK(info == MPI_INFO_NULL);
    OK(MPI_Info_get_nkeys(MPI_INFO_ENV, &count));

    result = test_finish();
    check_value(copy, "colour", "green");
    OK(MPI_Info_free(&copy));
    return result;
}
