// Generates a loop that keeps a frame pointer, and names it in a perf map in the way that it is told.
// build: $CC -fno-omit-frame-pointer $SRC -o jit
#include "burn.h"
#include "loop.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

FRAME void before(Loop *loop) { FOR_MILLIS(400) loop(1000000); }
FRAME void after(Loop *loop) { FOR_MILLIS(400) loop(1000000); }

int main(int count, char **words) {
  char *code = place_loop(NULL);
  char path[64];
  sprintf(path, "/tmp/perf-%d.map", getpid());
  const char *way = words[1];
  FILE *map = fopen(count > 2 ? words[2] : path, "w");
  fprintf(map, "%p 0x%zx first code\n", code, sizeof LOOP);
  fflush(map);
  if (!strcmp(way, "foreign") && chown(path, 65534, 65534)) return 1;
  if (!strcmp(way, "fifo") && mkfifo(path, 0600)) return 1;
  if (!strcmp(way, "link") && symlink(words[2], path)) return 1;
  if (!strcmp(way, "link") && (mkdir("tmp", 0700) || rename(path, path + 1) || chroot("."))) return 1;
  before((Loop *)code);

  // The profiler reads the map when it takes in a batch of samples, which it does every second.
  sleep(2);
  fprintf(map, "%lx %zx second code\n%lx 1000 to", (long)code, sizeof LOOP, (long)code);
  fflush(map);
  after((Loop *)code);
  unlink(path);
}
