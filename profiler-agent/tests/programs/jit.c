// Generates a loop that keeps a frame pointer, and names it in a perf map in the way that it is told.
// build: $CC -fno-omit-frame-pointer $SRC -o jit
#include "burn.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#if defined(__x86_64__)
// push rbp; mov rbp, rsp; 1: dec rdi; jnz 1b; pop rbp; ret
static const unsigned char LOOP[] = {0x55, 0x48, 0x89, 0xe5, 0x48, 0xff, 0xcf, 0x75, 0xfb, 0x5d, 0xc3};
#else
// stp fp, lr, [sp, -16]!; mov fp, sp; 1: subs x0, x0, 1; b.ne 1b; ldp fp, lr, [sp], 16; ret
static const unsigned LOOP[] = {0xa9bf7bfd, 0x910003fd, 0xf1000400, 0x54ffffe1, 0xa8c17bfd, 0xd65f03c0};
#endif

typedef void Loop(long);

FRAME void before(Loop *loop) { FOR_MILLIS(400) loop(1000000); }
FRAME void after(Loop *loop) { FOR_MILLIS(400) loop(1000000); }

int main(int count, char **words) {
  char *code = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  memcpy(code, LOOP, sizeof LOOP);
  __builtin___clear_cache(code, code + sizeof LOOP);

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
