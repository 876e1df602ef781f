// One inlined loop, in a scalar and a vectorized build.
//
// build: $CC -g -fno-tree-vectorize $SRC -o scalar
// build: $CC -g -O3 $SRC -o vector
#include "burn.h"

#define COUNT 1024

float left[COUNT], right[COUNT];

static inline void blend(void) {
  for (int i = 0; i < COUNT; i++) {               // first line
    float x = left[i];
    right[i] = ((x * x + 2) * x + 3) * x + 4 * x; // hot line
  }
}

FRAME void render(void) {
  for (int round = 0; round < 1000; round++) {
    blend(); // calling line
    KEEP;
  }
}

int main(void) {
  FOR_MILLIS(600) render();
  return 0;
}
