//! Rules from x86-64 machine code alone.

use profiler_inspect::Machine::X86_64;

use crate::support::listing::check;

#[test]
fn function_without_frame_pointer_is_proven_by_its_return() {
    let listing = "
        53       | push rbx    | sp+8
        4883ec20 | sub rsp, 32 | sp+16
        ffd0     | call rax    | sp+48
        4883c420 | add rsp, 32 | sp+48
        5b       | pop rbx     | sp+16
        c3       | ret         | sp+8";
    check(X86_64, listing);
}

#[test]
fn alloca_turns_to_the_frame_pointer() {
    let listing = "
        55     | push rbp     | sp+8
        4889e5 | mov rbp, rsp | sp+16
        4829fc | sub rsp, rdi | sp+16
        ffd0   | call rax     | fp+16
        c9     | leave        | fp+16
        c3     | ret          | sp+8";
    check(X86_64, listing);
}

#[test]
fn realigned_frame_is_found_through_its_saved_pointer() {
    let listing = "
        4c8d542408 | lea r10, [rsp+8] | sp+8
        4883e4c0   | and rsp, -64     | sp+8
        41ff72f8   | push [r10-8]     | other+0
        55         | push rbp         | other+0
        4889e5     | mov rbp, rsp     | other+0
        4152       | push r10         | other+0
        ffd0       | call rax         | [fp-8]+0
        415a       | pop r10          | [fp-8]+0
        5d         | pop rbp          | other+0
        498d62f8   | lea rsp, [r10-8] | other+0
        c3         | ret              | sp+8";
    check(X86_64, listing);
}

#[test]
fn loop_that_probes_pages_ends_at_a_known_depth() {
    let listing = "
        4c8d9c240080ffff | lea r11, [rsp-0x8000]  | sp+8
        4881ec00100000   | again: sub rsp, 0x1000 | other+32776
        4c39dc           | cmp rsp, r11           | other+32776
        75f4             | jne again              | other+32776
        4881c400800000   | add rsp, 0x8000        | sp+32776
        c3               | ret                    | sp+8";
    check(X86_64, listing);
}

#[test]
fn call_that_never_returns_does_not_run_into_the_next_function() {
    let listing = "
        50   | push rax       | sp+8
        ffd0 | call rax       | sp+16
        ffd2 | call rdx       | sp+16
        53   | next: push rbx | sp+8
        ffd0 | call rax       | sp+16
        5b   | pop rbx        | sp+16
        c3   | ret            | sp+8";
    check(X86_64, listing);
}

#[test]
fn pushed_arguments_of_such_a_call_do_not_leak_into_the_next_block() {
    let listing = "
        53   | push rbx       | sp+8
        7406 | jz other       | sp+16
        6a01 | push 1         | sp+16
        6a02 | push 2         | sp+24
        ffd0 | call rax       | sp+32
        5b   | other: pop rbx | sp+16
        c3   | ret            | sp+8";
    check(X86_64, listing);
}

#[test]
fn cases_of_a_switch_take_the_frame_of_its_jump() {
    let listing = "
        53   | push rbx          | sp+8
        ffd0 | call rax          | sp+16
        ffe0 | jmp rax           | sp+16
        ffd2 | one: call rdx     | sp+16
        5b   | done: pop rbx     | sp+16
        c3   | ret               | sp+8
        31c0 | two: xor eax, eax | sp+16
        ebfa | jmp done          | sp+16";
    check(X86_64, listing);
}

#[test]
fn handlers_of_an_interpreter_are_proven_by_their_table() {
    let listing = "
        53             | push rbx             | sp+8
        ffd0           | call rax             | sp+16
        488d1d00010000 | lea rbx, [rip+0x100] | sp+16
        ff24c3         | jmp [rbx+rax*8]      | sp+16
        ffc0           | one: inc eax         | sp+16
        ff24c3         | jmp [rbx+rax*8]      | sp+16";
    check(X86_64, listing);
}

#[test]
fn fragments_that_nothing_proves_get_no_rule() {
    let listing = "
        ffd0   | call rax       | none
        0f0b   | ud2            |
        5b     | pop rbx        | none
        c3     | ret            | none
        488b07 | mov rax, [rdi] | none
        ffe0   | jmp rax        | none";
    check(X86_64, listing);
}

#[test]
fn lazy_plt_counts_what_its_stubs_push() {
    let listing = "
        ff3500010000 | first: push [rip+0x100] | sp+16
        ff2500010000 | jmp [rip+0x100]         | sp+24
        90           | nop                     |
        ff2500010000 | stub: jmp [rip+0x100]   | sp+8
        6a00         | push 0                  | sp+8
        ebe9         | jmp first               | sp+16";
    check(X86_64, listing);
}

#[test]
fn entry_point_is_a_root_and_what_it_calls_is_not() {
    let listing = "
        4889e7     | _start: mov rdi, rsp | root
        4883e4f0   | and rsp, -16         | root
        e800000000 | call main            | root
        31c0       | main: xor eax, eax   | sp+8
        c3         | ret                  | sp+8";
    check(X86_64, listing);
}

#[test]
fn thread_start_of_musl() {
    let listing = "
        31c0   | xor eax, eax  | sp+8
        b038   | mov al, 56    | sp+8
        0f05   | syscall       | sp+8
        85c0   | test eax, eax | sp+8 clone
        7509   | jnz parent    | sp+8 clone
        5f     | pop rdi       | root
        41ffd1 | call r9       | root
        b03c   | mov al, 60    | root
        0f05   | syscall       | root
        f4     | hlt           |
        c3     | parent: ret   | sp+8";
    check(X86_64, listing);
}

#[test]
fn exit_of_a_glibc_fiber() {
    let listing = "
        c3       | ret            | sp+8 fiber
        4889dc   | mov rsp, rbx   | root
        488b3c24 | mov rdi, [rsp] | root
        4885ff   | test rdi, rdi  | root
        7402     | jz last        | root
        ffd0     | call rax       | root
        ffd2     | last: call rdx | root
        f4       | hlt            |";
    check(X86_64, listing);
}
