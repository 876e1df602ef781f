//! Symbol tables, stubs, debug links, DWARF, tail calls and the places for probes.
#![no_main]

use std::fs::File;
use std::io::{self, Cursor};
use std::rc::Rc;

use profiler_fuzz::{history, programs, seed};
use profiler_inspect::describe;
use profiler_inspect::names::dwarf::{Package, SparseInfo, Storage, Units, write_plain};
use profiler_inspect::names::{Callee, ElfFile, Goal, Program};

const BUILDS: [&str; 6] = [
    "$CC -s $PROGRAMS/chain.c -o out",
    "$CC -g -shared -fPIC -DLIBRARY $PROGRAMS/tail_calls.c -o out",
    "$CC -gdwarf-4 -gz $PROGRAMS/inlined.c -o out",
    "$CC -g $PROGRAMS/templates.cpp -o out",
    "$CC -g -gsplit-dwarf $PROGRAMS/inlined.c -o out",
    "$CC -g -gsplit-dwarf -c $PROGRAMS/inlined.c -o unit.o; mv unit.dwo out",
];

fn parse(bytes: Vec<u8>) -> Option<Rc<ElfFile>> {
    ElfFile::parse(Rc::new(bytes)).ok().map(Rc::new)
}

/// As the worker prepares it, but for the pieces that are inflated later and not seen here.
fn dwarf(file: &Rc<ElfFile>) -> io::Result<Option<Units>> {
    let mut plain = Cursor::new(Vec::new());
    let (readable, sparse) = match file.storage() {
        Storage::Plain => (Some(file.clone()), None),
        Storage::Compressed(..0x100_0000) => {
            write_plain(file, &mut plain)?;
            let folder = history::scratch();
            let sparse = SparseInfo::write(file, &File::create(folder.path().join("out"))?)?;
            (parse(plain.into_inner()), sparse)
        }
        _ => (None, None),
    };
    let units = readable.map(|readable| Units::new(readable, Some(file.clone()), sparse));
    Ok(units.inspect(|units| units.read_from(file)))
}

fn run(bytes: &[u8]) -> Option<()> {
    let file = parse(bytes.into())?;
    let _ = (file.build_id(), file.debug_link(), file.supplement_link());
    let _ = (file.supplement_id(), file.packs(1));
    let mut package = Package::default();
    if package.add(1, &file).is_some() {
        let _ = package.write(Cursor::new(Vec::new()));
    }

    let program = Program::new(vec![file.clone()]);
    let mut functions = program.candidates(None, |_| true);
    functions.truncate(8);
    let _ = (program.probes(&functions), program.loader_hook());
    program.lacks_unwind_entries();
    let code = *describe(bytes, 0).ok()?.segments.first()?;
    let spread = (1..24).map(|n| code.address.wrapping_add(code.size / 24 * n));
    let starts = functions.iter().map(|function| function.code.start);
    let addresses = Vec::from_iter(spread.chain(starts));

    let units = dwarf(&file).ok().flatten();
    if let Some(units) = &units {
        units.fill(addresses.iter().copied());
        units.split_units(addresses.iter().copied());
        units.for_each_inlined(|_| true, |_, _| {});
        units.damage();
    }
    for &address in &addresses {
        let _ = (program.stub_name(address), program.function_at(address));
        program.can_probe_return_to(address);
        if let Some(extent) = program.extent(address) {
            program.disassemble(extent.start..extent.end.min(address), 8);
        }
        if let Some(units) = &units {
            let _ = (units.inlined_at(address), units.source_checksums(address));
        }
        let entry = match program.callee_of_call(address, units.as_ref()) {
            Some(Callee::Local(entry)) => entry,
            _ => address,
        };
        program.chain(entry, Goal::Elsewhere, units.as_ref());
    }
    Some(())
}

libfuzzer_sys::fuzz_target!(init: seed(|| BUILDS.into_iter().flat_map(programs::build)), |bytes| {
    run(bytes);
});
