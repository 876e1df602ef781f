// Burns CPU under the C library's frames: in a comparison for qsort, in a signal handler, in a
// thread. Then it prints large numbers. The test builds it with musl too.
//
// build: $CC $SRC -o threaded_sort
#include <pthread.h>
#include <signal.h>

#include "burn.h"

FRAME int compare(const void *left, const void *right) {
  BURN(300);
  return *(const int *)left - *(const int *)right;
}

FRAME void handler(int signal) {
  int numbers[] = {signal, 0};
  qsort(numbers, 2, sizeof *numbers, compare);
  KEEP;
}

FRAME void *second_thread(void *unused) {
  raise(SIGUSR1);
  return unused;
}

FRAME void print_numbers(void) {
  char text[8000];
  FOR_MILLIS(300) snprintf(text, sizeof text, "%.3000Lf", 1e4000L / 7);
}

int main(void) {
  pthread_t thread;
  signal(SIGUSR1, handler);
  pthread_create(&thread, NULL, second_thread, NULL);
  pthread_join(thread, NULL);
  print_numbers();
  return 0;
}
