// Runs in code whose symbols are aliases, clones or sizeless, and in the vDSO.
//
// build: $CC $SRC -fno-builtin -rdynamic -o symbols
// build: $CC $SRC -fno-builtin -rdynamic -g -o with-lines
// build: ${CROSS}strip symbols -o stripped
#include "burn.h"
#include <unistd.h>

#ifdef __x86_64__
#define COUNT_DOWN "1: dec %rdi; jnz 1b; ret\n"
#else
#define COUNT_DOWN "1: subs x0, x0, 1; b.ne 1b; ret\n"
#endif

// None has a size. Stripping takes the symbol of the second, which follows the first.
__asm__(".pushsection .text\n"
        ".globl sizeless; sizeless:" COUNT_DOWN "hidden_neighbour:" COUNT_DOWN ".popsection");
void sizeless(long), hidden_neighbour(long);

FRAME void call_sizeless(void) { FOR_MILLIS(150) sizeless(200000); }
FRAME void call_neighbour(void) { FOR_MILLIS(150) hidden_neighbour(200000); }

FRAME static void copy(void) __asm__("cloned.constprop.0.isra.0");
FRAME static void copy(void) { BURN(150); }

FRAME void call_libc(void) {
  FOR_MILLIS(300) for (int n = 0; n < 200; n++) {
    getppid();
    for (int k = 0; k < 20; k++) free(malloc(24));
  }
}

FRAME void call_vdso(void) {
  struct timespec now;
  FOR_MILLIS(200) for (int n = 0; n < 2000; n++) clock_gettime(CLOCK_MONOTONIC, &now);
}

int main(void) {
  call_sizeless();
  call_neighbour();
  copy();
  call_libc();
  call_vdso();
  return 0;
}
