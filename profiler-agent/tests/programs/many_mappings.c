// Runs code in more executable mappings than the kernel's table of a process holds.
//
// build: $CC -shared -fPIC -DLIBRARY $SRC -o libstep.so
// build: $CC $SRC -o many_mappings
#include "burn.h"
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#ifdef LIBRARY

FRAME void step(void) { SPIN(50000); }

#else

#define COPIES 1500

int main(int count, char **words) {
  (void)count;
  Dl_info library;
  char *step = dlsym(dlopen(words[1], RTLD_NOW), "step");
  dladdr(step, &library);
  int file = open(words[1], O_RDONLY);
  struct stat status;
  fstat(file, &status);
  static char *copies[COPIES];
  for (int n = 0; n < COPIES; n++) {
    copies[n] = mmap(NULL, status.st_size, PROT_READ | PROT_EXEC, MAP_PRIVATE, file, 0);
  }
  FOR_MILLIS(2000) for (int n = 0; n < COPIES; n++) {
    ((void (*)(void))(copies[n] + (step - (char *)library.dli_fbase)))();
  }
  return 0;
}

#endif
