// Threads that compute, sleep and wait. It prints the microseconds that each part really took.
// build: $CC -pthread $SRC -o waits
#include "burn.h"

#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static long now_micros(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000L + now.tv_nsec / 1000;
}

#define TIMED(sum, call) (sum -= now_micros(), call, sum += now_micros())

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static sem_t wanted, held, asked;
static int there[2], back[2];

FRAME void compute(void) {
  for (long end = now_micros() + 30000; now_micros() < end;) SPIN(20000);
}

FRAME void nap(void) {
  usleep(50000);
  KEEP;
}

FRAME void wait_for_lock(void) {
  sem_post(&asked);
  pthread_mutex_lock(&lock);
  pthread_mutex_unlock(&lock);
  KEEP;
}

FRAME void *hold_lock(void *none) {
  for (;;) {
    sem_wait(&wanted);
    pthread_mutex_lock(&lock);
    sem_post(&held);
    sem_wait(&asked);
    usleep(20000);
    pthread_mutex_unlock(&lock);
  }
  return none;
}

FRAME void cycle(void) {
  pthread_t holder;
  pthread_create(&holder, 0, hold_lock, 0);
  long computed = 0, slept = 0, waited = 0;
  for (int n = 0; n < 20; n++) {
    sem_post(&wanted);
    TIMED(computed, compute());
    TIMED(slept, nap());
    sem_wait(&held);
    TIMED(waited, wait_for_lock());
  }
  fprintf(stderr, "%ld in compute, %ld in nap, %ld in wait_for_lock\n", computed, slept, waited);
}

FRAME void *echo(void *none) {
  for (char byte; read(there[0], &byte, 1) == 1 && write(back[1], &byte, 1) == 1;) {}
  return none;
}

FRAME void exchange(void) {
  char byte = 0;
  for (long end = now_micros() + 2000000; now_micros() < end;)
    if (write(there[1], &byte, 1) != 1 || read(back[0], &byte, 1) != 1) abort();
}

// Tens of thousands of switches a second.
FRAME void chatter(void) {
  pthread_t other;
  if (pipe(there) || pipe(back)) abort();
  pthread_create(&other, 0, echo, 0);
  long exchanged = 0;
  TIMED(exchanged, exchange());
  fprintf(stderr, "%ld in exchange\n", exchanged);
}

FRAME void *contend(void *none) {
  BURN(500);
  return none;
}

// Two threads on one CPU.
FRAME void crowd(void) {
  cpu_set_t one;
  CPU_ZERO(&one);
  CPU_SET(sched_getcpu(), &one);
  sched_setaffinity(0, sizeof one, &one);
  pthread_t other;
  pthread_create(&other, 0, contend, 0);
  contend(0);
  pthread_join(other, 0);
}

FRAME void hibernate(void) {
  READY;
  pause();
  KEEP;
}

FRAME void touch(void) {
  size_t bytes = 1 << 20;
  munmap(memset(mmap(0, bytes, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1, bytes), bytes);
  KEEP;
}

FRAME void serve(void) {
  READY;
  for (;;) compute(), nap(), touch();
}

int main(int count, char **words) {
  if (!strcmp(words[1], "cycle")) cycle();
  if (!strcmp(words[1], "chatter")) chatter();
  if (!strcmp(words[1], "crowd")) crowd();
  if (!strcmp(words[1], "hibernate")) hibernate();
  if (!strcmp(words[1], "serve")) serve();
  return count != 2;
}
