# Runs inside gdb. For each line on standard input, it lets the process run until SIGSTOP, and
# prints every thread's registers and physical frames as one line of JSON.
import json
import sys

import gdb

X86_64 = "r15 r14 r13 r12 rbp rbx r11 r10 r9 r8 rax rcx rdx rsi rdi orig_rax rip cs eflags rsp ss"
AARCH64 = " ".join(f"x{n}" for n in range(31)) + " sp pc cpsr"


def registers(frame):
    """In the order of the kernel's pt_regs."""
    names = AARCH64 if frame.architecture().name() == "aarch64" else X86_64
    return [int(frame.read_register(name)) % 2**64 for name in names.split()]


def frames(frame):
    found = []
    is_interrupted = True
    try:
        while frame is not None and len(found) < 1024:
            if frame.type() not in (gdb.INLINE_FRAME, gdb.TAILCALL_FRAME):
                is_signal = frame.type() == gdb.SIGTRAMP_FRAME
                is_call = not is_interrupted and not is_signal
                found.append({"pc": frame.pc(), "is_call": is_call, "name": frame.name() or ""})
                is_interrupted = is_signal
            frame = frame.older()
    except gdb.error:
        pass  # Its backtrace ends here.
    return found


def describe(thread):
    thread.switch()
    leaf = gdb.newest_frame()
    return {"registers": registers(leaf), "frames": frames(leaf)}


for setting in [
    "set backtrace past-main on",
    "set backtrace past-entry on",
    "set print thread-events off",
    "set print frame-arguments none",
    "handle all nostop noprint pass",
    "handle SIGSTOP stop nopass",
]:
    gdb.execute(setting, to_string=True)

print("@attached", flush=True)
for _ in sys.stdin:
    gdb.execute("continue", to_string=True)
    print("@" + json.dumps([describe(t) for t in gdb.selected_inferior().threads()]), flush=True)
