// Programs and libraries that differ in their names and their frames, but not in their addresses.
// A program burns CPU for as many milliseconds as its first argument says, then runs the others.
//
// build: for twin in alpha:8 omega:104; do
// build:   flags="-DENTRY=${twin%:*}_entry -DWORK=${twin%:*}_work -DROOM=${twin#*:}"
// build:   $CC $flags -no-pie $SRC -o ${twin%:*}
// build:   $CC $flags -shared -fPIC $SRC -o lib${twin%:*}.so
// build:   $CC $flags -shared -fPIC -Wl,--build-id=none $SRC -o lib${twin%:*}-no-id.so
// build: done
#include "burn.h"
#include <unistd.h>

FRAME static void WORK(long millis) {
  volatile char room[ROOM];
  room[0] = 1;
  BURN(millis);
  room[0]++;
}

FRAME void ENTRY(long millis) {
  WORK(millis);
  KEEP;
}

void (*const entry)(long) = ENTRY;

int main(int count, char **words) {
  if (getenv("SAY_READY")) READY;
  ENTRY(atol(words[1]));
  return count > 2 ? execv(words[2], words + 2) : 0;
}
