//! Go's function table, from whichever `go` is on the path.

use std::fmt::Write;

use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSymbol, SymbolKind};
use profiler_common::unwind::{Aarch64, Arch, Ending, Rule, X86_64, form};
use profiler_inspect::{GoTable, Source, survey};

use crate::ARCHES;
use crate::support::differential::without;
use crate::support::mutation::{assert_memory_is_bounded, inspect, mutants};
use crate::support::replay::{Replay, STACK};
use crate::support::rules::FileRules;
use crate::support::tools::{build, shell, symbol};

fn go_build(arch: &str, arguments: &str) -> Vec<u8> {
    let (go_arch, cgo) = (
        if arch == "x86_64" { "amd64" } else { "arm64" },
        u8::from(arguments.contains("with_c")),
    );
    build(&format!(
        "GOARCH={go_arch} CGO_ENABLED={cgo} CC={arch}-linux-gnu-gcc CGO_CFLAGS=\"-O2 -I$PROGRAMS\" go build -o out {arguments}"
    ))
}

/// An address in each function that was compiled from Go, with the frames that DWARF gives it.
fn frames_by_dwarf(bytes: &[u8]) -> Vec<(u64, String)> {
    let file = ElfFile64::<LittleEndian>::parse(bytes).unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    let functions = file
        .symbols()
        .filter(|symbol| symbol.kind() == SymbolKind::Text && symbol.size() >= 64);
    let addresses = Vec::from_iter(
        functions.map(|function| function.address() + random.u64(..function.size() / 2) / 4 * 4),
    );

    let scratch = tempfile::tempdir().unwrap();
    std::fs::write(scratch.path().join("program"), bytes).unwrap();
    let list = addresses.iter().fold(String::new(), |list, address| {
        format!("{list}{address:#x}\n")
    });
    std::fs::write(scratch.path().join("addresses"), list).unwrap();
    let output = shell(
        scratch.path(),
        "llvm-symbolizer --no-demangle --obj=program < addresses",
    );
    let frames = addresses
        .into_iter()
        .zip(output.split("\n\n").map(str::to_owned));
    // The symbolizer takes the names of wrappers and of assembly from their symbols.
    frames
        .filter(|(_, frames)| {
            frames
                .lines()
                .skip(1)
                .step_by(2)
                .all(|place| place.contains(".go:"))
                && !frames.contains(".abi0")
                && !frames.contains(":0:0")
        })
        .collect()
}

#[test]
fn stripped_files_give_the_frames_of_dwarf_however_they_are_linked() {
    let builds = [
        "$PROGRAMS/pure.go",
        "-buildmode=pie $PROGRAMS/pure.go",
        "$PROGRAMS/with_c.go",
        "-buildmode=c-shared $PROGRAMS/with_c.go",
        "-buildmode=pie -ldflags=\"-extld=clang '-extldflags=--target=ARCH-linux-gnu -fuse-ld=lld'\" $PROGRAMS/with_c.go",
    ];
    for (arch, arguments) in ARCHES
        .into_iter()
        .flat_map(|arch| builds.map(|arguments| (arch, arguments)))
    {
        let full = go_build(arch, &arguments.replace("ARCH", arch));
        let expected = frames_by_dwarf(&full);
        assert!(
            expected
                .iter()
                .filter(|(_, frames)| frames.lines().count() > 2)
                .count()
                > 100
        );

        let stripped = without(&full, &[".symtab", ".debug_info", ".debug_frame"]);
        let mut without_sections = stripped.clone();
        without_sections[0x28..0x30].fill(0);
        for bytes in [&stripped, &without_sections] {
            let table =
                GoTable::find(bytes).unwrap_or_else(|| panic!("no table: {arch} {arguments}"));
            assert_eq!(table.frames(0), []);
            for (address, frames) in &expected {
                let mut found = String::new();
                for frame in table.frames(*address) {
                    writeln!(found, "{}\n{}:{}:0", frame.function, frame.file, frame.line).unwrap();
                }
                assert_eq!(
                    found.trim_end(),
                    frames.replace("\n././", "\n").replace("\n./", "\n"),
                    "{arch} {arguments}"
                );
            }
        }
        let survey = survey(&stripped, None).unwrap();
        assert!(survey.share(survey.source(Source::GoTable).unwrap().covered_bytes) > 0.95);
    }
}

/// The rules of a function of the runtime's assembly, by address.
fn rules_in(bytes: &[u8], rules: &FileRules, name: &str) -> Vec<(u64, Rule)> {
    symbol(bytes, name)
        .map(|address| (address, rules.at(address).unwrap()))
        .collect()
}

fn walks_through_the_runtime<A: Arch>(arch: &str) {
    let bytes = go_build(arch, "$PROGRAMS/pure.go");
    let rules = FileRules::of(&bytes);
    let first_with = |name, form| {
        rules_in(&bytes, &rules, name)
            .into_iter()
            .find(|(_, rule)| rule.form == form)
            .unwrap()
    };
    let root = symbol(&bytes, "runtime.goexit.abi0").start + 4;

    // The frame pointer is stale. The frame is 256 bytes below the top of the goroutine's stack.
    let (pc, rule) = first_with("runtime.asmcgocall.abi0", form::MOVABLE_STACK);
    let (goroutine, top) = (0x5000_0000, 0x6000_0000);
    let replay = Replay::<A>::at(&rules, pc).words(goroutine, &[0, top]);
    let replay = replay
        .words(STACK + 8 * u64::from(rule.index), &[256])
        .words(STACK + rule.offset as u64, &[goroutine]);
    let return_address =
        top - 256 + 8 * u64::from(rule.addend) - if A::LINK.is_some() { 16 } else { 8 };
    assert_eq!(
        replay.words(return_address, &[root]).walk(),
        (vec![pc, root - 1], Ending::Root)
    );

    // A function without a frame was preempted at its first instruction.
    let (pc, _) = first_with("runtime.asyncPreempt.abi0", form::INJECTED);
    let leaf = symbol(&bytes, "main.load").start;
    let replay = match A::LINK {
        Some(link) => Replay::<A>::at(&rules, pc)
            .register(link, leaf)
            .words(STACK, &[root]),
        None => Replay::<A>::at(&rules, pc).words(STACK, &[leaf, root]),
    };
    assert_eq!(replay.walk(), (vec![pc, leaf, root - 1], Ending::Root));

    // Only padding and the few instructions in the middle of a switch are marked.
    for name in [
        "runtime.nanotime1.abi0",
        "runtime.asmcgocall.abi0",
        "runtime.sigtramp.abi0",
    ] {
        let rules = rules_in(&bytes, &rules, name);
        let marked = rules
            .iter()
            .filter(|(_, rule)| rule.ending().is_some())
            .count();
        assert!(marked <= 48, "{arch} {name}: {marked} bytes");
    }
}

#[test]
fn x86_64_walks_through_the_runtime() {
    walks_through_the_runtime::<X86_64>("x86_64");
}

#[test]
fn aarch64_walks_through_the_runtime() {
    walks_through_the_runtime::<Aarch64>("aarch64");
}

#[test]
fn mutants_of_go_programs() {
    for arch in ARCHES {
        let original = go_build(arch, "-ldflags='-s -w' $PROGRAMS/pure.go");
        assert!(
            mutants(&original, 200)
                .filter(|bytes| inspect(bytes, 7..9))
                .count()
                > 150
        );
    }
    assert_memory_is_bounded();
}
