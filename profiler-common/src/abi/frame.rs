//! The words in which a sample holds its user frames. The top bits of the first tell an entry's kind.

const IS_CALL: u64 = 1 << 63;
const IS_RUNTIME_FRAME: u64 = 1 << 62;
const IS_STACK_ADDRESS: u64 = 1 << 61;
const ADDRESS: u64 = IS_STACK_ADDRESS - 1;

/// Where a native frame is executing, as an address in its process.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FrameAddress(u64);

impl FrameAddress {
    /// The instruction that was interrupted.
    #[inline(always)]
    pub const fn exact(address: u64) -> Self {
        Self(address & ADDRESS)
    }

    /// The call that will return to `address`, which may itself be in the next function.
    #[inline(always)]
    pub const fn call_before(address: u64) -> Self {
        Self(address.wrapping_sub(1) & ADDRESS | IS_CALL)
    }

    /// An address inside the instruction.
    #[inline(always)]
    pub const fn address(self) -> u64 {
        self.0 & ADDRESS
    }

    #[inline(always)]
    pub const fn is_call(self) -> bool {
        self.0 & IS_CALL != 0
    }

    #[inline(always)]
    pub const fn to_word(self) -> u64 {
        self.0
    }
}

/// A frame that its runtime will name. In one process, equal frames must always have equal names,
/// whatever code has been moved, freed or compiled in between.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RuntimeFrame {
    /// Which of the runtime's own sorts of frame this is.
    pub sort: u16,
    /// Where in the code it is.
    pub position: u32,
    /// The address of what describes the code.
    pub object: u64,
    /// Tells `object` from whatever else has had, or will have, its address.
    pub identity: u64,
}

impl RuntimeFrame {
    #[inline(always)]
    pub const fn to_words(self) -> [u64; 3] {
        let first = IS_RUNTIME_FRAME | (self.sort as u64) << 32 | self.position as u64;
        [first, self.object, self.identity]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entry {
    Native(FrameAddress),
    Runtime(RuntimeFrame),
    /// A place on the machine's stack, by which frames kept apart are matched with native ones.
    StackAddress(u64),
}

impl Entry {
    #[inline(always)]
    pub const fn stack_address_word(address: u64) -> u64 {
        address & ADDRESS | IS_STACK_ADDRESS
    }

    pub fn all_in(words: &[u64]) -> impl Iterator<Item = Self> {
        let mut words = words.iter().copied();
        core::iter::from_fn(move || {
            let first = words.next()?;
            Some(match first & (IS_RUNTIME_FRAME | IS_STACK_ADDRESS) {
                0 => Self::Native(FrameAddress(first)),
                IS_STACK_ADDRESS => Self::StackAddress(first & ADDRESS),
                _ => Self::Runtime(RuntimeFrame {
                    sort: (first >> 32) as u16,
                    position: first as u32,
                    object: words.next()?,
                    identity: words.next()?,
                }),
            })
        })
    }
}
