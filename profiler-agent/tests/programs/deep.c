// Burns CPU at the depth that its argument says, with frames of the size that its second says.
//
// build: $CC $SRC -o deep
#include "burn.h"

FRAME void bottom(void) { BURN(3000); }

FRAME void descend(int depth, int bytes) {
  volatile char *room = __builtin_alloca(bytes);
  room[0] = 1;
  if (depth > 1) descend(depth - 1, bytes);
  else bottom();
  KEEP;
}

int main(int count, char **words) {
  (void)count;
  descend(atoi(words[1]), atoi(words[2]));
  return 0;
}
