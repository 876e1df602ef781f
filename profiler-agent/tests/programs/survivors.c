// Work that outlives what started it: the parent process, or with an argument the first thread.
// It starts when its input ends.
//
// build: $CC -pthread $SRC -o survivors
#include "burn.h"
#include <pthread.h>
#include <unistd.h>

FRAME void survive(void) { BURN(400); }

FRAME void *second_thread(void *unused) {
  READY;
  getchar();
  survive();
  return unused;
}

int main(int count, char **words) {
  (void)words;
  if (count > 1) {
    pthread_t thread;
    pthread_create(&thread, NULL, second_thread, NULL);
    pthread_exit(NULL);
  }
  if (fork() == 0) {
    usleep(50000);
    survive();
  }
  return 0;
}
