// Generated code: a loop that keeps a frame pointer.
#pragma once

#include <string.h>
#include <sys/mman.h>

#if defined(__x86_64__)
// push rbp; mov rbp, rsp; 1: dec rdi; jnz 1b; pop rbp; ret
static const unsigned char LOOP[] = {0x55, 0x48, 0x89, 0xe5, 0x48, 0xff, 0xcf, 0x75, 0xfb, 0x5d, 0xc3};
#else
// stp fp, lr, [sp, -16]!; mov fp, sp; 1: subs x0, x0, 1; b.ne 1b; ldp fp, lr, [sp], 16; ret
static const unsigned LOOP[] = {0xa9bf7bfd, 0x910003fd, 0xf1000400, 0x54ffffe1, 0xa8c17bfd, 0xd65f03c0};
#endif

typedef void Loop(long);

// Puts it in a page of its own, at `hint` if that is free.
static inline char *place_loop(void *hint) {
  char *code = mmap(hint, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  memcpy(code, LOOP, sizeof LOOP);
  __builtin___clear_cache(code, code + sizeof LOOP);
  return code;
}
