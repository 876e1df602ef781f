// Two threads, each busy in its own system call.
//
// build: $CC -pthread $SRC -o syscalls
#include "burn.h"
#include <fcntl.h>
#include <pthread.h>
#include <sys/random.h>
#include <unistd.h>

static char zeros[1 << 20], noise[1 << 16];

FRAME void read_zeros(void) {
  int device = open("/dev/zero", O_RDONLY);
  FOR_MILLIS(500) if (read(device, zeros, sizeof zeros) < 0) exit(1);
}

FRAME void draw_noise(void) {
  FOR_MILLIS(500) if (getrandom(noise, sizeof noise, GRND_INSECURE) < 0) exit(1);
}

FRAME void *second_thread(void *unused) {
  draw_noise();
  return unused;
}

int main(void) {
  pthread_t thread;
  pthread_create(&thread, NULL, second_thread, NULL);
  read_zeros();
  return pthread_join(thread, NULL);
}
