/* Finds the sentinels of every loaded library, and looks again whenever the set of libraries changes. */

#define _GNU_SOURCE

#include <dlfcn.h>
#include <link.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "fortran.h"

#define SPELLED(lower, UPPER) {#lower "_", #lower, #UPPER}
#define LINK_CONSTANT(name) "__mpi_f08_link_constants_MOD_" #name

/* Where each sentinel lies in a common block, and the variable that it is in MPICH's mpi_f08. */
static const struct {
    Sentinel sentinel;
    const char *block[3];
    size_t offset;
    const char *variable;
} PLACES[] = {
    {BOTTOM, SPELLED(mpipriv1, MPIPRIV1), 0, "MPIR_F08_MPI_BOTTOM"},
    {IN_PLACE, SPELLED(mpipriv1, MPIPRIV1), 4, "MPIR_F08_MPI_IN_PLACE"},
    {STATUS_IGNORE, SPELLED(mpipriv1, MPIPRIV1), 8, "MPIR_F08_MPI_STATUS_IGNORE_OBJ"},
    {STATUS_IGNORE, SPELLED(mpipriv2, MPIPRIV2), 0, "MPIR_F08_MPI_STATUSES_IGNORE_OBJ"},
    {ERRCODES_IGNORE, SPELLED(mpipriv2, MPIPRIV2), 20, LINK_CONSTANT(mpi_errcodes_ignore)},
    {ARGV_NULL, SPELLED(mpiprivc, MPIPRIVC), 0, LINK_CONSTANT(mpi_argvs_null)},
    {ARGV_NULL, SPELLED(mpiprivc, MPIPRIVC), 1, LINK_CONSTANT(mpi_argv_null)},
    {UNWEIGHTED, SPELLED(mpifcmb5, MPIFCMB5), 0, LINK_CONSTANT(mpi_unweighted)},
    {WEIGHTS_EMPTY, SPELLED(mpifcmb9, MPIFCMB9), 0, LINK_CONSTANT(mpi_weights_empty)},
    {BUFFER_AUTOMATIC, SPELLED(mpifcmba, MPIFCMBA), 0, LINK_CONSTANT(mpi_buffer_automatic)},
};

#define LENGTH(array) (sizeof(array) / sizeof *(array))

typedef struct {
    const char *address;
    Sentinel sentinel;
} Entry;

/* A table never changes once it is published. Another thread may still read an old one, so none is freed. */
typedef struct Table {
    /* How many times the loader had added or removed a library. */
    unsigned long long changes;
    Entry *entries;
    size_t count;
    const char *lowest, *highest;
    /* Where the libraries lie. Both hold unless the layout is unusual, as under an emulator. */
    int are_above_heap, are_clear_of_stack;
    const struct Table *previous;
} Table;

static const Table *_Atomic current;

static void *grown(void *array, size_t count, size_t size) {
    array = realloc(array, count * size);
    if (!array) out_of_memory();
    return array;
}

static Sentinel look_up(const Table *table, const char *address) {
    if ((uintptr_t)address < (uintptr_t)table->lowest || (uintptr_t)address > (uintptr_t)table->highest)
        return ORDINARY;
    for (size_t i = 0; i < table->count; i++)
        if (table->entries[i].address == address) return table->entries[i].sentinel;
    return ORDINARY;
}

static void add(Table *table, void *library, const char *symbol, size_t offset, Sentinel sentinel) {
    const char *start = dlsym(library, symbol);
    if (!start || look_up(table, start + offset) != ORDINARY) return;
    const char *address = start + offset;
    if (!table->lowest || (uintptr_t)address < (uintptr_t)table->lowest) table->lowest = address;
    if ((uintptr_t)address > (uintptr_t)table->highest) table->highest = address;
    table->entries = grown(table->entries, table->count + 1, sizeof(Entry));
    table->entries[table->count++] = (Entry){address, sentinel};
}

/* A library that has any of the common blocks has the first one, so one look-up tells. Most libraries
 * have none. */
static int has_blocks(void *library) {
    for (size_t i = 0; i < LENGTH(PLACES->block); i++)
        if (dlsym(library, PLACES->block[i])) return 1;
    return 0;
}

static void add_library(Table *table, void *library) {
    for (size_t i = 0; i < LENGTH(PLACES); i++) {
        for (size_t j = 0; j < LENGTH(PLACES->block); j++)
            add(table, library, PLACES[i].block[j], PLACES[i].offset, PLACES[i].sentinel);
        add(table, library, PLACES[i].variable, 0, PLACES[i].sentinel);
    }
}

typedef struct {
    char **paths;
    size_t count;
    uintptr_t lowest;
    int any_near_stack;
} Libraries;

extern void *__libc_stack_end;

/* The kernel leaves twice this room for the main stack to grow in. */
static int is_near_stack(uintptr_t address) {
    return (uintptr_t)__libc_stack_end - address < 64 << 20;
}

/* The loader's lock is held here, so the libraries can be opened only afterwards. */
static int note_library(struct dl_phdr_info *library, size_t size, void *list) {
    (void)size;
    Libraries *libraries = list;
    if (libraries->count > 0 && library->dlpi_addr < libraries->lowest) libraries->lowest = library->dlpi_addr;
    libraries->any_near_stack |= is_near_stack(library->dlpi_addr);
    libraries->paths = grown(libraries->paths, libraries->count + 1, sizeof(char *));
    libraries->paths[libraries->count++] = c_text(library->dlpi_name, strlen(library->dlpi_name));
    return 0;
}

static const Table *new_table(unsigned long long changes) {
    Table *table = allocate(1, sizeof *table);
    Libraries libraries = {.lowest = UINTPTR_MAX};
    dl_iterate_phdr(note_library, &libraries);
    for (size_t i = 0; i < libraries.count; i++) {
        SCRATCH char *path = libraries.paths[i];
        /* The program itself has an empty name. */
        void *library = dlopen(*path ? path : NULL, RTLD_LAZY | RTLD_NOLOAD);
        if (!library) continue;
        if (has_blocks(library)) add_library(table, library);
        dlclose(library);
    }
    free(libraries.paths);
    /* The program must not be told of our failed look-ups. */
    dlerror();
    table->changes = changes;
    table->are_above_heap = (uintptr_t)sbrk(0) <= libraries.lowest;
    table->are_clear_of_stack = !libraries.any_near_stack;
    table->previous = current;
    current = table;
    return table;
}

static int count_changes(struct dl_phdr_info *first, size_t size, void *changes) {
    (void)size;
    *(unsigned long long *)changes = first->dlpi_adds + first->dlpi_subs;
    return 1;
}

Sentinel sentinel_at(const void *address) {
    /* No library will be loaded into the main stack or the heap, so most arrays need no lock. */
    const Table *table = current;
    if (table && table->are_clear_of_stack && is_near_stack((uintptr_t)address)) return ORDINARY;
    if (table && table->are_above_heap && (uintptr_t)address < (uintptr_t)sbrk(0)) return look_up(table, address);
    unsigned long long changes = 0;
    dl_iterate_phdr(count_changes, &changes);
    return look_up(table && table->changes == changes ? table : new_table(changes), address);
}

/* The MPI_BUFFER_AUTOMATIC that was last passed, which a detach gives back. */
static void *_Atomic automatic;
extern int mpifcmba_;

void *c_location(void *location) {
    switch (sentinel_at(location)) {
    case BOTTOM: return MPI_BOTTOM;
    case IN_PLACE: return MPI_IN_PLACE;
    case BUFFER_AUTOMATIC: automatic = location; return MPI_BUFFER_AUTOMATIC;
    default: return location;
    }
}

void *fortran_location(void *location) {
    if (location != MPI_BUFFER_AUTOMATIC) return location;
    return automatic ? automatic : &mpifcmba_;
}

extern MPI_Status own_status_ignore __attribute__((visibility("hidden")));
extern MPI_Status own_statuses_ignore __attribute__((visibility("hidden")));

/* A program has its own copy of a variable of MPICH's mpi_f08 only if it uses that module. The address is
 * volatile, or the compiler would assume that two names never have the same one. */
static MPI_F08_status *in_use(MPI_Status *volatile variable, MPI_Status *own, MPI_Status *in_block) {
    return (MPI_F08_status *)(variable != own ? variable : in_block);
}

/* A profiler may ask MPICH to set the pointers of blocks.S. Here the loader has set them. */
void mpirinitf_(void) {}

/* Lets C recognise the statuses that Fortran code passes to it. */
__attribute__((constructor)) static void publish_ignored_statuses(void) {
    MPI_Status *one = &mpipriv1_.status_ignore, *many = &mpipriv2_.statuses_ignore;
    MPI_F_STATUS_IGNORE = (MPI_Fint *)one;
    MPI_F_STATUSES_IGNORE = (MPI_Fint *)many;
    MPI_F08_STATUS_IGNORE = in_use(&MPIR_F08_MPI_STATUS_IGNORE_OBJ, &own_status_ignore, one);
    MPI_F08_STATUSES_IGNORE = in_use(&MPIR_F08_MPI_STATUSES_IGNORE_OBJ, &own_statuses_ignore, many);
}
