//! The smallest ELF files that have rules.

use std::ops::Range;

use profiler_inspect::Machine;

/// The address and the file offset of the code.
pub const TEXT: u64 = 0x1000;

pub struct Image {
    pub machine: Machine,
    pub code: Vec<u8>,
    /// Zero for a library.
    pub entry: u64,
    /// The addresses and the call frame instructions of each entry of `.eh_frame`, in order.
    pub frames: Vec<(Range<u64>, Vec<u8>)>,
}

impl Image {
    /// A file whose code is all traps, so that only `frames` give rules.
    pub fn with_frames(machine: Machine, frames: Vec<(Range<u64>, Vec<u8>)>) -> Self {
        let code = vec![0; (frames.last().unwrap().0.end - TEXT) as usize];
        Self {
            machine,
            code,
            entry: 0,
            frames,
        }
    }

    /// A file without sections: a segment of code, and one with `.eh_frame` and its index.
    pub fn bytes(&self) -> Vec<u8> {
        let data = (TEXT + self.code.len() as u64).next_multiple_of(8);
        let (mut tables, index) = self.tables(data);
        let (kind, machine) = (
            if self.entry == 0 { 3 } else { 2 },
            if self.machine == Machine::X86_64 {
                62
            } else {
                183
            },
        );

        let mut file = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".to_vec();
        file.extend([kind, machine, 1, 0].map(u16::to_le_bytes).concat());
        file.extend([self.entry, 64, 0].map(u64::to_le_bytes).concat());
        file.extend([0, 0, 64, 56, 3, 64, 0, 0].map(u16::to_le_bytes).concat());
        let end = data + tables.len() as u64;
        let segments = [
            (object::elf::PT_LOAD, 5, TEXT, self.code.len() as u64),
            (object::elf::PT_LOAD, 4, data, end - data),
            (object::elf::PT_GNU_EH_FRAME, 4, index, end - index),
        ];
        for (kind, flags, start, size) in segments {
            file.extend([kind, flags].map(u32::to_le_bytes).concat());
            file.extend(
                [start, start, start, size, size, 8]
                    .map(u64::to_le_bytes)
                    .concat(),
            );
        }
        file.resize(TEXT as usize, 0);
        file.extend(&self.code);
        file.resize(data as usize, 0);
        file.append(&mut tables);
        file
    }

    /// `.eh_frame` at `address` and then its index, and the address of that.
    fn tables(&self, address: u64) -> (Vec<u8>, u64) {
        // Factors of 1 and -8, the return address's column, and the state on entry.
        let common: &[u8] = match self.machine {
            Machine::X86_64 => b"\0\0\0\0\x01\0\x01\x78\x10\x0c\x07\x08\x90\x01",
            _ => b"\0\0\0\0\x01\0\x01\x78\x1e\x0c\x1f\x00",
        };
        let mut bytes = [&(common.len() as u32).to_le_bytes(), common].concat();
        let mut index = vec![1, 4, 4, 4];
        index.extend(
            [address, self.frames.len() as u64]
                .map(u64::to_le_bytes)
                .concat(),
        );
        for (code, instructions) in &self.frames {
            let offset = bytes.len() as u32;
            index.extend(
                [code.start, address + u64::from(offset)]
                    .map(u64::to_le_bytes)
                    .concat(),
            );
            bytes.extend(
                [20 + instructions.len() as u32, offset + 4]
                    .map(u32::to_le_bytes)
                    .concat(),
            );
            bytes.extend(
                [code.start, code.end - code.start]
                    .map(u64::to_le_bytes)
                    .concat(),
            );
            bytes.extend(instructions);
        }
        bytes.extend([0; 4]);
        let index_address = address + bytes.len() as u64;
        ([bytes, index].concat(), index_address)
    }
}
