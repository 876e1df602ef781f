//! The text and class of instructions that each architecture's own assembler has encoded.

use object::{Object, ObjectSection};
use profiler_inspect::Class::{Branch, Memory, ScalableVector, Scalar, Vector};
use profiler_inspect::{Class, Disassembled, Machine, disassemble};

use crate::support::tools::build;

const START: u64 = 0x1000;

/// Each line is one instruction, with its class and whether it touches memory.
fn check(machine: Machine, prelude: &str, lines: &[(&str, Class, bool)]) -> Vec<Disassembled> {
    let arch = format!("{machine:?}").to_lowercase();
    let source: String = lines.iter().map(|line| format!("{}\n", line.0)).collect();
    let file = build(&format!(
        "{arch}-linux-gnu-as -o out <<'END'\n{prelude}\nstart:\n{source}END"
    ));
    let file = object::read::elf::ElfFile64::<object::LittleEndian>::parse(&*file).unwrap();
    let code = file.section_by_name(".text").unwrap().data().unwrap();
    let found = Vec::from_iter(disassemble(machine, code, START));
    assert_eq!(found.len(), lines.len());
    for (found, &(text, class, touches_memory)) in found.iter().zip(lines) {
        assert_eq!(
            (found.class, found.touches_memory),
            (Some(class), touches_memory),
            "{text}"
        );
    }
    found
}

#[test]
fn x86_64_instructions_have_their_classes() {
    let found = check(
        Machine::X86_64,
        ".intel_syntax noprefix",
        &[
            ("add rax, rbx", Scalar, false),
            ("jne start", Branch, false),
            ("call [rax]", Branch, true),
            ("ret", Branch, false),
            ("lea rax, [rbx + 8]", Scalar, false),
            ("nop dword ptr [rax]", Scalar, false),
            ("add rax, [rbx]", Memory, true),
            ("push rbp", Memory, true),
            ("rep movsb", Memory, true),
            ("movaps xmm1, xmm0", Scalar, false),
            ("pxor xmm2, xmm2", Scalar, false),
            ("mulsd xmm0, xmm1", Scalar, false),
            ("vfmadd231ss xmm0, xmm1, [rax]", Memory, true),
            ("cvttsd2si rax, xmm0", Scalar, false),
            ("movq xmm0, rax", Scalar, false),
            ("movaps xmm1, xmm0", Vector(128), false),
            ("mulps xmm0, xmm1", Vector(128), false),
            ("pminsd xmm0, xmm1", Vector(128), false),
            ("pxor xmm0, xmm1", Vector(128), false),
            ("movups [rax], xmm0", Vector(128), true),
            ("paddd mm0, mm1", Vector(64), false),
            ("vbroadcastsd ymm0, xmm1", Vector(256), false),
            ("vcvtpd2ps xmm0, ymmword ptr [rax]", Vector(256), true),
            ("vaddps zmm0{k1}, zmm1, zmm2", Vector(512), false),
        ],
    );
    assert_eq!(found[0].text, "add rax, rbx");
    assert_eq!(
        (&*found[1].text, found[1].target),
        ("jnz 0x1000", Some(START))
    );
}

#[test]
fn arm64_instructions_have_their_classes() {
    let found = check(
        Machine::Aarch64,
        ".arch armv8.6-a+sve+crypto",
        &[
            ("add x0, x1, x2", Scalar, false),
            ("b.ne start", Branch, false),
            ("bl start", Branch, false),
            ("cbz x0, start", Branch, false),
            ("tbz w0, 3, start", Branch, false),
            ("blr x3", Branch, false),
            ("ret", Branch, false),
            ("nop", Scalar, false),
            ("svc 0", Scalar, false),
            ("paciasp", Scalar, false),
            ("ldr x0, [x1]", Memory, true),
            ("stp x29, x30, [sp, -16]!", Memory, true),
            ("ldadd x0, x1, [x2]", Memory, true),
            ("mov v1.16b, v0.16b", Scalar, false),
            ("ldr d0, [x1]", Memory, true),
            ("fmadd s0, s1, s2, s3", Scalar, false),
            ("mov v1.16b, v0.16b", Vector(128), false),
            ("fmla v0.4s, v1.4s, v2.4s", Vector(128), false),
            ("add v0.2s, v1.2s, v2.2s", Vector(64), false),
            ("ldr q0, [x1, x2]", Vector(128), true),
            ("stp q0, q1, [x0]", Vector(128), true),
            ("ld2 {v0.8b, v1.8b}, [x0]", Vector(64), true),
            ("sha256h q0, q1, v2.4s", Vector(128), false),
            ("bfdot v0.4s, v1.8h, v2.8h", Vector(128), false),
            ("fadd z0.s, z1.s, z2.s", ScalableVector, false),
            ("ld1w z0.s, p0/z, [x0]", ScalableVector, true),
        ],
    );
    assert_eq!(found[0].text, "add x0, x1, x2");
    assert_eq!(
        (&*found[2].text, found[2].target),
        ("bl 0x1000", Some(START))
    );
}

#[test]
fn any_bytes_are_listed_whole() {
    let mut rng = fastrand::Rng::with_seed(1);
    let bytes = Vec::from_iter((0..1 << 20).map(|_| rng.u8(..)));
    for machine in [Machine::X86_64, Machine::Aarch64] {
        let lengths = disassemble(machine, &bytes, START).map(|at| usize::from(at.length));
        assert_eq!(lengths.sum::<usize>(), bytes.len());
    }
}
