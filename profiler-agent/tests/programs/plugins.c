// Loads and unloads two libraries by turns. Each lands where the other was.
//
// build: $CC $SRC -o plugins
#include "burn.h"
#include <dlfcn.h>

static void *first_address;

static inline __attribute__((always_inline)) void run(const char *path, long millis) {
  void *library = dlopen(path, RTLD_NOW);
  void (**entry)(long) = dlsym(library, "entry");
  if (!first_address) first_address = entry;
  if (entry != first_address) exit(3);
  (*entry)(millis);
  dlclose(library);
}

FRAME void run_alpha(const char *path, long millis) { run(path, millis); }

FRAME void run_omega(const char *path, long millis) { run(path, millis); }

int main(int count, char **words) {
  (void)count;
  for (int round = 0; round < 8; round++) {
    run_alpha(words[1], 50);
    run_omega(words[2], 50);
  }
  return 0;
}
