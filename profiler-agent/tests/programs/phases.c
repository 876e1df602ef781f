// Burns CPU in two functions by turns, for as many seconds of the clock each as its argument says.
//
// build: $CC $SRC -o phases
#include "burn.h"

FRAME void ebb(void) { BURN(5); }

FRAME void flow(void) { BURN(5); }

int main(int count, char **words) {
  (void)count;
  READY;
  for (;;) {
    if (time(NULL) / atoi(words[1]) % 2) ebb();
    else flow();
  }
}
