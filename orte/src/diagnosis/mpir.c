/* The MPIR process acquisition interface, by which debuggers find the ranks. It is C, and compiled
 * with -g, because they look these names and this type up in the debugging information. */

typedef struct MPIR_PROCDESC {
    char *host_name;
    char *executable_name;
    int pid;
} MPIR_PROCDESC;

MPIR_PROCDESC *volatile MPIR_proctable;
volatile int MPIR_proctable_size;
volatile int MPIR_being_debugged;
volatile int MPIR_debug_state;
/* Only their presence counts: mpirun is no rank, and ranks go on without the debugger's help. */
volatile int MPIR_i_am_starter;
volatile int MPIR_partial_attach_ok;

enum { MPIR_DEBUG_SPAWNED = 1 };

__attribute__((noinline)) void MPIR_Breakpoint(void)
{
    __asm__ volatile("" ::: "memory");
}

int skein_mpir_is_debugged(void)
{
    return MPIR_being_debugged;
}

void skein_mpir_publish(MPIR_PROCDESC *table, int size)
{
    MPIR_proctable_size = 0;
    MPIR_proctable = table;
    MPIR_proctable_size = size;
    MPIR_i_am_starter = MPIR_partial_attach_ok = 1;
    MPIR_debug_state = MPIR_DEBUG_SPAWNED;
    MPIR_Breakpoint();
}
