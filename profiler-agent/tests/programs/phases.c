// Burns CPU in two functions by turns. Its arguments are the seconds of the clock that a turn
// takes, and how deep the stack is.
//
// build: $CC $SRC -o phases
#include "burn.h"

FRAME void ebb(void) { BURN(5); }

FRAME void flow(void) { BURN(5); }

FRAME void descend(int seconds, int depth) {
  if (depth > 1) descend(seconds, depth - 1);
  else if (time(NULL) / seconds % 2) ebb();
  else flow();
  KEEP;
}

int main(int count, char **words) {
  (void)count;
  READY;
  for (;;) descend(atoi(words[1]), atoi(words[2]));
}
