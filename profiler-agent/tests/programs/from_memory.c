// Runs a copy of a program that exists only in a memfd.
//
// build: $CC $SRC -o from_memory
#include "burn.h"
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <unistd.h>

int main(int count, char **words, char **environment) {
  (void)count;
  int copy = memfd_create("copy", MFD_CLOEXEC);
  sendfile(copy, open(words[1], O_RDONLY), NULL, 1 << 30);
  return fexecve(copy, words + 1, environment);
}
