// Loads a BPF program named after its argument, and burns CPU in it.
//
// build: $CC $SRC -o late_bpf
#include "burn.h"
#include <linux/bpf.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(int count, char **words) {
  (void)count;
  struct bpf_insn code[] = {
      {.code = BPF_ALU64 | BPF_MOV | BPF_K, .imm = 2000},
      {.code = BPF_ALU64 | BPF_SUB | BPF_K, .imm = 1},
      {.code = BPF_JMP | BPF_JNE | BPF_K, .off = -2},
      {.code = BPF_JMP | BPF_EXIT},
  };
  union bpf_attr load, run;
  memset(&load, 0, sizeof load);
  load.prog_type = BPF_PROG_TYPE_SOCKET_FILTER;
  load.insn_cnt = sizeof code / sizeof *code;
  load.insns = (unsigned long)code;
  load.license = (unsigned long)"MIT";
  strncpy(load.prog_name, words[1], sizeof load.prog_name - 1);

  static char packet[64];
  memset(&run, 0, sizeof run);
  run.test.prog_fd = syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof load);
  run.test.data_in = (unsigned long)packet;
  run.test.data_size_in = sizeof packet;
  run.test.repeat = 1000;
  FOR_MILLIS(400) {
    union bpf_attr once = run;
    if (syscall(SYS_bpf, BPF_PROG_TEST_RUN, &once, sizeof once)) return 1;
  }
  // The program is unloaded at exit, which may be long before the profile is written.
  usleep(100000);
  return 0;
}
