// Makes code come and go, in the folder that it is run in:
//
//   programs N             runs N copies of itself, each deleted afterwards
//   library PATH MILLIS    burns CPU in a library
//   generate N BYTES       generates N functions with names so long, calls the last, and sleeps
//   everything             all three in turn until SIGTERM, on a quarter of a CPU
//   burn MILLIS SECONDS    burns CPU, and then sleeps
//
// build: $CC -g -shared -fPIC -DLIBRARY $SRC -o libchurn.so
// build: $CC -g -fno-omit-frame-pointer $SRC -o churn
#include "burn.h"

#ifdef LIBRARY

FRAME void in_library(long millis) { BURN(millis); }

#else

#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/wait.h>
#include <unistd.h>

#include "loop.h"

#define CHECK(condition) ((condition) ? (void)0 : (perror(#condition), exit(1)))

// One in a hundred is too large for the profiler to copy, so it holds the file itself.
static void copy(const char *from, const char *to, long number) {
  int source = open(from, O_RDONLY), target = open(to, O_WRONLY | O_CREAT, 0755);
  CHECK(sendfile(target, source, NULL, 1 << 20) > 0);
  if (number % 100 == 0) CHECK(ftruncate(target, 3 << 20) == 0);
  close(source), close(target);
}

FRAME void run_program(long number, const char *millis) {
  char path[64];
  sprintf(path, "./program-%ld", number);
  copy("/proc/self/exe", path, number);
  if (fork() == 0) CHECK(execl(path, path, "burn", millis, "0", NULL) == 0);
  int status;
  CHECK(wait(&status) > 0 && status == 0 && unlink(path) == 0);
}

FRAME void run_library(const char *path, long millis) {
  void *library = dlopen(path, RTLD_NOW);
  CHECK(library);
  ((void (*)(long))dlsym(library, "in_library"))(millis);
  dlclose(library);
}

// Each function has an address that no other had, and takes the place of the one before.
FRAME Loop *generate(long number, int name_bytes) {
  static char *code;
  static FILE *map;
  char path[64];
  sprintf(path, "/tmp/perf-%d.map", getpid());
  if (map) munmap(code, 4096);
  else CHECK(map = fopen(path, "w"));
  code = place_loop((char *)(64L << 30) + number * 65536);
  fprintf(map, "%p %zx generated_%ld %0*d\n", code, sizeof LOOP, number, name_bytes, 0);
  fflush(map);
  return (Loop *)code;
}

FRAME void run_generated(Loop *loop, long millis) { FOR_MILLIS(millis) loop(100000); }

static long micros_with_children(void) {
  struct rusage used;
  getrusage(RUSAGE_CHILDREN, &used);
  return cpu_micros() + (used.ru_utime.tv_sec + used.ru_stime.tv_sec) * 1000000 +
         used.ru_utime.tv_usec + used.ru_stime.tv_usec;
}

static volatile sig_atomic_t ending;

static void end(int signal) { ending = signal; }

FRAME void everything(void) {
  signal(SIGTERM, end);
  for (long number = 1; !ending; number++) {
    long before = micros_with_children();
    run_program(number, "4");
    char path[64];
    sprintf(path, "./library-%ld.so", number);
    copy("libchurn.so", path, number);
    run_library(path, 4);
    unlink(path);
    for (int n = 0; n < 9; n++) generate(number * 10 + n, 400)(1000);
    run_generated(generate(number * 10 + 9, 400), 3);
    usleep(3 * (micros_with_children() - before));
  }
}

int main(int count, char **words) {
  (void)count;
  if (!strcmp(words[1], "programs")) {
    for (long number = atol(words[2]); number > 0; number--) run_program(number, "0");
  } else if (!strcmp(words[1], "library")) {
    run_library(words[2], atol(words[3]));
  } else if (!strcmp(words[1], "generate")) {
    long last = atol(words[2]);
    for (long number = 1; number < last; number++) generate(number, atoi(words[3]))(20000);
    run_generated(generate(last, 1), 100);
    pause();
  } else if (!strcmp(words[1], "everything")) {
    everything();
  } else {
    BURN(atol(words[2]));
    sleep(atoi(words[3]));
  }
  return 0;
}

#endif
