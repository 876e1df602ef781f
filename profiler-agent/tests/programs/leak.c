// Leaks so many MiB from one function, beside another that reuses its memory and a third that writes.
// build: $CC $SRC -o leak
#include "burn.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MIB = 1 << 20, PIECE = 16 << 10 };

static void *volatile sink;

FRAME void leak(void) {
  for (int n = 0; n < MIB / PIECE; n++) sink = memset(malloc(PIECE), 1, PIECE);
}

FRAME void reuse(void) {
  for (int n = 0; n < 1000; n++) free(sink = memset(malloc(PIECE), 1, PIECE));
}

// The kernel may serve this in pages of 2 MiB, each of which is one fault.
FRAME void fill_large_pages(long bytes) {
  char *start = mmap(0, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  madvise(start, bytes, MADV_HUGEPAGE);
  sink = memset(start, 1, bytes);
}

FRAME void write_often(int file) {
  for (int n = 0; n < 1000; n++)
    if (write(file, "", 1) != 1) abort();
}

int main(int count, char **words) {
  int null = open("/dev/null", O_WRONLY), size = atoi(words[1]);
  for (int n = 0; n < size; n++) {
    leak();
    reuse();
    write_often(null);
  }
  fill_large_pages((long)size * MIB / 2);
  return count != 2;
}
