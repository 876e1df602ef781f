//! Walks with rules compiled from call frame information, one for each form of rule.

use profiler_common::abi::table::{CodeKey, find_rule};
use profiler_common::unwind::{Aarch64, Arch, Ending, Rule, X86_64};
use profiler_inspect::{Machine, compile_rules};

use crate::support::image::{Image, TEXT};
use crate::support::replay::{Replay, STACK};
use crate::support::rules::FileRules;

/// Four functions of equal length, of which the last is a root.
const LENGTH: u64 = 0x20;
const LEAF: u64 = TEXT;
const CALLER: u64 = TEXT + LENGTH;
const OTHER: u64 = TEXT + 2 * LENGTH;
const ROOT: u64 = TEXT + 3 * LENGTH;

/// `DW_CFA_def_cfa rbp, 16; DW_CFA_offset rbp, -16`.
const X86_FRAME_POINTER: &[u8] = b"\x0c\x06\x10\x86\x02";
/// `DW_CFA_def_cfa_offset 32; DW_CFA_offset x29, -32; DW_CFA_offset x30, -24`.
const ARM_FRAME: &[u8] = b"\x0e\x20\x9d\x04\x9e\x03";

fn image(machine: Machine, [leaf, caller, other]: [&[u8]; 3]) -> Image {
    // `DW_CFA_undefined` for the return address.
    let root: &[u8] = if machine == Machine::X86_64 {
        b"\x07\x10"
    } else {
        b"\x07\x1e"
    };
    let frames = [(LEAF, leaf), (CALLER, caller), (OTHER, other), (ROOT, root)];
    Image::with_frames(
        machine,
        frames
            .map(|(start, rows)| (start..start + LENGTH, rows.to_vec()))
            .into(),
    )
}

fn x86(leaf: &[u8], caller: &[u8]) -> FileRules {
    FileRules::of(&image(Machine::X86_64, [leaf, caller, b""]).bytes())
}

fn with_other(machine: Machine, [leaf, caller]: [&[u8]; 2], other: &[u8]) -> FileRules {
    let mut image = image(machine, [leaf, caller, b""]);
    image.code[(OTHER + 8 - TEXT) as usize..][..other.len()].copy_from_slice(other);
    FileRules::of(&image.bytes())
}

fn register(dwarf: u16) -> u8 {
    X86_64::from_dwarf(dwarf).unwrap()
}

fn whole(frames: &[u64]) -> (Vec<u64>, Ending) {
    (frames.to_vec(), Ending::Root)
}

#[test]
fn each_row_holds_from_its_own_address() {
    // After one byte, `DW_CFA_def_cfa_offset 16; DW_CFA_offset rbp, -16`.
    let rules = x86(b"\x41\x0e\x10\x86\x02", X86_FRAME_POINTER);
    let at = |pc| Replay::<X86_64>::at(&rules, pc).words(STACK + 64, &[0, ROOT + 5]);
    let before = at(LEAF)
        .register(X86_64::FP, STACK + 64)
        .words(STACK, &[CALLER + 9]);
    assert_eq!(before.walk(), whole(&[LEAF, CALLER + 8, ROOT + 4]));
    let after = at(LEAF + 1).words(STACK, &[STACK + 64, CALLER + 9]);
    assert_eq!(after.walk(), whole(&[LEAF + 1, CALLER + 8, ROOT + 4]));
}

#[test]
fn call_that_ends_its_function_takes_that_functions_rule() {
    let rules = x86(b"", b"\x0e\x10");
    let replay = Replay::<X86_64>::at(&rules, LEAF).words(STACK, &[OTHER, LEAF + 3, ROOT + 5]);
    assert_eq!(replay.walk(), whole(&[LEAF, OTHER - 1, ROOT + 4]));
}

#[test]
fn realigned_frame_loads_its_cfa() {
    // As GCC writes it: CFA = [rbp - 8], and rbp is saved at [rbp].
    let rules = x86(
        b"\x0f\x03\x76\x78\x06\x10\x06\x02\x76\x00",
        X86_FRAME_POINTER,
    );
    let replay = Replay::<X86_64>::at(&rules, LEAF).register(X86_64::FP, STACK + 32);
    let replay = replay
        .words(STACK + 24, &[STACK + 88, STACK + 200])
        .words(STACK + 80, &[CALLER + 9]);
    assert_eq!(
        replay.words(STACK + 200, &[0, ROOT + 5]).walk(),
        whole(&[LEAF, CALLER + 8, ROOT + 4])
    );
}

#[test]
fn cfa_may_be_loaded_from_an_indexed_slot() {
    // As OpenSSL writes it: CFA = [rsp + 8 + r9 * 8] + 8.
    let rules = x86(b"\x0f\x0a\x77\x08\x79\x00\x38\x1e\x22\x06\x23\x08", b"");
    let replay = Replay::<X86_64>::at(&rules, LEAF).register(register(9), 4);
    let replay = replay
        .words(STACK + 40, &[STACK + 512])
        .words(STACK + 512, &[ROOT + 5]);
    assert_eq!(replay.walk(), whole(&[LEAF, ROOT + 4]));
}

#[test]
fn caller_may_keep_its_cfa_in_any_callee_saved_register() {
    for dwarf in [3, 12, 15] {
        // The leaf has pushed the register, and the caller's CFA is 8 above it.
        let rules = x86(&[0x0e, 0x10, 0x80 | dwarf, 0x02], &[0x0c, dwarf, 0x08]);
        let replay = Replay::<X86_64>::at(&rules, LEAF).words(STACK, &[STACK + 96, CALLER + 9]);
        assert_eq!(
            replay.words(STACK + 96, &[ROOT + 5]).walk(),
            whole(&[LEAF, CALLER + 8, ROOT + 4])
        );
    }
}

#[test]
fn scratch_register_serves_the_leafs_caller_and_no_other() {
    let rules = x86(b"", b"\x0c\x00\x08");
    let walk = |stack: &[u64]| {
        let replay = Replay::<X86_64>::at(&rules, LEAF).register(register(0), STACK + 64);
        replay
            .words(STACK, stack)
            .words(STACK + 64, &[ROOT + 5])
            .walk()
    };
    assert_eq!(walk(&[CALLER + 9]), whole(&[LEAF, CALLER + 8, ROOT + 4]));
    assert_eq!(
        walk(&[OTHER + 3, CALLER + 9]),
        (vec![LEAF, OTHER + 2, CALLER + 8], Ending::UnknownRegister)
    );
}

#[test]
fn plt_expression_counts_the_word_that_each_stub_pushes() {
    let rules = x86(b"\x0f\x0b\x77\x08\x80\x00\x3f\x1a\x3b\x2a\x33\x24\x22", b"");
    for (into, stack) in [
        (0, &[ROOT + 5][..]),
        (11, &[7, ROOT + 5]),
        (22, &[ROOT + 5]),
        (27, &[7, ROOT + 5]),
    ] {
        let replay = Replay::<X86_64>::at(&rules, LEAF + into).words(STACK, stack);
        assert_eq!(replay.walk(), whole(&[LEAF + into, ROOT + 4]));
    }
}

#[test]
fn bad_entries_are_marked_and_spare_the_others() {
    // CFA = rsp xor rbp, and an instruction that does not exist.
    let rules = x86(b"\x0f\x05\x77\x00\x76\x00\x27", b"\x3f");
    let ending = |pc| {
        Replay::<X86_64>::at(&rules, pc)
            .words(STACK, &[ROOT + 5])
            .walk()
            .1
    };
    assert_eq!(
        [LEAF, CALLER, OTHER].map(ending),
        [
            Ending::UnsupportedRule,
            Ending::DamagedUnwindData,
            Ending::Root
        ]
    );
}

#[test]
fn entry_that_denies_a_push_is_mended() {
    let mut image = Image::with_frames(
        Machine::X86_64,
        vec![(LEAF..CALLER, b"\x07\x10".into()), (CALLER..ROOT, vec![])],
    );
    // `push rbx; push rbp`, much work, `pop rbp; pop rbx; ret`.
    image.code.splice(
        LENGTH as usize..,
        [&b"\x53\x55"[..], &[0x99; 59], b"\x5d\x5b\xc3"].concat(),
    );
    let rules = FileRules::of(&image.bytes());
    let replay = Replay::<X86_64>::at(&rules, CALLER + 30).words(STACK, &[OTHER, OTHER, LEAF + 5]);
    assert_eq!(replay.walk(), whole(&[CALLER + 30, LEAF + 4]));
}

#[test]
fn signed_return_addresses_are_stripped() {
    // `DW_CFA_AARCH64_negate_ra_state` comes first.
    let frames = [b"\x2d", &[b"\x2d", ARM_FRAME].concat()[..], b""];
    let rules = FileRules::of(&image(Machine::Aarch64, frames).bytes());
    let signed = |address: u64| address | 0x2a << 48;
    let replay = Replay::<Aarch64>::at(&rules, LEAF).register(Aarch64::LR, signed(CALLER + 12));
    assert_eq!(
        replay.words(STACK, &[0, signed(ROOT + 8)]).walk(),
        whole(&[LEAF, CALLER + 11, ROOT + 7])
    );
}

#[test]
fn x86_64_signal_frame_leads_to_the_interrupted_instruction() {
    let rules = with_other(
        Machine::X86_64,
        [b"", b""],
        b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05",
    );
    // The context ends with rsp and rip. The interrupted code was at a function's first byte.
    let context = [&[0; 20][..], &[STACK + 4096, CALLER]].concat();
    let at = |pc| Replay::<X86_64>::at(&rules, pc).words(STACK + 4096, &[ROOT + 5]);
    let in_handler = at(LEAF)
        .words(STACK, &[OTHER + 8])
        .words(STACK + 8, &context);
    assert_eq!(
        in_handler.walk(),
        whole(&[LEAF, OTHER + 8, CALLER, ROOT + 4])
    );
    let in_kernel = at(OTHER + 17).words(STACK, &context);
    assert_eq!(in_kernel.walk(), whole(&[OTHER + 17, CALLER, ROOT + 4]));
}

#[test]
fn aarch64_signal_frame_restores_the_link_register() {
    let rules = with_other(
        Machine::Aarch64,
        [b"", b""],
        b"\x68\x11\x80\xd2\x01\0\0\xd4",
    );
    let context = [&[0; 30][..], &[ROOT + 8, STACK + 4096, CALLER]].concat();
    let replay = Replay::<Aarch64>::at(&rules, LEAF).register(Aarch64::LR, OTHER + 8);
    assert_eq!(
        replay.words(STACK + 312, &context).walk(),
        whole(&[LEAF, OTHER + 8, CALLER, ROOT + 7])
    );
}

#[test]
fn thread_in_the_signal_returns_system_call_is_covered_whatever_follows() {
    for following in [&b""[..], b"\x00\x00\x00\x02"] {
        let code = [b"\x1f\x20\x03\xd5\x68\x11\x80\xd2\x01\0\0\xd4", following].concat();
        let image = Image {
            machine: Machine::Aarch64,
            code,
            entry: 0,
            frames: Vec::new(),
        };
        let block = compile_rules(&image.bytes(), None, 0..1).unwrap()[0]
            .words()
            .unwrap();
        assert_eq!(
            find_rule(&block[..], 0, CodeKey::new(0, TEXT as u32 + 12)),
            Some(Rule::SIGNAL)
        );
    }
}

#[test]
fn after_clone_the_child_is_a_root_and_the_parent_is_not() {
    // `mov eax, 56; syscall; test eax, eax; jz child; ret; child: call rdx; syscall`.
    let rules = with_other(
        Machine::X86_64,
        [b"", b""],
        b"\xb8\x38\0\0\0\x0f\x05\x85\xc0\x74\x01\xc3\xff\xd2\x0f\x05",
    );
    let pc = OTHER + 15;
    let walk = |result| {
        Replay::<X86_64>::at(&rules, pc)
            .register(X86_64::RESULT, result)
            .words(STACK, &[ROOT + 5])
            .walk()
    };
    assert_eq!(walk(0), whole(&[pc]));
    assert_eq!(walk(4242), whole(&[pc, ROOT + 4]));
}

#[test]
fn planted_return_address_ends_a_fiber_but_the_byte_before_it_still_unwinds() {
    let rules = x86(b"", b"");
    let planted = Replay::<X86_64>::at(&rules, LEAF).words(STACK, &[ROOT, CALLER + 9]);
    assert_eq!(planted.walk(), whole(&[LEAF, ROOT]));
    let interrupted = Replay::<X86_64>::at(&rules, ROOT - 1).words(STACK, &[ROOT + 5]);
    assert_eq!(interrupted.walk(), whole(&[ROOT - 1, ROOT + 4]));
}

#[test]
fn arm64_lazy_binding_counts_the_words_that_the_plt_pushed() {
    let code: [u32; 8] = [
        0xd503_201f, // nop
        0xa9b3_27e8, // stp x8, x9, [sp, #-208]!
        0xd503_201f,
        0xd503_201f,
        0xd503_201f,
        0xa8cd_27e8, // ldp x8, x9, [sp], #208
        0xa8c1_7bf1, // ldp x17, x30, [sp], #16
        0xd61f_0200, // br x16
    ];
    // As in glibc: x30 at CFA + 8 from the second instruction, and a CFA offset of 208 after it.
    let rows = b"\x44\x11\x1e\x7f\x44\x0e\xd0\x01";
    let mut image = image(Machine::Aarch64, [b"", ARM_FRAME, rows]);
    image.code[(OTHER - TEXT) as usize..][..32].copy_from_slice(bytemuck::cast_slice(&code));
    let rules = FileRules::of(&image.bytes());
    for (at, pushed) in [(0, 16), (4, 16), (8, 224), (24, 16), (28, 0)] {
        let replay = Replay::<Aarch64>::at(&rules, OTHER + at)
            .register(Aarch64::LR, if pushed == 0 { CALLER + 8 } else { 1 })
            .words(STACK + pushed - 8, &[CALLER + 8, 0, ROOT + 4]);
        assert_eq!(
            replay.walk(),
            whole(&[OTHER + at, CALLER + 7, ROOT + 3]),
            "at {at}"
        );
    }
}
