/* Strings, which Fortran pads with blanks, and the calls that pass their lengths or arrays of them. */

#include <string.h>

#include "fortran.h"

static size_t trimmed_length(const char *text, size_t length) {
    while (length > 0 && text[length - 1] == ' ') length--;
    return length;
}

/* A copy without the trailing blanks. */
char *c_text(const char *text, size_t length) {
    length = trimmed_length(text, length);
    char *copy = allocate(length + 1, 1);
    return length ? memcpy(copy, text, length) : copy;
}

/* A copy without blanks at either end. */
char *c_word(const char *text, size_t length) {
    while (length > 0 && *text == ' ') text++, length--;
    return c_text(text, length);
}

/* Stores as much of `text` as fits, and pads it. */
void store_text(char *into, size_t length, const char *text) {
    size_t used = strnlen(text, length);
    memcpy(into, text, used);
    memset(into + used, ' ', length - used);
}

/* The length that the program states, unless its string is shorter. A negative one is for C to refuse. */
static int room(int stated, size_t length) {
    return stated > 0 && (size_t)stated > length ? (int)length : stated;
}

int fortran_info_get(int *info, char *key, int *valuelen, char *value, int *flag, size_t key_length,
                     size_t value_length) {
    SCRATCH char *name = c_word(key, key_length), *text = allocate(value_length + 1, 1);
    int code = MPI_Info_get(*info, name, room(*valuelen, value_length), text, flag);
    if (code == MPI_SUCCESS && *flag) store_text(value, value_length, text);
    return code;
}

/* C counts the terminator in a buffer's length, except that 0 only asks for the length. */
static int with_terminator(int length) {
    return length > 0 ? length + 1 : length;
}

int fortran_info_get_string(int *info, char *key, int *buflen, char *value, int *flag, size_t key_length,
                            size_t value_length) {
    SCRATCH char *name = c_word(key, key_length), *text = allocate(value_length + 1, 1);
    int size = with_terminator(room(*buflen, value_length));
    int code = MPI_Info_get_string(*info, name, &size, text, flag);
    if (code != MPI_SUCCESS || !*flag) return code;
    if (*buflen > 0) store_text(value, value_length, text);
    *buflen = size - 1;
    return code;
}

int fortran_session_get_nth_pset(int *session, int *info, int *n, int *pset_len, char *name, size_t length) {
    SCRATCH char *text = allocate(length + 1, 1);
    int size = with_terminator(room(*pset_len, length));
    int code = MPI_Session_get_nth_pset(*session, *info, *n, &size, text);
    if (code != MPI_SUCCESS) return code;
    if (*pset_len > 0) store_text(name, length, text);
    *pset_len = size - 1;
    return code;
}

/* A null-terminated list of `count` strings that are `stride` bytes apart. */
static char **c_words(const char *first, size_t length, size_t stride, size_t count) {
    char **words = allocate(count + 1, sizeof *words);
    for (size_t i = 0; i < count; i++) words[i] = c_word(first + i * stride, length);
    return words;
}

/* A command's arguments, which end at the first blank string. */
static char **c_arguments(const char *first, size_t length, size_t stride) {
    size_t count = 0;
    while (trimmed_length(first + count * stride, length) > 0) count++;
    return c_words(first, length, stride, count);
}

static void free_words(char **words) {
    for (char **word = words; word && *word; word++) free(*word);
    free(words);
}

static int has_arguments(const char *argv) {
    return sentinel_at(argv) != ARGV_NULL;
}

/* Only the root's commands and arguments may be read. */

int fortran_comm_spawn(char *command, char *argv, int *maxprocs, int *info, int *root, int *comm, int *intercomm,
                       int *errcodes, size_t command_length, size_t argv_length) {
    int rank, code = PMPI_Comm_rank(*comm, &rank);
    if (code != MPI_SUCCESS) return code;
    SCRATCH char *program = c_word(command, rank == *root ? command_length : 0);
    char **arguments = rank == *root && has_arguments(argv) ? c_arguments(argv, argv_length, argv_length) : NULL;
    code = MPI_Comm_spawn(program, arguments, *maxprocs, *info, *root, *comm, intercomm, c_errcodes(errcodes));
    free_words(arguments);
    return code;
}

int fortran_comm_spawn_multiple(int *count, char *commands, char *argvs, int *maxprocs, int *infos, int *root,
                                int *comm, int *intercomm, int *errcodes, size_t command_length, size_t argv_length) {
    int rank, code = PMPI_Comm_rank(*comm, &rank);
    if (code != MPI_SUCCESS) return code;
    size_t programs = rank == *root && *count > 0 ? *count : 0;
    char **names = c_words(commands, command_length, command_length, programs);
    SCRATCH char ***lists = has_arguments(argvs) ? allocate(programs, sizeof *lists) : NULL;
    /* Argument j of command i is element (i, j), and the first index varies fastest. */
    for (size_t i = 0; lists && i < programs; i++)
        lists[i] = c_arguments(argvs + i * argv_length, argv_length, programs * argv_length);
    code = MPI_Comm_spawn_multiple(*count, names, lists, maxprocs, infos, *root, *comm, intercomm,
                                   c_errcodes(errcodes));
    for (size_t i = 0; lists && i < programs; i++) free_words(lists[i]);
    free_words(names);
    return code;
}
