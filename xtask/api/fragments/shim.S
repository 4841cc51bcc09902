/* A shim holds no logic: each function is a jump into the core library. */

/* Starts PMPI_X and, at the same address, a weak MPI_X that a profiler may replace. */
#define BEGIN(name) \
    .text; .p2align 4; \
    .globl P##name; .type P##name, %function; .weak name; .type name, %function; \
    P##name: name:
#define END(name) .size P##name, . - P##name; .size name, . - name

#define FORWARD(name, core) BEGIN(name) jump core; END(name)

/* Calls REFUSE(name, comm). `position` is that of the communicator argument, or -1. */
#define MISSING(name, position) \
    .section .rodata; 1: .asciz #name; \
    BEGIN(name) refusal_arguments 1b, position; jump REFUSE; END(name)

#define FUNCTION(name, core) \
    .text; .p2align 4; .globl name; .type name, %function; name: jump core; .size name, . - name

/* A pointer variable. */
#define HOLDING(name, value) \
    .data; .p2align 3; .globl name; .type name, %object; .size name, 8; name: .quad value

/* A pointer variable whose value is the address of memory that nothing else uses. */
#define VARIABLE(name) .bss; .p2align 3; 1: .zero 32; HOLDING(name, 1b)

#if defined(__x86_64__)
.macro jump target
    jmp *\target@GOTPCREL(%rip)
.endm

.macro refusal_arguments name, position
    .set .Lindex, 0
    .irp register, edi, esi, edx, ecx, r8d, r9d
        .if \position == .Lindex
            mov %\register, %esi
        .endif
        .set .Lindex, .Lindex + 1
    .endr
    .if \position < 0
        xor %esi, %esi
    .elseif \position >= 6
        mov 8 * (\position - 5)(%rsp), %esi
    .endif
    lea \name(%rip), %rdi
.endm
#elif defined(__aarch64__)
.macro jump target
    adrp x16, :got:\target
    ldr x16, [x16, :got_lo12:\target]
    br x16
.endm

.macro refusal_arguments name, position
    .if \position < 0
        mov w1, wzr
    .elseif \position < 8
        mov w1, w\position
    .else
        ldr w1, [sp, 8 * (\position - 8)]
    .endif
    adrp x0, \name
    add x0, x0, :lo12:\name
.endm
#else
#error "Skein MPI's C libraries need x86-64 or aarch64"
#endif

.section .note.GNU-stack, "", %progbits
