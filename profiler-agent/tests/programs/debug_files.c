// One program, with its debug data stored in each way. Only DWARF knows of `checksum`.
//
// build: cp $SRC source.c; CC="$CC -g -I${SRC%/*}"; OBJCOPY=${CROSS}objcopy
// build: $CC source.c -o plain
// build: $CC source.c -DOTHER -o other
// build: $OBJCOPY --compress-debug-sections=zlib plain zlib
// build: $OBJCOPY --compress-debug-sections=zlib-gnu plain zlib-gnu
// build: $OBJCOPY --compress-debug-sections=zstd plain zstd
// build: $OBJCOPY --strip-all plain stripped
// build: $OBJCOPY --only-keep-debug --compress-debug-sections plain plain.debug
// build: $OBJCOPY --only-keep-debug other other.debug
// build: $OBJCOPY --strip-debug --add-gnu-debuglink=plain.debug plain linked
// build: $CC source.c -static -o static
// build: $OBJCOPY --only-keep-debug static static.debug
// build: $OBJCOPY --strip-all --add-gnu-debuglink=static.debug static static
// build: $CC source.c -Wl,--build-id=none -o no-id
// build: $OBJCOPY --only-keep-debug no-id no-id.debug
// build: $OBJCOPY --strip-debug --add-gnu-debuglink=no-id.debug no-id
// build: $OBJCOPY --only-keep-debug plain mini.symbols; $OBJCOPY --strip-debug mini.symbols; xz mini.symbols
// build: $OBJCOPY --add-section .gnu_debugdata=mini.symbols.xz stripped mini
// build: cp plain dwz; cp other dwz.twin; dwz -m dwz.common -M dwz.common dwz dwz.twin
// build: cp plain dwz5; cp other dwz5.twin; dwz -5 -m dwz5.common -M dwz5.common dwz5 dwz5.twin
// build: $OBJCOPY --compress-debug-sections dwz dwz-zlib
// build: for version in 4 5; do
// build:   split="-gdwarf-$version -gsplit-dwarf -fdebug-prefix-map=$PWD=/gone -c source.c"
// build:   $CC $split -DMAIN_ONLY -o main$version.o; $CC $split -DPARSE_ONLY -o parse$version.o
// build:   $CC main$version.o parse$version.o -o dwo$version
// build:   $CC main$version.o parse$version.o -o dwp$version
// build: done
// build: ${CROSS}dwp -o dwp4.dwp main4.dwo parse4.dwo
// build: llvm-dwp -o dwp5.dwp main5.dwo parse5.dwo
#include "burn.h"

void parse(void);

#ifndef MAIN_ONLY

static inline __attribute__((always_inline)) void checksum(void) {
  SPIN(200000); // hot line
}

FRAME void parse(void) {
  FOR_MILLIS(350) checksum(); // calling line
}

#endif
#ifndef PARSE_ONLY

static inline __attribute__((always_inline)) void load(void) { parse(); }

#ifdef OTHER
FRAME void only_in_the_other_build(void) { BURN(1); }
#endif

// With an argument, it runs until it is killed.
int main(int count, char **words) {
  if (count > 1) READY;
  do load();
  while (count > 1);
  return 0;
}

#endif
