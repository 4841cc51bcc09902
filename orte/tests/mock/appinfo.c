/* Writes an appinfo file in the form of the mock header: reservation 6, and then 7 twice. */
#include <stdio.h>
#include <string.h>

#include <alps/apInfo.h>

#define DIRTY(type, name) type name; memset(&name, 0xa5, sizeof name)
#define PUT(name) fwrite(&name, sizeof name, 1, stdout)

static void application(int reservation, int nodes, const int ids[], const int elements[])
{
    DIRTY(appInfo_t, info);
    DIRTY(cmdDetail_t, command);
    info.resId = reservation;
    info.numCmds = 2;
    info.numPlaces = 0;
    for (int node = 0; node < nodes; node++)
        info.numPlaces += ALPS_APPINFO_VERSION == 0 ? elements[node] : 1;
    PUT(info);
    PUT(command);
    PUT(command);
    for (int node = 0; node < nodes; node++) {
#if ALPS_APPINFO_VERSION == 0
        DIRTY(placeList_t, place);
        place.nid = ids[node];
        for (int element = 0; element < elements[node]; element++)
            PUT(place);
#else
#if ALPS_APPINFO_VERSION < 3
        DIRTY(placeNodeList_t, place);
#else
        DIRTY(placeNodeList_ver3_t, place);
#endif
        place.nid = ids[node];
        place.numPEs = elements[node];
        PUT(place);
#endif
    }
}

int main(void)
{
    DIRTY(appInfoHdr_t, header);
    header.apNum = 3;
    PUT(header);
    application(6, 1, (int[]){1}, (int[]){5});
    application(7, 3, (int[]){100, 9, 20}, (int[]){2, 3, 1});
    application(7, 1, (int[]){2}, (int[]){1});
    return 0;
}
