// Burns CPU under names that would break a careless format. Its argument is a secret, which it
// also keeps on its stack.
//
// build: $CC $SRC -o odd_names
#include "burn.h"
#include <string.h>
#include <sys/prctl.h>

FRAME void work(const char *name) {
  prctl(PR_SET_NAME, name);
  BURN(150);
}

int main(int count, char **words) {
  char secret[4096];
  for (int at = 0; count > 1 && at + 64 < 4096; at += 64) strncpy(secret + at, words[1], 63);
  __asm__ volatile("" : : "r"(secret) : "memory");
  work("a\nb;c\"d' 7");
  work("<script>&\033[2J");
  work("half \xe2\x82");
  return 0;
}
