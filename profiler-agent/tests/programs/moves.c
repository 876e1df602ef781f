// Burns CPU, moves into the cgroup after.service in the slice that it is given, and burns more.
//
// build: $CC -g $SRC -o moves
#include "burn.h"

#include <sys/stat.h>
#include <unistd.h>

FRAME void burn_before(void) { BURN(200); }

FRAME void burn_after(void) { BURN(200); }

int main(int count, char **words) {
  burn_before();
  if (count < 2 || chdir(words[1]) || mkdir("after.service", 0755)) return 1;
  FILE *members = fopen("after.service/cgroup.procs", "w");
  if (!members || fputs("0", members) < 0 || fclose(members)) return 1;
  burn_after();
  return 0;
}
