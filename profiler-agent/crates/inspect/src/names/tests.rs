//! Real files from the C compiler, as they are and with seeded damage.

use std::cell::RefCell;
use std::fs::File;
use std::io::Cursor;
use std::os::unix::fs::FileExt;
use std::process::Command;
use std::rc::Rc;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use fastrand::Rng;
use tempfile::TempDir;

use super::dwarf::{Package, SparseInfo, Storage, Units, write_plain};
use super::{Callee, ElfFile, Goal, NameId, Program, Source, readable};

const SOURCE: &str = r#"
#include <unistd.h>
#define FRAME __attribute__((noinline, used))
volatile int sink;
static inline __attribute__((always_inline)) void inlined(void) { sink = sink * 3; }
FRAME static void last(void) { inlined(); }
FRAME static void middle(void) { sink = 2; last(); }
FRAME static void first(void) { sink = 1; middle(); }
FRAME void __libc_entry(void) { first(); sink = getppid(); }
void __GI_entry(void) __attribute__((alias("__libc_entry"), visibility("hidden")));
void entry(void) __attribute__((weak, alias("__libc_entry")));
"#;

const BUILD: &str = "
cc='cc -O2 -g -shared -fPIC -Wl,--build-id source.c'
$cc -o plain
$cc -gsplit-dwarf -c -o split.o && cc -shared split.o -o split
objcopy --compress-debug-sections plain zlib
objcopy --only-keep-debug plain debug
objcopy --strip-all --add-gnu-debuglink=debug plain stripped
fields=$(seq -f 'int field%g;' 12000)
for n in 1 2 3 4 5 6 7 8; do
    echo \"static volatile struct { $fields } v;
        static inline __attribute__((always_inline)) void inlined(void) { v.field1 = v.field2 * 3; }
        void f$n(void) { inlined(); }\" > unit$n.c
done
cc -O2 -g -shared -fPIC unit?.c -o many-plain
objcopy --compress-debug-sections many-plain many
";
const FILES: [&str; 8] = [
    "plain",
    "split",
    "split.dwo",
    "zlib",
    "debug",
    "stripped",
    "many",
    "many-plain",
];
/// The others are too large to be damaged thousands of times.
const SMALL_FILES: usize = 6;

fn bytes(name: &str) -> Vec<u8> {
    static BUILT: LazyLock<[Vec<u8>; FILES.len()]> = LazyLock::new(|| {
        let folder = TempDir::new().unwrap();
        std::fs::write(folder.path().join("source.c"), SOURCE).unwrap();
        let built = Command::new("sh")
            .args(["-ec", BUILD])
            .current_dir(&folder)
            .status();
        assert!(built.unwrap().success());
        FILES.map(|name| std::fs::read(folder.path().join(name)).unwrap())
    });
    BUILT[FILES.iter().position(|&file| file == name).unwrap()].clone()
}

fn parse(bytes: Vec<u8>) -> Rc<ElfFile> {
    Rc::new(ElfFile::parse(Rc::new(bytes)).unwrap())
}

fn file(name: &str) -> Rc<ElfFile> {
    parse(bytes(name))
}

fn code_of(name: &str) -> std::ops::Range<u64> {
    let symbol = Program::new(vec![file("plain")]).only_symbol(name).unwrap();
    symbol.address..symbol.end()
}

fn name_at(program: &Program, address: u64) -> Option<String> {
    Some(program.function_at(address)?.name.clone())
}

#[test]
fn names_are_as_their_authors_wrote_them() {
    for (symbol, name) in [
        (
            "_ZNK6shapes6MatrixIdLi4EE8multiplyERKS1_",
            "shapes::Matrix<double, 4>::multiply",
        ),
        ("_Z3maxIiET_S0_S0_.isra.0.cold", "max<int>"),
        ("_ZL4workv.__uniq.1234.llvm.99", "work"),
        (
            "_ZN4core3fmt5write17h0123456789abcdefE.llvm.123",
            "core::fmt::write",
        ),
        (
            "_ZN32_$LT$a..cold..B$u20$as$u20$C$GT$1f17h0123456789abcdefE",
            "<a::cold::B as C>::f",
        ),
        ("_RNvCs1234_7mycrate3foo", "mycrate::foo"),
        ("parse.constprop.0.part.3", "parse"),
        ("parse.lto_priv.0", "parse"),
        ("nested.1", "nested"),
        ("sum._omp_fn.0", "sum._omp_fn"),
        ("sum.avx2", "sum.avx2"),
        ("memcpy@@GLIBC_2.14", "memcpy"),
        ("__GI___libc_free", "__libc_free"),
        ("__GI_", "__GI_"),
        ("@", "@"),
        ("f", "f"),
        ("_Zebra", "_Zebra"),
    ] {
        assert_eq!(readable(symbol), name);
    }
}

#[test]
fn name_that_expands_without_end_is_cut() {
    // Each type is a pair of the one before.
    let levels = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXY".chars().skip(1);
    let arguments: String = levels.map(|n| format!("S0_IS{n}_S{n}_E")).collect();
    let name = readable(&format!("_Z1fI4pairIiiE{arguments}Evv"));
    assert!(
        name.starts_with("f<pair<int, int>, pair<pair<") && name.len() == 4096,
        "{name:.99}"
    );
}

#[test]
fn any_text_gives_a_name() {
    const PIECES: [&str; 24] = [
        "_Z",
        "_R",
        "N",
        "E",
        "I",
        "S_",
        "T_",
        "3foo",
        "17h0123456789abcdef",
        "Nv",
        "C",
        "B0_",
        "P",
        "F",
        "L",
        "i",
        "Dp",
        "Z",
        "Ul",
        ".",
        ".cold",
        "@",
        "é",
        "9",
    ];
    let mut rng = Rng::with_seed(1);
    for _ in 0..20_000 {
        let rest = (0..rng.usize(..30)).map(|_| PIECES[rng.usize(..PIECES.len())]);
        let symbol = rest.collect::<String>();
        let name = readable(&format!("{}{symbol}", PIECES[rng.usize(..2)]));
        assert!((1..=4096).contains(&name.len()), "{symbol}");
    }
}

#[test]
fn exported_name_wins_with_or_without_a_debug_file() {
    let mut headless = bytes("stripped");
    headless[0x28..0x30].fill(0);
    let entry = code_of("entry");
    for files in [
        vec![file("plain")],
        vec![file("stripped")],
        vec![file("stripped"), file("debug")],
        vec![file("debug")],
        vec![parse(headless)],
    ] {
        let program = Program::new(files);
        let function = program.function_at(entry.end - 1).unwrap();
        assert_eq!(
            (&*function.name, function.entry),
            ("entry", Some(entry.start))
        );
        assert!(function.exports.contains(&NameId::of("__libc_entry")));
        assert_ne!(name_at(&program, entry.end).as_deref(), Some("entry"));
    }
}

#[test]
fn startup_code_is_named_only_while_it_has_symbols() {
    let (whole, stripped) = (
        Program::new(vec![file("plain")]),
        Program::new(vec![file("stripped")]),
    );
    for name in ["frame_dummy", "register_tm_clones", "last"] {
        let address = code_of(name).start + 4;
        assert_eq!(name_at(&whole, address).as_deref(), Some(name));
        assert_eq!(name_at(&stripped, address), None);
    }
    let init = file("plain").section(".init").unwrap().addresses.clone();
    assert_eq!(name_at(&whole, init.end - 1).as_deref(), Some("_init"));
    assert_eq!(name_at(&whole, init.end), None);
}

#[test]
fn instructions_and_call_sites_prove_the_same_chain() {
    let [first, middle, last] = ["first", "middle", "last"].map(|name| code_of(name).start);
    let units = Units::new(file("debug"), None, None);
    for (files, dwarf) in [("plain", None), ("debug", Some(&units))] {
        let program = Program::new(vec![file(files)]);
        let callees: Vec<_> = code_of("entry")
            .filter_map(|at| program.callee_of_call(at, dwarf))
            .collect();
        let [Callee::Local(called), Callee::Import(import)] = &callees[..] else {
            panic!("{callees:?} in {files}");
        };
        assert_eq!((*called, &*import.name), (first, "getppid"));
        let links = program.chain(first, Goal::Local(last), dwarf).links;
        assert_eq!(
            links.iter().map(|link| link.entry).collect::<Vec<_>>(),
            [first, middle]
        );
        // Nothing leads back, or out.
        assert_eq!(program.chain(middle, Goal::Local(first), dwarf).links, []);
        assert_eq!(program.chain(first, Goal::Elsewhere, dwarf).links, []);
    }
}

#[test]
fn links_match_only_their_own_files() {
    let link = file("stripped").debug_link().unwrap();
    assert_eq!(
        (&*link.name, link.checksum),
        (&b"debug"[..], file("debug").checksum())
    );
    assert_ne!(link.checksum, file("plain").checksum());
    assert_eq!(
        file("debug").build_id().unwrap(),
        file("stripped").build_id().unwrap()
    );

    let split = Program::new(vec![file("split")])
        .only_symbol("first")
        .unwrap();
    let units = Units::new(file("split"), None, None).split_units([split.address].into_iter());
    let (id, mut package) = (units[0].id, Package::default());
    assert_eq!(package.add(id + 1, &file("split.dwo")), None);
    assert_eq!(package.add(id, &file("split.dwo")), Some(()));
    let mut written = Cursor::new(Vec::new());
    package.write(&mut written).unwrap();
    let written = parse(written.into_inner());
    assert!(written.packs(id) && !written.packs(id + 1));
}

#[test]
fn section_inflates_to_no_more_than_it_claims() {
    let claiming = |size: u64| {
        let at = file("zlib").section(".debug_info").unwrap().stored.start as usize + 8;
        let mut changed = bytes("zlib");
        changed[at..at + 8].copy_from_slice(&size.to_le_bytes());
        let (mut out, file) = (Cursor::new(Vec::new()), parse(changed));
        write_plain(&file, &mut out)
            .ok()
            .map(|()| parse(out.into_inner()))
            .ok_or(file.storage())
    };
    let size = file("plain").section(".debug_info").unwrap().stored_bytes();
    let inlined = Units::new(claiming(size).unwrap(), None, None);
    assert!(code_of("last").any(|at| inlined.inlined_at(at) == [Some("inlined".to_owned())]));
    assert_eq!(
        claiming(9)
            .unwrap()
            .section(".debug_info")
            .unwrap()
            .stored_bytes(),
        9
    );
    assert!(matches!(claiming(size + 1), Err(Storage::Compressed(_))));
    assert!(matches!(claiming(100 << 30), Err(Storage::TooLarge)));
}

/// Also returns the file that the units are read from.
fn inflate(file: &Rc<ElfFile>) -> Option<(Units, Rc<ElfFile>)> {
    let out = tempfile::tempfile().unwrap();
    let sparse = SparseInfo::write(file, &out).ok()?;
    let plain = Rc::new(ElfFile::parse(Rc::new(Growing(out, RefCell::default()))).ok()?);
    let units = Units::new(plain.clone(), None, sparse);
    units.read_from(file);
    Some((units, plain))
}

/// Stands in for a mapping, which would take unsafe code: each look gives what the file now holds.
struct Growing(File, RefCell<&'static [u8]>);

impl Source for Growing {
    fn bytes(&self) -> &[u8] {
        let mut now = vec![0; self.0.metadata().unwrap().len() as usize];
        self.0.read_exact_at(&mut now, 0).unwrap();
        if *self.1.borrow() != now {
            self.1.replace(now.leak());
        }
        *self.1.borrow()
    }
}

#[test]
fn only_the_units_that_are_asked_for_are_inflated() {
    let (compressed, whole) = (file("many"), parse(bytes("many-plain")));
    let info = |file: &ElfFile| file.bytes_of(file.section(".debug_info").unwrap()).to_vec();
    let (units, plain) = inflate(&compressed).unwrap();
    let filled = || info(&plain).iter().filter(|&&byte| byte != 0).count();
    let program = Program::new(vec![compressed.clone()]);
    // Out of order, so that the stream is resumed.
    for (name, grows) in [("f7", true), ("f2", true), ("f7", false), ("f6", true)] {
        let (before, symbol) = (filled(), program.only_symbol(name).unwrap());
        assert_eq!(units.fill([symbol.address].into_iter()), grows);
        assert!(filled() - before < info(&whole).len() / 7);
        assert_eq!(
            units.inlined_at(symbol.end() - 5),
            [Some("inlined".to_owned())]
        );
    }
    // The index may have left a unit out, so code that it lacks takes them all.
    assert!(units.fill([program.only_symbol("frame_dummy").unwrap().address].into_iter()));
    assert!(info(&plain) == info(&whole));
}

/// Asks everything that can be asked of a file.
fn exercise(file: Rc<ElfFile>, addresses: &[u64], unit: u64) {
    let _ = (
        file.build_id(),
        file.debug_link(),
        file.supplement_link(),
        file.supplement_id(),
    );
    let _ = (file.packs(unit), file.mini_debug_info());
    let mut package = Package::default();
    package.add(unit, &file);
    package.write(Cursor::new(Vec::new())).unwrap();
    let units = inflate(&file).map_or_else(
        || Units::new(file.clone(), Some(file.clone()), None),
        |(units, _)| units,
    );
    units.split_units(addresses.iter().copied());
    let program = Program::new(vec![file]);
    program.lacks_unwind_entries();
    program.export(NameId::of("entry"));
    for &address in addresses {
        units.inlined_at(address);
        let name = if program.is_stub(address) {
            program.stub_name(address)
        } else {
            name_at(&program, address)
        };
        assert_ne!(name.as_deref(), Some(""));
        program.callee_of_call(address, Some(&units));
        program.chain(address, Goal::Local(addresses[0]), Some(&units));
    }
    units.damage();
}

#[test]
fn any_bytes_give_an_answer_in_bounded_time() {
    const WORDS: [u64; 6] = [0, 1, 0x7fff_ffff, 0xffff_ffff, u64::MAX - 3, u64::MAX];
    let plain = file("plain");
    let stubs = plain.section(".plt").unwrap().addresses.clone().step_by(8);
    let starts = ["last", "first", "middle", "frame_dummy"].map(|name| code_of(name).start);
    let addresses: Vec<_> = starts
        .into_iter()
        .chain(code_of("entry"))
        .chain(stubs)
        .chain(WORDS)
        .collect();
    let split = Program::new(vec![file("split")])
        .only_symbol("first")
        .unwrap()
        .address;
    let unit = Units::new(file("split"), None, None).split_units([split].into_iter())[0].id;

    for seed in 0..4_000 {
        let mut rng = Rng::with_seed(seed);
        let name = FILES[rng.usize(..SMALL_FILES)];
        let mut damaged = bytes(name);
        // Most of a small file is padding.
        let sections = file(name)
            .sections
            .iter()
            .map(|s| s.stored.start as usize..s.stored.end as usize)
            .collect::<Vec<_>>();
        let table =
            u64::from_le_bytes(*damaged[0x28..].first_chunk().unwrap()) as usize..damaged.len();
        for _ in 0..rng.usize(1..12) {
            let part = match rng.u8(..8) {
                0 => 0..512,
                1 | 2 => table.clone(),
                _ => sections[rng.usize(..sections.len())].clone(),
            };
            let at = rng.usize(part.start..=part.end).min(damaged.len() - 8);
            match rng.u8(..4) {
                0 => damaged[at & !7..][..8]
                    .copy_from_slice(&WORDS[rng.usize(..WORDS.len())].to_le_bytes()),
                1 => damaged[at] ^= 1 << rng.u8(..8),
                _ => damaged[at] = rng.u8(..),
            }
        }
        match rng.u8(..8) {
            // The other architecture's decoders get their turn, and so does a file without sections.
            0 | 1 => damaged[18] ^= 62 ^ 183,
            2 => damaged[0x28..0x30].fill(0),
            _ => {}
        }
        let started = Instant::now();
        if let Ok(file) = ElfFile::parse(Rc::new(damaged)) {
            exercise(Rc::new(file), &addresses, unit);
        }
        assert!(started.elapsed() < Duration::from_secs(10), "seed {seed}");
    }
}
