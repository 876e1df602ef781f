//! HotSpot's compressed streams: `share/code/compressedStream.cpp` and `utilities/unsigned5.hpp`.

use profiler_common::runtime::Heap;
use profiler_common::runtime::hotspot::Layout;

use crate::runtime::Target;

/// A byte from here up is followed by another.
const FIRST_HIGH_BYTE: u8 = 192;

pub struct Numbers<'a> {
    address: u64,
    lowest_byte: u8,
    target: &'a mut Target,
}

impl<'a> Numbers<'a> {
    pub fn at(address: u64, layout: &Layout, target: &'a mut Target) -> Self {
        Self {
            address,
            lowest_byte: (layout.release >= 20).into(),
            target,
        }
    }

    pub fn byte(&mut self) -> Option<u8> {
        let byte = self.target.load(self.address)?;
        self.address = self.address.wrapping_add(1);
        Some(byte)
    }

    pub fn unsigned(&mut self) -> Option<u32> {
        let mut sum = 0u32;
        for n in 0..5 {
            let byte = self.byte()?;
            sum = sum.wrapping_add(u32::from(byte.checked_sub(self.lowest_byte)?) << (6 * n));
            if byte < FIRST_HIGH_BYTE {
                break;
            }
        }
        Some(sum)
    }

    pub fn signed(&mut self) -> Option<i32> {
        let folded = self.unsigned()?;
        Some((folded >> 1) as i32 ^ -((folded & 1) as i32))
    }
}
