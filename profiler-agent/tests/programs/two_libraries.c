// A program that calls library X and library Y. Each folder has a Y that is harmed in one way.
//
// build: $CC -g -shared -fPIC -DWORK=x_work -DENTRY=x_entry $SRC -o libx.so
// build: $CC -g -shared -fPIC -DWORK=y_work -DENTRY=y_entry $SRC -o liby.so
// build: $CC -g $SRC -L. -lx -ly -o two_libraries
// build: garble() {
// build:   mkdir $1; cp liby.so $1
// build:   set -- $1 $(${CROSS}objdump -h liby.so | awk -v name=$2 '$2 == name { print $3, $6 }')
// build:   yes garbage | dd of=$1/liby.so bs=1 count=$((0x$2)) seek=$((0x$3)) conv=notrunc status=none
// build: }
// build: garble damaged-debug .debug_info
// build: garble damaged-lines .debug_line
// build: garble damaged-unwind .eh_frame
// build: garble damaged-index .eh_frame_hdr
// build: mkdir no-debug no-unwind
// build: ${CROSS}objcopy --strip-debug liby.so no-debug/liby.so
// build: bare="-fno-asynchronous-unwind-tables -fno-unwind-tables"
// build: $CC $bare -shared -fPIC -DWORK=y_work -DENTRY=y_entry $SRC -o no-unwind/liby.so
#include "burn.h"

#ifdef WORK

FRAME static void WORK(void) { BURN(250); }

FRAME void ENTRY(void) {
  WORK();
  KEEP;
}

#else

void x_entry(void), y_entry(void);

// With an argument, it first waits for its input to end.
int main(int count, char **words) {
  if (count > 1) READY, getchar();
  x_entry();
  y_entry();
  return 0;
}

#endif
