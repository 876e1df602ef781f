// A frameless leaf, called 3:1 through two functions that are little but prologue and epilogue.
//
// build: $CC $SRC -o tiny_leaf
#include "burn.h"

FRAME long leaf(long number) {
  SPIN(8);
  return number + 1;
}

FRAME long often(long a, long b, long c) { return leaf(a) * b + c; }

FRAME long seldom(long a, long b, long c) { return leaf(a) * b + c; }

int main(void) {
  long sum = 0;
  for (int round = 0; round < 20; round++) {
    FOR_MILLIS(75) for (int n = 0; n < 50000; n++) sum = often(sum, n, round);
    FOR_MILLIS(25) for (int n = 0; n < 50000; n++) sum = seldom(sum, n, round);
  }
  return 0;
}
