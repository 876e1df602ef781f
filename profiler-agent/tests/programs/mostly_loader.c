// Does so little that most of its time goes to starting it.
//
// build: $CC -Wl,-z,separate-code -Wl,--no-as-needed $SRC -lm -lstdc++ -o mostly_loader
#include "burn.h"

FRAME void own_work(void) { SPIN(200000); }

int main(void) {
  own_work();
  return 0;
}
