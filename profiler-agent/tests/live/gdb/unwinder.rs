//! The profiler's own rules and step, on the memory of a stopped process.

use std::collections::HashMap;
use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use bytemuck::Zeroable;
use profiler_common::abi::table::{CHUNK_BITS, CodeKey, find_rule};
use profiler_common::abi::{FrameAddress, MAX_USER_FRAMES};
use profiler_common::unwind::{self, Ending, Memory, Registers, Rule, Tables, Trace};

use super::session::Frame;

#[cfg(target_arch = "x86_64")]
type Native = unwind::X86_64;
#[cfg(target_arch = "aarch64")]
type Native = unwind::Aarch64;

pub struct Unwinder {
    pid: u32,
    memory: File,
    code: Vec<Mapping>,
    files: HashMap<String, Vec<u8>>,
    chunks: HashMap<(String, u32), Vec<u64>>,
    frames: Vec<Frame>,
}

pub struct Walk {
    /// Leaf first, without names.
    pub frames: Vec<Frame>,
    pub ending: Ending,
}

struct Mapping {
    addresses: Range<u64>,
    file_offset: u64,
    path: String,
}

impl Unwinder {
    pub fn of(pid: u32) -> Self {
        Self {
            pid,
            memory: File::open(format!("/proc/{pid}/mem")).unwrap(),
            code: Vec::new(),
            files: HashMap::new(),
            chunks: HashMap::new(),
            frames: Vec::new(),
        }
    }

    pub fn walk(&mut self, values: &[u64]) -> Walk {
        self.read_mappings();
        let mut registers = Registers::zeroed();
        registers.values[..values.len()].copy_from_slice(values);
        registers.mark_interrupted();
        loop {
            if let Err(code) = unwind::step::<Native>(&mut registers, self) {
                return Walk {
                    frames: std::mem::take(&mut self.frames),
                    ending: Ending::from_code(code),
                };
            }
        }
    }

    pub fn is_code(&self, address: u64) -> bool {
        self.mapping(address).is_some()
    }

    /// Whether the bytes before `address` can be a call instruction.
    pub fn follows_call(&self, address: u64) -> bool {
        let mut bytes = [0; 8];
        if !self.is_code(address.wrapping_sub(1))
            || self.memory.read_exact_at(&mut bytes, address - 8).is_err()
        {
            return false;
        }
        if cfg!(target_arch = "aarch64") {
            // `bl`, and `blr` with or without authentication.
            let word = (u64::from_le_bytes(bytes) >> 32) as u32;
            return word >> 26 == 0b10_0101 || word & 0xfeff_f000 == 0xd63f_0000;
        }
        // `call` with a displacement, and through a register or memory in each of its lengths.
        let is_indirect =
            |length: usize| bytes[8 - length] == 0xff && bytes[9 - length] >> 3 & 7 == 2;
        bytes[3] == 0xe8 || [2, 3, 4, 6, 7].into_iter().any(is_indirect)
    }

    /// `PATH+OFFSET`
    pub fn place(&self, address: u64) -> String {
        self.mapping(address)
            .map_or(format!("{address:#x}"), |mapping| {
                format!("{}+{:#x}", mapping.path, mapping.file_offset_of(address))
            })
    }

    fn mapping(&self, address: u64) -> Option<&Mapping> {
        self.code
            .iter()
            .find(|mapping| mapping.addresses.contains(&address))
    }

    fn read_mappings(&mut self) {
        let maps = fs::read_to_string(format!("/proc/{}/maps", self.pid)).unwrap();
        let hex = |text| u64::from_str_radix(text, 16).unwrap();
        let mappings = maps.lines().filter_map(|line| {
            let fields: Vec<_> = line.splitn(6, ' ').collect();
            let (start, end) = fields[0].split_once('-')?;
            fields[1].contains('x').then(|| Mapping {
                addresses: hex(start)..hex(end),
                file_offset: hex(fields[2]),
                path: fields[5].trim().to_owned(),
            })
        });
        self.code = mappings.collect();
    }
}

impl Mapping {
    fn file_offset_of(&self, address: u64) -> u64 {
        address - self.addresses.start + self.file_offset
    }

    fn file(&self, memory: &File) -> Vec<u8> {
        if self.path != "[vdso]" {
            return fs::read(&self.path).unwrap();
        }
        let mut bytes = vec![0; self.addresses.clone().count()];
        memory
            .read_exact_at(&mut bytes, self.addresses.start)
            .unwrap();
        bytes
    }
}

impl Memory for Unwinder {
    const FOLLOWS_SPARES: bool = true;

    fn read(&mut self, address: u64) -> Option<u64> {
        let mut word = [0; 8];
        self.memory.read_exact_at(&mut word, address).ok()?;
        Some(u64::from_ne_bytes(word))
    }

    /// No program here maps code above 48 bits, and signatures lie there.
    fn address_mask(&self) -> u64 {
        (1 << 48) - 1
    }
}

impl Tables for Unwinder {
    fn rule(&mut self, address: u64) -> Result<Rule, Ending> {
        let mapping = self
            .code
            .iter()
            .find(|mapping| mapping.addresses.contains(&address));
        let mapping = mapping.ok_or(Ending::BadReturnAddress)?;
        let file_offset = mapping.file_offset_of(address) as u32;
        let number = file_offset >> CHUNK_BITS;
        let words = self
            .chunks
            .entry((mapping.path.clone(), number))
            .or_insert_with(|| {
                let file = self.files.entry(mapping.path.clone());
                let file = file.or_insert_with(|| mapping.file(&self.memory));
                let chunks =
                    profiler_inspect::compile_rules(file, None, number..number + 1).unwrap();
                chunks[0].words().unwrap()
            });
        Ok(find_rule(&words[..], 0, CodeKey::new(1, file_offset)).unwrap())
    }
}

impl Trace for Unwinder {
    fn push(&mut self, frame: FrameAddress) -> Result<(), Ending> {
        if self.frames.len() == MAX_USER_FRAMES {
            return Err(Ending::TooDeep);
        }
        self.frames.push(Frame {
            pc: frame.address() + u64::from(frame.is_call()),
            is_call: frame.is_call(),
            name: String::new(),
        });
        Ok(())
    }
}
