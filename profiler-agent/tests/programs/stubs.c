// Calls a function that does nothing through the PLT, and then reads the clock through the vDSO.
//
// build: $CC -DLIBRARY -shared -fPIC $SRC -o libnothing.so
// build: LINK="$SRC -L. -lnothing -Wl,-rpath,\$ORIGIN"
// build: $CC $LINK -o bfd
// build: $CC $LINK -fuse-ld=gold -o gold
// build: clang --target=$ARCH-linux-gnu -O2 -fuse-ld=lld $LINK -o lld
// build: clang --target=$ARCH-linux-gnu -O2 -fuse-ld=mold $LINK -o mold
#include "burn.h"

#ifdef LIBRARY
void nothing(void) {}
#else
void nothing(void);

FRAME void call_stub(void) {
  for (int n = 0; n < 300000; n++) nothing();
}

FRAME void read_clock(void) {
  struct timespec now;
  for (int n = 0; n < 2000; n++) clock_gettime(CLOCK_MONOTONIC, &now);
}

int main(void) {
  FOR_MILLIS(700) call_stub();
  FOR_MILLIS(700) read_clock();
}
#endif
