//! Node.js 20, 22, 24 and 26, each of which has one version of V8.

mod builtins;
mod code;
mod layout;
mod lines;
mod maglev;
mod objects;
mod positions;

use profiler_common::abi::RuntimeFrame;
use profiler_common::runtime::v8::{
    OBJECT_BITS, V8, WITNESS_BITS, identify, sort, witness_of_bytecode, witness_of_code,
};

use self::builtins::Builtins;
use self::code::Call;
use self::layout::Build;
use self::lines::Lines;
use super::{About, Attached, Attaching, Refusal, Runtime, Target, Values};
use crate::SourceFrame;
use crate::elf::Elf;

impl Runtime for V8 {
    const ABOUT: About = About {
        title: "Node.js",
        module: "[javascript]",
        is_library: |name| name.starts_with("libnode.so"),
    };

    fn detect(elf: &Elf) -> Option<Values> {
        let mut values = layout::constants(elf)?;
        builtins::find_tables(elf, &mut values);
        Some(values)
    }

    fn attach(values: &Values, bias: u64, target: &mut Target) -> Attaching {
        let mut build = Build::of(values)?;
        let builtins = Builtins::find(values, bias, &mut build, target).ok_or(Refusal::NotReady)?;
        Ok(Box::new(Engine {
            build,
            builtins,
            lines: Lines::default(),
        }))
    }
}

/// All the heaps of one process.
struct Engine {
    build: Build,
    builtins: Builtins,
    lines: Lines,
}

impl Engine {
    fn name_function(
        &mut self,
        frame: RuntimeFrame,
        target: &mut Target,
    ) -> Option<Vec<SourceFrame>> {
        let build = &self.build;
        let shared = frame.object % (1 << OBJECT_BITS);
        let witness = frame.identity % (1 << WITNESS_BITS);
        let is_there = |target: &mut Target| {
            let is_same = identify(&build.layout, shared, target) == frame.identity - witness;
            (is_same && build.is(shared, build.shared_type, target)).then_some(())
        };
        is_there(target)?;
        let calls = if frame.sort & 0xff == sort::COMPILED {
            let address = frame.object >> OBJECT_BITS << 32 | u64::from(frame.position);
            let is_same = |target: &mut Target| witness_of_code(address, target) == witness;
            is_same(target)
                .then(|| code::compiled(build, &self.builtins, shared, address, target))
                .flatten()
        } else {
            (build.bytecode_of(shared, target))
                .filter(|&bytecode| witness_of_bytecode(bytecode) == witness)
                .map(|bytecode| code::interpreted(build, shared, bytecode, frame.position, target))
        };
        let mut describe = |calls: &[Call]| -> Option<Vec<_>> {
            let frames = calls.iter().map(|call| {
                let function = build.function(call.shared, target)?;
                // A table that the collector has put to other use gives itself away here.
                if call
                    .position
                    .is_some_and(|at| !function.extent.contains(&at))
                {
                    return None;
                }
                let mut line_of = |at| self.lines.find(function.script, at, target);
                Some(SourceFrame {
                    line: call.position.and_then(&mut line_of).unwrap_or(0),
                    start_line: line_of(*function.extent.start()).unwrap_or(0),
                    function: function.name,
                    file: function.file,
                })
            });
            frames.collect()
        };
        // Only its code can vouch for a function that was guessed, or read late.
        let is_certain = calls.is_some() || frame.sort & (sort::GUESSED | sort::LATE) == 0;
        let position = None;
        let frames = (calls.and_then(|calls| describe(&calls)))
            .or_else(|| is_certain.then(|| describe(&[Call { shared, position }]))?)?;
        // The process runs on. What it still holds now was not moved while we read it.
        target.forget();
        is_there(target)?;
        Some(frames)
    }
}

impl Attached for Engine {
    fn version(&self) -> String {
        self.build.release.to_string()
    }

    fn layout(&self) -> &[u8] {
        bytemuck::bytes_of(&self.build.layout)
    }

    fn name(&mut self, frame: RuntimeFrame, target: &mut Target) -> Option<Vec<SourceFrame>> {
        let function = match frame.sort {
            sort::REGEXP => "(regular expression)".into(),
            sort::WASM => "(WebAssembly)".into(),
            sort::BUILTIN => match self.builtins.name(frame.position, target)? {
                // The handlers of bytecodes are the interpreter, whose time is its function's.
                name if name.ends_with("Handler") => return Some(Vec::new()),
                name => format!("Builtins_{name}"),
            },
            _ => {
                let frames = self.name_function(frame, target);
                return frames.or_else(|| (frame.sort & sort::GUESSED != 0).then(Vec::new));
            }
        };
        Some(vec![SourceFrame {
            function,
            file: String::new(),
            line: 0,
            start_line: 0,
        }])
    }
}
