// Stops its parent, the profiler, and replaces one library with another after so many other mappings
// that perf's ring has no room to tell of that.
//
// build: $CC $SRC -o overflow
#define _GNU_SOURCE
#include "burn.h"
#include <dlfcn.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

FRAME void run_alpha(void (**entry)(long)) {
  (*entry)(200);
  sched_yield();
}

FRAME void run_omega(void (**entry)(long)) {
  (*entry)(200);
  kill(getppid(), SIGCONT);
  (*entry)(200);
  sched_yield();
}

int main(int count, char **words) {
  (void)count;
  // Each CPU has its own ring.
  cpu_set_t one = {0};
  CPU_SET(sched_getcpu(), &one);
  sched_setaffinity(0, sizeof one, &one);

  void *library = dlopen(words[1], RTLD_NOW);
  run_alpha(dlsym(library, "entry"));
  kill(getppid(), SIGSTOP);
  for (int n = 0; n < 10000; n++)
    munmap(mmap(0, 1, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1);
  dlclose(library);
  run_omega(dlsym(dlopen(words[2], RTLD_NOW), "entry"));
  return 0;
}
