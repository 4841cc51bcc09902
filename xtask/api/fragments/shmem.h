#define SKEIN_SHMEM 1
#define SHMEM_VENDOR_STRING "Skein MPI"
#define _SHMEM_VENDOR_STRING SHMEM_VENDOR_STRING

typedef struct skein_shmem_ctx *shmem_ctx_t;
#define SHMEM_CTX_INVALID ((shmem_ctx_t)0)
#define SHMEM_CTX_DEFAULT ((shmem_ctx_t)1)

typedef struct skein_shmem_team *shmem_team_t;
#define SHMEM_TEAM_INVALID ((shmem_team_t)0)
#define SHMEM_TEAM_WORLD ((shmem_team_t)2)
#define SHMEM_TEAM_SHARED ((shmem_team_t)3)

typedef struct {
    int num_contexts;
} shmem_team_config_t;

/* A call goes straight through the global offset table where the compiler can do that. */
#if defined(__has_attribute)
#if __has_attribute(__noplt__)
#define SKEIN_SHMEM_API __extension__ __attribute__((__noplt__))
#endif
#endif
#if defined(__GNUC__)
#ifndef SKEIN_SHMEM_API
#define SKEIN_SHMEM_API __extension__
#endif
#define SKEIN_SHMEM_EXTENSION __extension__
#define SKEIN_SHMEM_NORETURN __attribute__((__noreturn__))
#else
#define SKEIN_SHMEM_API
#define SKEIN_SHMEM_EXTENSION
#define SKEIN_SHMEM_NORETURN
#endif

/* shmem4py takes a library that it does not know for OpenSHMEM 1.4, unless it is told otherwise. */
#ifdef Py_PYTHON_H
#define PySHMEM_HAVE_SHMEM_CTX_INVALID 1
#define PySHMEM_HAVE_shmem_alltoall 1
#define PySHMEM_HAVE_shmem_alltoallmem 1
#define PySHMEM_HAVE_shmem_alltoalls 1
#define PySHMEM_HAVE_shmem_alltoallsmem 1
#define PySHMEM_HAVE_shmem_amo_nbi 1
#define PySHMEM_HAVE_shmem_broadcast 1
#define PySHMEM_HAVE_shmem_broadcastmem 1
#define PySHMEM_HAVE_shmem_collect 1
#define PySHMEM_HAVE_shmem_collectmem 1
#define PySHMEM_HAVE_shmem_fcollect 1
#define PySHMEM_HAVE_shmem_fcollectmem 1
#define PySHMEM_HAVE_shmem_malloc_with_hints 1
#define PySHMEM_HAVE_shmem_pcontrol 1
#define PySHMEM_HAVE_shmem_put_signal 1
#define PySHMEM_HAVE_shmem_reduce 1
#define PySHMEM_HAVE_shmem_signal_fetch 1
#define PySHMEM_HAVE_shmem_signal_wait_until 1
#define PySHMEM_HAVE_shmem_team_t 1
#define PySHMEM_HAVE_shmem_wait_test_many 1
#endif
