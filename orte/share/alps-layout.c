/* Prints the layout of Cray ALPS's appinfo file, which Skein MPI's mpirun needs in order to read
 * it. Compile it against the site's own header, for the machine on which mpirun runs:
 *
 *     cc -I ALPS_INCLUDE_DIRECTORY alps-layout.c -o alps-layout
 *     ./alps-layout > PREFIX/etc/alps-layout.conf
 */
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/types.h>

#include <alps/apInfo.h>

#ifndef ALPS_APPINFO_VERSION
#define ALPS_APPINFO_VERSION 0
#endif

#if ALPS_APPINFO_VERSION == 0
#define PLACE placeList_t
#elif ALPS_APPINFO_VERSION < 3
#define PLACE placeNodeList_t
#else
#define PLACE placeNodeList_ver3_t
#endif

#define RECORD(name, type) printf("%s = %zu\n", name, sizeof(type))
#define FIELD(name, type, field) \
    printf("%s.%s = %zu %zu\n", name, #field, offsetof(type, field), sizeof(((type *)0)->field))

int main(void)
{
    printf("# RECORD = SIZE, and RECORD.FIELD = OFFSET SIZE, in bytes\n");
    printf("format = 1\n");
    printf("appinfo_version = %d\n", (int)ALPS_APPINFO_VERSION);
    RECORD("header", appInfoHdr_t);
    FIELD("header", appInfoHdr_t, apNum);
    RECORD("application", appInfo_t);
    FIELD("application", appInfo_t, resId);
    FIELD("application", appInfo_t, numCmds);
    FIELD("application", appInfo_t, numPlaces);
    RECORD("command", cmdDetail_t);
    RECORD("place", PLACE);
    FIELD("place", PLACE, nid);
#if ALPS_APPINFO_VERSION > 0
    FIELD("place", PLACE, numPEs);
#endif
    return fflush(stdout) != 0;
}
