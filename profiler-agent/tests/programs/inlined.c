// Spends its time in a static function that is inlined into its caller.
//
// build: $CC -g $SRC -o inlined
#include "burn.h"

static void checksum(void) {
  SPIN(1000000); // hot line
}

FRAME void parse(void) {
  FOR_MILLIS(400) checksum(); // calling line
}

int main(void) {
  parse();
  return 0;
}
