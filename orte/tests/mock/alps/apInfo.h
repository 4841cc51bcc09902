/* A stand-in for Cray's header, invented for the tests. Only the names are ALPS's: the order, the
 * widths and the padding are arbitrary, and differ between the forms so that a mix-up shows. */
#include <stdint.h>

typedef struct { char filler[5]; uint16_t apNum; double more; } appInfoHdr_t;
typedef struct { uint64_t apid; char filler; int numPlaces; uint64_t resId; short numCmds; } appInfo_t;
typedef struct { char filler[13]; } cmdDetail_t;
typedef struct { int cmdIx; int nid; uint64_t procMask; } placeList_t;
typedef struct { short numPEs; int nid; } placeNodeList_t;
typedef struct { uint64_t filler; int nid; char more[7]; int numPEs; } placeNodeList_ver3_t;
