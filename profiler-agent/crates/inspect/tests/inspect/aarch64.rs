//! Rules from ARM64 machine code alone.

use profiler_inspect::Machine::Aarch64;

use crate::support::listing::check;

#[test]
fn signed_frame_is_proven_by_its_return() {
    let listing = "
        3f2303d5 | paciasp                  | sp+0 lr
        fd7bbea9 | stp x29, x30, [sp, -32]! | sp+0 lr
        fd030091 | mov x29, sp              | sp+32
        00003fd6 | blr x0                   | sp+32
        fd7bc2a8 | ldp x29, x30, [sp], 32   | sp+32
        ff0b5fd6 | retaa                    | sp+0 lr";
    check(Aarch64, listing);
}

#[test]
fn frame_too_large_for_an_immediate() {
    let listing = "
        0c4682d2 | mov x12, 0x1230     | sp+0 lr
        4c00a0f2 | movk x12, 2, lsl 16 | sp+0 lr
        ff632ccb | sub sp, sp, x12     | sp+0 lr
        fe0300f9 | str x30, [sp]       | sp+135728 lr
        00003fd6 | blr x0              | sp+135728
        fe0340f9 | ldr x30, [sp]       | sp+135728
        ff874091 | add sp, sp, 0x21000 | sp+135728 lr
        ffc30891 | add sp, sp, 0x230   | sp+560 lr
        c0035fd6 | ret                 | sp+0 lr";
    check(Aarch64, listing);
}

#[test]
fn alloca_turns_to_the_frame_pointer() {
    let listing = "
        fd7bbfa9 | stp x29, x30, [sp, -16]! | sp+0 lr
        fd030091 | mov x29, sp              | sp+16
        ff6320cb | sub sp, sp, x0           | sp+16
        20003fd6 | blr x1                   | fp+16
        bf030091 | mov sp, x29              | fp+16
        fd7bc1a8 | ldp x29, x30, [sp], 16   | sp+16
        c0035fd6 | ret                      | sp+0 lr";
    check(Aarch64, listing);
}

#[test]
fn link_register_may_serve_as_scratch() {
    let listing = "
        ef031eaa | mov x15, x30    | sp+0 lr
        1e7c019b | mul x30, x0, x1 | sp+0 lr
        c003028b | add x0, x30, x2 | sp+0 other
        e0015fd6 | ret x15         | sp+0 other";
    check(Aarch64, listing);
}

#[test]
fn call_that_never_returns_does_not_run_into_the_next_function() {
    let listing = "
        fd7bbda9 | stp x29, x30, [sp, -48]!       | sp+0 lr
        00003fd6 | blr x0                         | sp+48
        20003fd6 | blr x1                         | sp+48
        fd7bbfa9 | next: stp x29, x30, [sp, -16]! | sp+0 lr
        00003fd6 | blr x0                         | sp+16
        fd7bc1a8 | ldp x29, x30, [sp], 16         | sp+16
        c0035fd6 | ret                            | sp+0 lr";
    check(Aarch64, listing);
}

#[test]
fn cases_of_a_switch_take_the_frame_of_its_jump() {
    let listing = "
        fd7bbfa9 | stp x29, x30, [sp, -16]! | sp+0 lr
        fd030091 | mov x29, sp              | sp+16
        00003fd6 | blr x0                   | fp+16
        00001fd6 | br x0                    | fp+16
        20003fd6 | one: blr x1              | fp+16
        fd7bc1a8 | ldp x29, x30, [sp], 16   | fp+16
        c0035fd6 | ret                      | sp+0 lr";
    check(Aarch64, listing);
}

#[test]
fn fragments_that_nothing_proves_get_no_rule() {
    let listing = "
        00003fd6 | blr x0                 | none
        000020d4 | brk 0                  |
        fd7bc1a8 | ldp x29, x30, [sp], 16 | none
        c0035fd6 | ret                    | none";
    check(Aarch64, listing);
}

#[test]
fn plt_and_its_first_stub() {
    let listing = "
        f07bbfa9 | first: stp x16, x30, [sp, -16]! | sp+0 lr
        f0ffff10 | adr x16, first                  | sp+16
        110a40f9 | ldr x17, [x16, 16]              | sp+16
        20021fd6 | br x17                          | sp+16
        1f2003d5 | nop                             |
        70ffff10 | stub: adr x16, first            | sp+0 lr
        110e40f9 | ldr x17, [x16, 24]              | sp+0 lr
        9f2103d5 | autia1716                       | sp+0 lr
        20021fd6 | br x17                          | sp+0 lr";
    check(Aarch64, listing);
}

#[test]
fn thread_start_of_musl() {
    let listing = "
        881b80d2 | mov x8, 220                 | sp+0 lr
        010000d4 | svc 0                       | sp+0 lr
        400000b4 | cbz x0, child               | sp+0 lr clone
        c0035fd6 | ret                         | sp+0 lr
        e103c1a8 | child: ldp x1, x0, [sp], 16 | root
        20003fd6 | blr x1                      | root
        a80b80d2 | mov x8, 93                  | root
        010000d4 | svc 0                       | root";
    check(Aarch64, listing);
}

#[test]
fn exit_of_a_glibc_fiber() {
    let listing = "
        000080d2 | setcontext: mov x0, 0 | sp+0 lr
        c0035fd6 | ret                   | sp+0 lr
        1f2003d5 | nop                   |
        1f2003d5 | nop                   |
        5f2403d5 | bti c                 | root
        e00313aa | mov x0, x19           | root
        40ffffb5 | cbnz x0, setcontext   | root
        f9ffff17 | b setcontext          | root";
    check(Aarch64, listing);
}
