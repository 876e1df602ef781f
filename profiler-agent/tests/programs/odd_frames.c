// Frames that need more than a stack pointer and an offset.
//
// build: $CC $SRC -o odd_frames
#include "burn.h"

// Uses every callee-saved register, so that a caller's are found only on the stack.
FRAME void clobber(void) {
#ifdef __x86_64__
  __asm__ volatile("xor %%ebx,%%ebx; xor %%ebp,%%ebp; xor %%r12d,%%r12d" ::: "rbx", "rbp", "r12");
#else
  __asm__ volatile("mov x19, #0" ::: "x19");
#endif
  BURN(250);
}

FRAME void realigned(int bytes) {
  volatile char aligned[256] __attribute__((aligned(256))), sized[bytes];
  aligned[0] = sized[0] = 1;
  clobber();
  aligned[1] = sized[0];
}

FRAME void huge(void) {
  volatile char untouched[200000];
  untouched[0] = 1;
  clobber();
  untouched[0]++;
}

// Keeps its frame's address in a register other than the frame pointer.
void in_spare_register(void);
__asm__(".text\n.type in_spare_register, %function\nin_spare_register:\n.cfi_startproc\n"
#ifdef __x86_64__
        "push %r12\n.cfi_adjust_cfa_offset 8\n.cfi_offset r12, -16\n"
        "mov %rsp, %r12\n.cfi_def_cfa_register r12\n"
        "and $-128, %rsp\ncall clobber\n"
        "mov %r12, %rsp\n.cfi_def_cfa_register rsp\n"
        "pop %r12\n.cfi_adjust_cfa_offset -8\nret\n"
#else
        "stp x19, x30, [sp, #-16]!\n.cfi_def_cfa_offset 16\n.cfi_offset 19, -16\n.cfi_offset 30, -8\n"
        "mov x19, sp\n.cfi_def_cfa_register 19\n"
        "sub sp, sp, #128\nbl clobber\n"
        "mov sp, x19\n.cfi_def_cfa_register 31\n"
        "ldp x19, x30, [sp], #16\n.cfi_def_cfa_offset 0\n.cfi_restore 19\n.cfi_restore 30\nret\n"
#endif
        ".cfi_endproc\n.size in_spare_register, . - in_spare_register\n");

int main(int count, char **words) {
  (void)words;
  realigned(count * 100);
  huge();
  in_spare_register();
  return 0;
}
