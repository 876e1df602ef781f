// Burns CPU in main > outer > inner for as many milliseconds as its argument says.
//
// build: $CC -g $SRC -o chain
// build: $CC -static $SRC -o static
// build: $CC -static-pie $SRC -o static-pie
// build: $CC -no-pie $SRC -o no-pie
// build: $CC -Wl,-z,separate-code $SRC -o separate-code
// build: $CC -g -fno-asynchronous-unwind-tables -fno-unwind-tables $SRC -o debug-frame
// build: case $ARCH in
// build:   aarch64) $CC -mbranch-protection=standard $SRC -o hardened ;;
// build:   x86_64) $CC -fcf-protection=full $SRC -o hardened ;;
// build: esac
#include "burn.h"

FRAME void inner(long millis) { BURN(millis); }

FRAME void outer(long millis) {
  inner(millis);
  KEEP;
}

int main(int count, char **words) {
  READY;
  outer(count > 1 ? atol(words[1]) : 400);
  return count > 2 ? atoi(words[2]) : 0;
}
