// Each `from_` function reaches code that burns CPU by jumps of one kind, or by what looks like them.
//
// build: $CC -shared -fPIC -DLIBRARY $SRC -o libtail.so
// build: $CC -shared -fPIC -DRELAY $SRC -L. -ltail -Wl,-rpath,'$ORIGIN' -o librelay.so
// build: link() { $CC $SRC -L. -ltail -lrelay -Wl,-rpath,'$ORIGIN' -freorder-blocks-and-partition "$@"; }
// build: link -o tail_calls
// build: link -g -fno-plt -o described
// build: link -gdwarf-4 -o described4
// build: ${CROSS}objcopy --only-keep-debug described4 described4.debug
// build: ${CROSS}strip described4
#include "burn.h"
#include <signal.h>

// Unlike BURN, it leaves a function without calls, so that only the jumps under test are in it.
#define WORK(name) FRAME void name(void) { SPIN(200000); }
#define REPEAT(name, call) FRAME void name(void) { FOR_MILLIS(150) call; }

void library_entry(void), library_work(void), relay(void), library_alias(void), library_ifunc(void);
void apply(void (*)(void));

#if defined(LIBRARY)

WORK(library_work)
FRAME void library_middle(void) { library_work(); }
FRAME void library_entry(void) { library_middle(); }

WORK(aliased)
void library_alias(void) __attribute__((alias("aliased")));

static WORK(implementation)
static void *resolver(void) { return implementation; }
void library_ifunc(void) __attribute__((ifunc("resolver")));

FRAME void apply(void (*callback)(void)) { callback(); }

#elif defined(RELAY)

FRAME void relay(void) { library_work(); }

#else

volatile int choice, sink;

WORK(work)
FRAME void second(void) { sink = 2, work(); }
FRAME void first(void) { sink = 1, second(); } // line of the jump
REPEAT(from_chain, first())

FRAME void left(void) { sink = 3, work(); }
FRAME void right(void) { sink = 4, work(); }
FRAME void fork_in_the_road(void) { choice ? left() : right(); }
REPEAT(from_fork, fork_in_the_road())

FRAME void dead_end(void) { sink = 5; }
FRAME void one_way(void) { choice ? dead_end() : second(); }
REPEAT(from_one_way, one_way())

FRAME void with_switch(void) {
  switch (choice) {
#define CASE(n) case n: sink = n * sink + 1, sink ^= n; break;
    CASE(1) CASE(2) CASE(3) CASE(4) CASE(5) CASE(6) CASE(7) CASE(8) CASE(9) CASE(10) CASE(11)
    CASE(12) CASE(13) CASE(14) CASE(15) CASE(16) CASE(17) CASE(18) CASE(19) CASE(20)
  }
  second();
}
REPEAT(from_switch, with_switch())

// The file holds one function in the variable, and the process another.
void (*pointer)(void) = left;
REPEAT(from_pointer, pointer())

FRAME __attribute__((cold)) void complain(void) { sink = 6; }
FRAME void with_cold_part(void) {
  if (!choice) {
    complain();
    SPIN(200000);
  }
  sink = 7;
}
REPEAT(from_cold, with_cold_part())

FRAME void to_library(void) { sink = 8, library_entry(); }
REPEAT(from_library, to_library())
REPEAT(from_relay, relay())
REPEAT(from_alias, library_alias())
REPEAT(from_ifunc, library_ifunc())
REPEAT(from_callback, apply(work))

FRAME void handler(int number) { work(); }
REPEAT(from_signal, raise(SIGUSR1))

int main(void) {
  pointer = right;
  signal(SIGUSR1, handler);
  from_chain(), from_fork(), from_one_way(), from_switch(), from_pointer(), from_cold();
  from_library(), from_relay(), from_alias(), from_ifunc(), from_callback(), from_signal();
  return 0;
}

#endif
