// Burns CPU 3:1 in two functions, with sleeps between, and prints the kernel's account of it.
//
// build: $CC $SRC -o ratio
#include "burn.h"
#include <unistd.h>

FRAME void three_parts(void) { BURN(75); }

FRAME void one_part(void) { BURN(25); }

int main(void) {
  for (int round = 0; round < 25; round++) {
    three_parts();
    one_part();
    usleep(20000);
  }
  printf("%f s by the kernel\n", cpu_micros() / 1e6);
  return 0;
}
