// Spends a fifth of each cycle in one function. Its arguments are the cycles a second, where in
// the cycle that fifth starts (in percent), and the number of cycles.
//
// build: $CC $SRC -o lockstep
#include "burn.h"

static inline __attribute__((always_inline)) long now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000000000L + time.tv_nsec;
}

FRAME void one_fifth(long until) { while (now() < until) SPIN(200); }

FRAME void four_fifths(long until) { while (now() < until) SPIN(200); }

int main(int count, char **words) {
  (void)count;
  long cycle = 1000000000L / atol(words[1]);
  long start = now() / cycle * cycle + cycle * atol(words[2]) / 100;
  for (long left = atol(words[3]); left > 0; left--, start += cycle) {
    // Catching up on cycles missed while preempted would split the time evenly.
    start += (now() - start) / cycle * cycle;
    one_fifth(start + cycle / 5);
    four_fifths(start + cycle);
  }
  return 0;
}
