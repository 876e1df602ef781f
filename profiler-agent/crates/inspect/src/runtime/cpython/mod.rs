//! CPython 3.10 to 3.15.

mod layout;
mod lines;
mod objects;
mod qualified;

use foldhash::HashMap;
use memchr::memmem;
use object::{Object, ObjectSection};
use profiler_common::abi::RuntimeFrame;
use profiler_common::runtime::Heap;
use profiler_common::runtime::cpython::{CPython, GLOBALS_BITS, identify};

use self::layout::Build;
use super::{About, Attached, Attaching, Runtime, Target, Values};
use crate::SourceFrame;
use crate::elf::Elf;

const STATE: &str = "state";
const MINOR: &str = "minor";
/// Code is kept so that one object's further lines need no reading. Names are kept by the caller.
const MAX_KEPT_BYTES: usize = 128 << 10;

impl Runtime for CPython {
    const ABOUT: About = About {
        title: "CPython",
        module: "[python]",
        // The second only leads to the real one.
        is_library: |name| name.starts_with("libpython3.") && name != "libpython3.so",
    };

    fn detect(elf: &Elf) -> Option<Values> {
        // The section outlives stripping, also where nothing is exported.
        let section = || Some(elf.file.as_ref()?.section_by_name(".PyRuntime")?.address());
        let state = elf.exported("_PyRuntime").map(|state| state.start);
        let state = state.or_else(section)?;
        // A program can hold a mere copy of the library's variable.
        if elf.needed().any(|name| name.starts_with(b"libpython3.")) {
            return None;
        }
        let minor = minor_version(elf).unwrap_or(0);
        Some([(STATE.into(), state), (MINOR.into(), minor.into())].into())
    }

    fn attach(values: &Values, bias: u64, target: &mut Target) -> Attaching {
        let value = |name| values.get(name).copied().unwrap_or(0);
        let state = value(STATE).wrapping_add(bias);
        Ok(Box::new(Interpreter {
            build: Build::of(value(MINOR) as u16, state, target)?,
            codes: HashMap::default(),
            kept_bytes: 0,
        }))
    }
}

fn minor_version(elf: &Elf) -> Option<u8> {
    if let Some(version) = elf.exported("Py_Version") {
        return elf.bytes_from(version.start)?.get(2).copied();
    }
    // The suffix of extension modules, such as `.cpython-310-x86_64-linux-gnu.so`.
    const TAG: &[u8] = b".cpython-3";
    let constants = elf.section(".rodata")?.bytes;
    let after = &constants[memmem::find(&constants, TAG)? + TAG.len()..];
    let digits = after.iter().take_while(|byte| byte.is_ascii_digit());
    str::from_utf8(&after[..digits.count()]).ok()?.parse().ok()
}

struct Interpreter {
    build: Build,
    /// By address and identity.
    codes: HashMap<(u64, u64), Code>,
    kept_bytes: usize,
}

struct Code {
    name: String,
    file: String,
    first_line: i32,
    lines: Vec<u8>,
}

impl Interpreter {
    fn read_code(&self, frame: RuntimeFrame, target: &mut Target) -> Option<Code> {
        let (build, object) = (&self.build, frame.object);
        let globals = match build.layout.minor {
            10 => frame.identity % (1 << GLOBALS_BITS),
            _ => 0,
        };
        let is_there = |target: &mut Target| {
            let is_same = identify(&build.layout, object, target)? == frame.identity - globals;
            (is_same && build.is_live_code(object, target)?).then_some(())
        };
        is_there(target)?;
        let mut string = |offset| build.string(target.field(object, offset)?, target);
        let mut code = Code {
            name: string(build.code_qualified_name)?,
            file: string(build.layout.code_file)?,
            first_line: target.field(object, build.layout.code_first_line)?,
            lines: build.bytes(target.field(object, build.code_lines)?, target)?,
        };
        // The process runs on. What it still holds now was not freed while we read it.
        target.forget();
        is_there(target)?;
        if globals != 0 && code.name != "<module>" {
            code.name = qualified::find(build, object, globals << 4, target)
                .filter(|name| name.ends_with(&code.name))
                .unwrap_or(code.name);
        }
        Some(code)
    }
}

impl Attached for Interpreter {
    fn version(&self) -> String {
        let suffix = if self.build.is_free_threaded { "t" } else { "" };
        format!("3.{}{suffix}", self.build.layout.minor)
    }

    fn layout(&self) -> &[u8] {
        bytemuck::bytes_of(&self.build.layout)
    }

    fn name(&mut self, frame: RuntimeFrame, target: &mut Target) -> Option<Vec<SourceFrame>> {
        let key = (frame.object, frame.identity);
        if !self.codes.contains_key(&key) {
            let code = self.read_code(frame, target)?;
            if self.kept_bytes > MAX_KEPT_BYTES {
                (self.codes, self.kept_bytes) = Default::default();
            }
            self.kept_bytes +=
                size_of::<Code>() + code.name.len() + code.file.len() + code.lines.len();
            self.codes.insert(key, code);
        }
        let code = &self.codes[&key];
        // From 3.13, a class's `__init__` returns to a made-up frame that tracebacks hide too.
        if code.name == "__init__" && code.file == "__init__" {
            return Some(Vec::new());
        }
        let offset = frame.position as i32;
        let lines = match self.build.layout.minor {
            10 => lines::in_pairs(&code.lines, offset),
            _ => lines::in_locations(&code.lines, offset),
        };
        let line = lines.and_then(|lines| code.first_line.checked_add(lines));
        Some(vec![SourceFrame {
            function: code.name.clone(),
            file: code.file.clone(),
            line: line.map_or(0, |line| line.max(0) as u32),
            start_line: code.first_line.max(0) as u32,
        }])
    }
}
