// Burns CPU in a signal handler: on the same stack, or with an argument on an alternate one.
//
// build: $CC $SRC -o signals
// build: $CC -static $SRC -o static
#include "burn.h"
#include <signal.h>
#include <sys/time.h>

static volatile sig_atomic_t is_done;

FRAME void in_handler(void) { BURN(1500); }

FRAME void handler(int signal) {
  in_handler();
  is_done = signal;
}

// A leaf with no frame, whose return address is still in the link register on ARM64.
FRAME void interrupted(void) {
  while (!is_done) continue;
}

FRAME void waiting(void) {
  interrupted();
  KEEP;
}

int main(int count, char **words) {
  (void)words;
  stack_t alternate = {.ss_sp = malloc(1 << 20), .ss_size = 1 << 20};
  sigaltstack(&alternate, NULL);
  struct sigaction action = {.sa_handler = handler, .sa_flags = count > 1 ? SA_ONSTACK : 0};
  sigaction(SIGVTALRM, &action, NULL);
  setitimer(ITIMER_VIRTUAL, &(struct itimerval){.it_value.tv_usec = 30000}, NULL);
  waiting();
  return 0;
}
