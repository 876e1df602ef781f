// Burns CPU in a fiber, on a stack that is full of plausible return addresses.
//
// build: $CC $SRC -o fiber
// build: $CC -static $SRC -o static
#include "burn.h"
#include <ucontext.h>

static ucontext_t caller, fiber;
static void *stack[16384];

FRAME void junk(void) { BURN(1); }

FRAME void fiber_work(void) { BURN(300); }

FRAME void fiber_entry(void) {
  fiber_work();
  KEEP;
}

int main(void) {
  for (int n = 0; n < 16384; n++) stack[n] = (char *)junk + 16;
  getcontext(&fiber);
  fiber.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack - 4096};
  fiber.uc_link = &caller;
  makecontext(&fiber, fiber_entry, 0);
  return swapcontext(&caller, &fiber);
}
