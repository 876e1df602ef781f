// A 32-bit program that needs no C library, and runs until it is killed. ARM64's assembler knows
// no 32-bit code, so clang builds it.
//
// build: case $ARCH in x86_64) target=i386-linux-gnu ;; aarch64) target=armv7-linux-gnueabi ;; esac
// build: clang -target $target -O2 -nostdlib -static -fuse-ld=lld $SRC -o bits32

__attribute__((noinline)) void spin(void) {
  for (;;) __asm__ volatile("");
}

void _start(void) { spin(); }
