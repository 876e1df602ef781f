//! Attaching to real runtimes whose memory lies, and naming frames in a heap that the input makes up.
#![no_main]

use std::cell::Cell;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, LazyLock};
use std::{env, iter};

use bytemuck::pod_read_unaligned;
use profiler_common::abi::RuntimeFrame;
use profiler_common::runtime::{Heap, Kind, cpython, hotspot, v8};
use profiler_fuzz::{Input, noise, seed};
use profiler_inspect::describe;
use profiler_inspect::runtime::{Detection, Target};

const HEAP_BYTES: usize = 2048;
const WAIT_IN_JAVA: &str = "class W { public static void main(String[] a) throws Exception \
                            { System.out.println(); System.in.read(); } }";

/// It ends with its standard input, and so with this process.
struct Process {
    _child: Child,
    memory: Arc<File>,
    detection: Detection,
    bias: u64,
}

static PROCESSES: LazyLock<Vec<Process>> = LazyLock::new(|| {
    let programs = env::var_os("PROFILER_TEST_RUNTIMES").expect("`cargo xtask fuzz` sets it");
    env::split_paths(&programs)
        .map(|program| start(&program).unwrap())
        .collect()
});

fn start(program: &Path) -> Option<Process> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("W.java"), WAIT_IN_JAVA).unwrap();
    let arguments: &[&str] = match program.file_name()?.to_str()? {
        "python3" => &["-uc", "import sys; print(); sys.stdin.read()"],
        "node" => &["-e", "console.log(); process.stdin.resume()"],
        "java" => &["W.java"],
        other => panic!("how is {other} made to wait?"),
    };
    let mut command = Command::new(program);
    let command = command.args(arguments).current_dir(&folder);
    let command = command.stdin(Stdio::piped()).stdout(Stdio::piped());
    #[expect(clippy::zombie_processes, reason = "it lives as long as this one")]
    let mut child = command.spawn().unwrap();
    child.stdout.as_mut()?.read_exact(&mut [0]).unwrap();

    let maps = fs::read_to_string(format!("/proc/{}/maps", child.id())).unwrap();
    let found = maps.lines().find_map(|line| {
        let fields = Vec::from_iter(line.split_whitespace());
        let path = fields.get(5).filter(|_| fields[1].contains('x'))?;
        let facts = describe(&fs::read(path).ok()?, 0).ok()?;
        let hex = |text| u64::from_str_radix(text, 16).ok();
        let (start, offset) = (hex(fields[0].split('-').next()?)?, hex(fields[2])?);
        let holds = |code: &&profiler_inspect::Segment| offset < code.file_offset + code.size;
        let code = facts.segments.iter().find(holds)?;
        let bias = (start + code.file_offset).wrapping_sub(offset + code.address);
        Some((facts.runtime?, bias))
    });
    let (detection, bias) = found.expect("it holds a runtime");
    Some(Process {
        memory: File::open(format!("/proc/{}/mem", child.id()))
            .unwrap()
            .into(),
        _child: child,
        detection,
        bias,
    })
}

struct Memory<F>(F);

impl<F: Fn(&mut [u8], u64) -> io::Result<usize>> FileExt for Memory<F> {
    fn read_at(&self, into: &mut [u8], address: u64) -> io::Result<usize> {
        self.0(into, address)
    }

    fn write_at(&self, _: &[u8], _: u64) -> io::Result<usize> {
        unreachable!("a process is only read")
    }
}

/// Damages the read of this number. Unlike an address, that is the same in every run.
fn lying(memory: Arc<File>, number: u8, lies: Vec<u8>) -> Target {
    let reads = Cell::new(0_usize);
    Target::new(Memory(move |into: &mut [u8], address| {
        let length = memory.read_at(into, address)?;
        if reads.replace(reads.get() + 1) == usize::from(number) {
            Input(&lies).damage(into);
        }
        Ok(length)
    }))
}

/// The same bytes over and over, so that every pointer leads somewhere.
fn repeating(heap: [u8; HEAP_BYTES]) -> Target {
    Target::new(Memory(move |into: &mut [u8], address: u64| {
        let mut start = address as usize % HEAP_BYTES;
        let mut source = iter::repeat_with(|| &heap[std::mem::take(&mut start)..]);
        let mut rest = &mut *into;
        while !rest.is_empty() {
            io::Write::write(&mut rest, source.next().unwrap_or_default())?;
        }
        Ok(into.len())
    }))
}

/// What the sampler would have sent with the frame.
fn identity(kind: Kind, layout: &[u8], frame: RuntimeFrame, heap: &mut Target) -> Option<u64> {
    match kind {
        Kind::CPython => cpython::identify(&pod_read_unaligned(layout), frame.object, heap),
        Kind::HotSpot => {
            let layout: hotspot::Layout = pod_read_unaligned(layout);
            match frame.sort {
                hotspot::sort::INTERPRETED => {
                    Some(hotspot::identify(&layout, frame.object, heap)?.0)
                }
                hotspot::sort::COMPILED => {
                    (heap.field::<u32>(frame.object, layout.nmethod_compile_id)).map(u64::from)
                }
                _ => heap.field(frame.object, layout.blob_name),
            }
        }
        Kind::V8 => {
            let witness = match frame.sort {
                v8::sort::COMPILED => v8::witness_of_code(frame.position.into(), heap),
                _ => v8::witness_of_bytecode(frame.identity),
            };
            Some(v8::identify(&pod_read_unaligned(layout), frame.object, heap) + witness)
        }
    }
}

fn run(mut input: Input) -> Option<()> {
    let process = input.choose(&PROCESSES);
    let (number, lies) = (input.take(), input.take::<[u8; 32]>());
    let mut memory = lying(process.memory.clone(), number, lies.into());
    let mut runtime = process.detection.attach(process.bias, &mut memory).ok()?;
    let frames: [[u16; 4]; 16] = input.take();
    let mut heap = repeating(input.take());
    for [sort, position, object, identity] in frames {
        let mut frame = RuntimeFrame {
            sort: sort % 5,
            position: position.into(),
            object: object.into(),
            identity: identity.into(),
        };
        let true_identity = self::identity(
            process.detection.kind()?,
            runtime.layout(),
            frame,
            &mut heap,
        );
        frame.identity = true_identity.unwrap_or(frame.identity);
        runtime.name(frame, &mut heap);
    }
    Some(())
}

/// Types, lengths and flags are mostly small numbers.
fn seeds() -> impl Iterator<Item = Vec<u8>> {
    noise(162 + HEAP_BYTES)
        .zip([1, 2, 4, 8].into_iter().cycle())
        .map(|(mut bytes, width)| {
            for number in bytes[162..].chunks_mut(width) {
                number[0] %= 2 << (number[0] / 32 % 7);
                number[1..].fill(0);
            }
            bytes
        })
}

libfuzzer_sys::fuzz_target!(
    init: {
        LazyLock::force(&PROCESSES);
        seed(seeds);
    },
    |bytes| {
        run(Input(bytes));
    }
);
