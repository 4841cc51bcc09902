/* Many names share one function of the core. Each passes its own name for error messages, in the
   first floating-point register that its arguments leave free, so that no argument has to move. */

/* Defines pNAME and, at the same address, a weak NAME that a profiler may replace. */
#define FORWARD(name, core, register) \
    .section .rodata; 1: .asciz #name; \
    .text; .p2align 5; \
    .globl p##name; .type p##name, %function; .weak name; .type name, %function; \
    p##name: name: named_jump 1b, register, core; \
    .size p##name, . - p##name; .size name, . - name

#if defined(__x86_64__)
.macro named_jump name, register, target
    lea \name(%rip), %r11
    movq %r11, %xmm\register
    jmp *\target@GOTPCREL(%rip)
.endm
#elif defined(__aarch64__)
.macro named_jump name, register, target
    adrp x16, \name
    add x16, x16, :lo12:\name
    fmov d\register, x16
    adrp x16, :got:\target
    ldr x16, [x16, :got_lo12:\target]
    br x16
.endm
#else
#error "Skein MPI's C libraries need x86-64 or aarch64"
#endif

.section .note.GNU-stack, "", %progbits
