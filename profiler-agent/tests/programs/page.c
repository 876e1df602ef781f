// Runs without end, with every kind of frame that the page draws, under names that are markup.
// With an argument, it takes a new path for every sample instead, which makes a huge tree.
//
// build: $CC -c -DODD $SRC -o odd.o
// build: ${CROSS}objcopy --redefine-sym 'odd=</script><img src=x onerror=alert(1)>"&amp;' odd.o
// build: $CC -g -pthread $SRC odd.o -o page
#include "burn.h"

#ifdef ODD

static FRAME void odd(void) { SPIN(400000); }
void (*hostile)(void) = odd;

#else

#include <fcntl.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <unistd.h>

extern void (*hostile)(void);
static volatile int sink;

static inline __attribute__((always_inline)) void checksum(void) { SPIN(400000); }
FRAME void parse(void) { checksum(); }
FRAME void landing(void) { SPIN(400000); }
FRAME void jumper(void) { sink = 1, landing(); }

FRAME void read_zeros(int file) {
  static char zeros[1 << 20];
  sink = read(file, zeros, sizeof zeros);
}

FRAME void descend(int depth) {
  if (depth) descend(depth - 1);
  else FOR_MILLIS(3) SPIN(100000);
  KEEP;
}

FRAME void *second_thread(void *unused) {
  prctl(PR_SET_NAME, "<b>\"\\\n\u202e</b>");
  for (;;) {
    FOR_MILLIS(20) hostile();
    FOR_MILLIS(5) parse();
    usleep(75000);
  }
  return unused;
}

static void wander(int depth);
#define STEP(name) FRAME void name(int depth) { wander(depth); KEEP; }
STEP(north) STEP(south)

static inline __attribute__((always_inline)) void wander(int depth) {
  if (depth == 0) landing();
  else if (random() & 1) north(depth - 1);
  else south(depth - 1);
}

int main(int count, char **words) {
  (void)words;
  READY;
  while (count > 1) north(150);
  pthread_t thread;
  pthread_create(&thread, NULL, second_thread, NULL);
  for (int zeros = open("/dev/zero", O_RDONLY);;) {
    FOR_MILLIS(30) parse();
    FOR_MILLIS(10) jumper();
    FOR_MILLIS(10) read_zeros(zeros);
    descend(1100);
    usleep(50000);
  }
}

#endif
