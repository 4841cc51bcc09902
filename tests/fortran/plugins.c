/* Loads the Fortran libraries that its arguments name, in each way that the loader has, and runs them. */

#define _GNU_SOURCE

#include <dlfcn.h>

#include "check.h"

static void run(void *library, const char *path)
{
    if (!library) fprintf(stderr, "%s\n", dlerror());
    CHECK(library);
    int (*use_sentinels)(void) = (int (*)(void))dlsym(library, "use_sentinels");
    int failed = use_sentinels();
    if (failed) fprintf(stderr, "%s failed the check on line %d\n", path, failed);
    CHECK(!failed);
}

int main(int argc, char **argv)
{
    const int modes[] = {RTLD_NOW | RTLD_LOCAL, RTLD_LAZY | RTLD_DEEPBIND, RTLD_LAZY | RTLD_GLOBAL};
    void *libraries[argc];
    test_init(&argc, &argv);
    for (int mode = 0; mode < 3; mode++) {
        for (int i = 1; i < argc; i++) run(libraries[i] = dlopen(argv[i], modes[mode]), argv[i]);
        for (int i = 1; i < argc; i++) run(libraries[i], argv[i]);
        for (int i = 1; i < argc; i++) dlclose(libraries[i]);
    }
    return test_finish();
}
