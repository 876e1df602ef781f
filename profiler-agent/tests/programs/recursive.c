// Direct and mutual recursion, and own code that is called back by a library.
//
// build: $CC -g $SRC -o recursive
#include "burn.h"

FRAME void odd(int depth);

FRAME void leaf(void) { SPIN(300000); }

FRAME void even(int depth) {
  SPIN(30000);
  depth ? odd(depth - 1) : leaf();
  KEEP;
}

FRAME void odd(int depth) {
  even(depth - 1);
  KEEP;
}

FRAME void descend(int depth) {
  depth ? descend(depth - 1) : leaf();
  KEEP;
}

FRAME int compare(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }

FRAME void sort(void) {
  static int numbers[4096];
  for (int i = 0; i < 4096; i++) numbers[i] = i * 7919 % 4099;
  qsort(numbers, 4096, sizeof *numbers, compare); // library call
  KEEP;
}

int main(void) {
  FOR_MILLIS(200) even(8);
  FOR_MILLIS(200) descend(5);
  FOR_MILLIS(300) sort();
  return 0;
}
