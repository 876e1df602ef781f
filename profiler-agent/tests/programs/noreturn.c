// A call that is its function's last instruction, so that it returns into the next function.
//
// build: $CC -falign-functions=1 -fno-reorder-functions -fno-toplevel-reorder $SRC -o noreturn
#include "burn.h"

FRAME __attribute__((noreturn)) void never_returns(void) {
  BURN(300);
  exit(0);
}

FRAME void last_call(void) { never_returns(); }

FRAME int neighbour(int number) { return number + 1; }

int main(void) {
  last_call();
  return neighbour(0);
}
