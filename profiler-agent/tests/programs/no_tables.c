// Burns CPU in frames of many shapes, in builds that have no unwind data at all.
//
// build: BARE="-fno-asynchronous-unwind-tables -fno-unwind-tables -fstack-clash-protection $SRC"
// build: $CC $BARE -o no_tables
// build: $CC $BARE -fno-omit-frame-pointer -o frame-pointers
// build: $CC $BARE -Os -o small
// build: $CC $BARE -O0 -o unoptimized
// build: $CC $BARE -static -o static
// build: $CC $BARE -s -o stripped
// build: $CC $SRC -o removed
// build: ${CROSS}objcopy -R .eh_frame -R .eh_frame_hdr removed
// build: clang --target=$ARCH-linux-gnu -O2 -w -fuse-ld=lld $BARE -o clang-lld
// build: case $ARCH in
// build:   aarch64) $CC $BARE -mbranch-protection=standard -o hardened ;;
// build:   x86_64) $CC $BARE -fcf-protection=full -o hardened ;;
// build: esac
#include <alloca.h>

#include "burn.h"

#define USE(pointer) __asm__ volatile("" : : "r"(pointer) : "memory")

volatile int choice = 3;

FRAME void leaf(void) { SPIN(200000); }

FRAME __attribute__((cold)) void rare(void) { KEEP; }

// The compiler takes the branch for one that is never run, and moves it far away.
FRAME void cold_part(void) {
  if (choice == 3) {
    rare();
    leaf();
  }
  KEEP;
}

FRAME void jump_table(void) {
  switch (choice) {
    case 0: puts("zero"); break;
    case 1: putchar('1'); break;
    case 2: srand(2); break;
    case 3: cold_part(); break;
    case 4: fflush(stdout); break;
    case 5: perror("five"); break;
    case 6: abort();
    case 7: choice = rand(); break;
  }
  KEEP;
}

FRAME void huge(void) {
  char bytes[40000];
  USE(bytes);
  jump_table();
  USE(bytes);
}

FRAME void realigned(void) {
  _Alignas(128) char aligned[128];
  char *more = alloca(choice * 100);
  USE(aligned);
  USE(more);
  huge();
  USE(more);
}

FRAME __attribute__((noreturn)) void never_returns(void) {
  FOR_MILLIS(700) realigned();
  exit(0);
}

int main(void) { never_returns(); }
