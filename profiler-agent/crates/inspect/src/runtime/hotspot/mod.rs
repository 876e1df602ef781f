//! HotSpot, the JVM of OpenJDK 11 to 25.

mod layout;
mod method;
mod numbers;
mod scopes;
mod tables;

use foldhash::HashMap;
use memchr::memmem;
use object::{Object, ObjectSymbol};
use profiler_common::abi::RuntimeFrame;
use profiler_common::runtime::Heap;
use profiler_common::runtime::hotspot::{HotSpot, Layout, identify, sort};

use self::method::{Method, Methods};
use self::scopes::Scopes;
use self::tables::{Lack, Library, Tables};
use super::{About, Attached, Attaching, Refusal, Runtime, Target, Values};
use crate::SourceFrame;
use crate::elf::Elf;

const RELEASES: std::ops::RangeInclusive<u16> = 11..=25;
/// The name of a field that is set early in the JVM's start.
const EARLY_FIELD: &str = "_call_stub_return_address";
/// Methods are kept so that their further lines need no reading. Names are kept by the caller.
const MAX_KEPT_BYTES: usize = 256 << 10;
const MAX_ROUTINES: usize = 4096;
const MAX_STUB_NAME_BYTES: u64 = 1024;

impl Runtime for HotSpot {
    const ABOUT: About = About {
        title: "HotSpot",
        module: "[java]",
        is_library: |name| name == "libjvm.so",
    };

    fn detect(elf: &Elf) -> Option<Values> {
        let exported = |name: &str| Some((name.to_owned(), elf.exported(name)?.start));
        let mut values: Values = tables::EXPORTS
            .into_iter()
            .map(exported)
            .collect::<Option<_>>()?;
        let symbols = elf.file.iter().flat_map(|file| file.symbols());
        let variables = symbols.filter(|symbol| symbol.kind() == object::SymbolKind::Data);
        values.extend(variables.filter_map(|symbol| {
            let name = symbol.name().ok()?;
            (layout::SYMBOLS.contains(&name)).then(|| (name.to_owned(), symbol.address()))
        }));
        if let Some(constants) = elf.section(".rodata")
            && let Some(at) = memmem::find(&constants.bytes, format!("{EARLY_FIELD}\0").as_bytes())
        {
            values.insert(
                EARLY_FIELD.into(),
                constants.address.wrapping_add(at as u64),
            );
        }
        Some(values)
    }

    fn attach(values: &Values, bias: u64, target: &mut Target) -> Attaching {
        let library = Library { values, bias };
        if let Some(name) = library.address(EARLY_FIELD)
            && library.is_unset(name, target) != Some(false)
        {
            return Err(Refusal::NotReady);
        }
        let tables = Tables::read(library, target).ok_or(Refusal::NotReady)?;
        // The library's initializers may not have filled the tables yet.
        let early = tables.value::<u64>(0, "StubRoutines::_call_stub_return_address", target);
        if matches!(early, Ok(0) | Err(_)) {
            return Err(Refusal::NotReady);
        }
        let (first, last) = RELEASES.into_inner();
        let unsupported = |what: String| {
            Refusal::Unsupported(format!("{what} is not supported: {first} to {last} are"))
        };
        // Before 9, the VM's number was not Java's.
        let release = match tables.has("CodeCache::_heaps") {
            true => tables.value(0, "Abstract_VM_Version::_vm_major_version", target),
            false => tables.get("CodeCache::_heap").map(|_| 8),
        };
        let release = match release {
            Ok(0) | Err(Lack::Readiness) => return Err(Refusal::NotReady),
            Ok(release) if RELEASES.contains(&release) => release,
            Ok(release) => return Err(unsupported(release.to_string())),
            Err(Lack::Entry(_)) => return Err(unsupported("of an unknown version".into())),
        };
        match Machine::new(release, (library, &tables), target) {
            Ok(machine) => Ok(Box::new(machine)),
            Err(Lack::Readiness) => Err(Refusal::NotReady),
            Err(Lack::Entry(names)) => Err(Refusal::Unsupported(format!(
                "{release} is not supported in this build: its tables lack {names}"
            ))),
        }
    }
}

struct Machine {
    layout: Layout,
    scopes: Scopes,
    methods: Methods,
    block_used: u16,
    /// The address of the pointer to the newest `StubCodeDesc`.
    routines: Option<u64>,
    /// By address and identity.
    kept: HashMap<(u64, u64), Method>,
    kept_bytes: usize,
}

impl Machine {
    fn new(
        release: u16,
        (library, tables): (Library, &Tables),
        target: &mut Target,
    ) -> Result<Self, Lack> {
        Ok(Self {
            scopes: Scopes::new(tables)?,
            methods: Methods::new(tables)?,
            block_used: tables.small("HeapBlock::Header::_used")?,
            layout: layout::read(release, (library, tables), target)?,
            routines: library.address(layout::ROUTINES),
            kept: HashMap::default(),
            kept_bytes: 0,
        })
    }

    fn call(&mut self, method: u64, bytecode: u32, target: &mut Target) -> Option<SourceFrame> {
        let key = (method, identify(&self.layout, method, target)?.0);
        if !self.kept.contains_key(&key) {
            let read = self.methods.read(&self.layout, method, target)?;
            if self.kept_bytes > MAX_KEPT_BYTES {
                (self.kept, self.kept_bytes) = Default::default();
            }
            self.kept_bytes += read.bytes();
            self.kept.insert(key, read);
        }
        Some(self.kept[&key].at(bytecode))
    }

    /// Whether what a frame refers to is still what it was.
    fn is_there(&self, frame: RuntimeFrame, target: &mut Target) -> Option<bool> {
        let (layout, object) = (&self.layout, frame.object);
        if frame.sort == sort::INTERPRETED {
            return Some(identify(layout, object, target)?.0 == frame.identity);
        }
        let block = object.wrapping_sub(layout.block_bytes.into());
        let is_same = if frame.sort == sort::COMPILED {
            let id: u32 = target.field(object, layout.nmethod_compile_id)?;
            u64::from(id) == frame.identity && self.scopes.method_of(object, target)? != 0
        } else {
            target.field::<u64>(object, layout.blob_name)? == frame.identity
        };
        Some(is_same && target.field::<u8>(block, self.block_used)? == 1)
    }

    fn compiled(&mut self, frame: RuntimeFrame, target: &mut Target) -> Option<Vec<SourceFrame>> {
        let place = (frame.object, frame.position);
        let calls = self.scopes.at(&self.layout, place, target)?.into_iter();
        let calls = calls.map(|(method, bytecode)| self.call(method, bytecode, target));
        let mut calls: Vec<_> = calls.collect::<Option<_>>()?;
        // The walk meets this glue only while none of a virtual thread's frames are frozen.
        calls.retain(|call| call.function != "jdk.internal.vm.Continuation.enterSpecial");
        Some(calls)
    }

    fn stub(&self, frame: RuntimeFrame, target: &mut Target) -> Option<SourceFrame> {
        let routine = match frame.position {
            0 => None,
            offset => self.routine_at(frame.object.wrapping_add(offset.into()), target),
        };
        let name = target.c_string(routine.unwrap_or(frame.identity), MAX_STUB_NAME_BYTES)?;
        Some(named(&name))
    }

    /// The address of the name of the routine that holds `address`: `runtime/stubCodeGenerator.hpp`.
    fn routine_at(&self, address: u64, target: &mut Target) -> Option<u64> {
        let mut routine = target.load(self.routines?)?;
        for _ in 0..MAX_ROUTINES {
            let [next, _group, name, start, end]: [u64; 5] = target.load(routine)?;
            if (start..end).contains(&address) {
                return Some(name);
            }
            routine = next;
        }
        None
    }
}

fn named(function: &str) -> SourceFrame {
    SourceFrame {
        function: function.into(),
        file: String::new(),
        line: 0,
        start_line: 0,
    }
}

impl Attached for Machine {
    fn version(&self) -> String {
        self.layout.release.to_string()
    }

    fn layout(&self) -> &[u8] {
        bytemuck::bytes_of(&self.layout)
    }

    fn name(&mut self, frame: RuntimeFrame, target: &mut Target) -> Option<Vec<SourceFrame>> {
        if frame.sort == sort::FROZEN {
            return Some(vec![named("[frames of a virtual thread in the heap]")]);
        }
        self.is_there(frame, target)?.then_some(())?;
        let calls = match frame.sort {
            sort::INTERPRETED => {
                (self.call(frame.object, frame.position, target)).map(|call| vec![call])
            }
            sort::COMPILED => self.compiled(frame, target),
            _ => self.stub(frame, target).map(|stub| vec![stub]),
        };
        // The process runs on. What it still holds now was not freed while we read it.
        target.forget();
        if self.is_there(frame, target) != Some(true) {
            (self.kept, self.kept_bytes) = Default::default();
            return None;
        }
        calls
    }
}
