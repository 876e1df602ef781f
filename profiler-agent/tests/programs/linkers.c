// Loops over a library's function and over an ifunc. It is linked in every way that changes stubs.
// ARM64's guarded stubs are left out: with glibc, they crash on a processor that checks them.
//
// build: $CC -shared -fPIC -DLIBRARY $SRC -o libnext.so
// build: $CC -c -DLIBRARY $SRC -o next.o
// build: $CC -c -fPIE $SRC -o main.o
// build: for ld in bfd gold lld mold; do
// build:   mkdir $ld; ln -s $(command -v ${CROSS}ld.$ld || command -v ld.$ld) $ld/ld
// build:   link() { name=$1; shift; $CC -B$ld main.o "$@" -Wl,-rpath,'$ORIGIN' -o run-$ld-$name; }
// build:   link pie -pie -L. -lnext
// build:   link fixed -no-pie -L. -lnext
// build:   link now -pie -L. -lnext -Wl,-z,now
// build:   $CC -B$ld -static main.o next.o -o run-$ld-static
// build:   case $ARCH-$ld in
// build:     x86_64-bfd) link guard -L. -lnext -Wl,-z,ibtplt ;;
// build:     x86_64-lld) link guard -L. -lnext -Wl,-z,force-ibt 2>/dev/null ;;
// build:   esac
// build:   rm -r $ld
// build: done
#include "burn.h"

#ifdef LIBRARY

long next(long number) { return number + 1; }

#else

long next(long);

FRAME static long implementation(long number) { return number + 2; }
static void *resolver(void) { return implementation; }
long chosen(long) __attribute__((ifunc("resolver")));

// An emulator interrupts where a block of instructions ends, so a stub is as likely to be sampled as
// the block before it is slow. A real processor would hide the stub behind that work.
static volatile long ballast[6];
#define SLOWED(sum) (ballast[0]++, ballast[1]++, ballast[2]++, ballast[3]++, ballast[4]++, ballast[5]++, (sum))
#define CALL_OFTEN(function, sum)                                                         \
  if (getenv("PROFILER_TEST_GUEST")) {                                                    \
    FOR_MILLIS(250) for (int n = 0; n < 100000; n++) sum = function(SLOWED(sum));         \
  } else {                                                                                \
    FOR_MILLIS(250) for (int n = 0; n < 100000; n++) sum = function(sum);                 \
  }

FRAME long call_library(long sum) {
  CALL_OFTEN(next, sum)
  return sum;
}

FRAME long call_ifunc(long sum) {
  CALL_OFTEN(chosen, sum)
  return sum;
}

int main(void) { return call_ifunc(call_library(0)) == 0; }

#endif
