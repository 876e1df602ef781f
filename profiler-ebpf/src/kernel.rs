//! Safe forms of the kernel's helpers.

use core::ffi::c_void;
use core::mem::MaybeUninit;
use core::ops::ControlFlow;

use aya_ebpf::helpers::generated as helpers;

/// An address in the kernel. Reading through a bad one gives zeros.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Pointer(pub u64);

impl Pointer {
    #[inline(always)]
    pub fn is_null(self) -> bool {
        self.0 == 0
    }

    #[inline(always)]
    pub fn add(self, offset: u32) -> Self {
        Self(self.0.wrapping_add(offset.into()))
    }

    #[inline(always)]
    pub fn u32(self, offset: u32) -> u32 {
        self.add(offset).number()
    }

    #[inline(always)]
    pub fn u64(self, offset: u32) -> u64 {
        self.add(offset).number()
    }

    #[inline(always)]
    pub fn follow(self, offset: u32) -> Self {
        Self(self.u64(offset))
    }

    #[inline(always)]
    fn number<T: Number>(self) -> T {
        let mut value = MaybeUninit::<T>::uninit();
        // SAFETY: the helper fills all of `value`, with zeros on a fault, and any bits are a number.
        unsafe {
            let size = size_of::<T>() as u32;
            helpers::bpf_probe_read_kernel(value.as_mut_ptr().cast(), size, self.0 as _);
            value.assume_init()
        }
    }

    #[inline(always)]
    pub fn copy_to<T: Number>(self, into: &mut [T]) {
        let size = size_of_val(into) as u32;
        // SAFETY: the helper writes only the bytes of `into`, and any bits are a number.
        unsafe { helpers::bpf_probe_read_kernel(into.as_mut_ptr().cast(), size, self.0 as _) };
    }

    /// Copies a string with its zero byte, and returns how many bytes that took.
    #[inline(always)]
    pub fn copy_text_to(self, into: &mut [u8]) -> Option<usize> {
        let (buffer, size) = (into.as_mut_ptr().cast(), into.len() as u32);
        // SAFETY: the helper writes at most `size` bytes.
        let length = unsafe { helpers::bpf_probe_read_kernel_str(buffer, size, self.0 as _) };
        usize::try_from(length).ok()
    }
}

/// A type for which any bits are a valid value.
pub trait Number: Copy {}
impl Number for u8 {}
impl Number for u32 {}
impl Number for u64 {}

/// Copies from the current process. Fails as a whole if any page is not in memory.
#[inline(always)]
pub fn read_user<T: Number>(address: u64, into: &mut [T]) -> Option<()> {
    let (buffer, size) = (into.as_mut_ptr().cast(), size_of_val(into) as u32);
    // SAFETY: the helper writes only the bytes of `into`, and any bits are a number.
    (unsafe { helpers::bpf_probe_read_user(buffer, size, address as _) } == 0).then_some(())
}

#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: the helper takes no arguments.
    unsafe { helpers::bpf_ktime_get_ns() }
}

/// A word of a program's context: a tracepoint's argument, or a perf event's register.
#[inline(always)]
pub fn argument<const N: usize>(context: *mut c_void) -> u64 {
    // SAFETY: the verifier refuses a program that reads beyond its context.
    unsafe { context.cast::<u64>().add(N).read_volatile() }
}

/// Spreads the bits of a number over the upper ones.
#[inline(always)]
pub fn mix(number: u64) -> u64 {
    number.wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// The body of a loop that the verifier checks once, however often it runs.
pub trait Loop {
    /// Returns `None` to leave the loop.
    fn round(&mut self, index: u32) -> Option<()>;

    #[inline(always)]
    fn repeat(&mut self, rounds: u32)
    where
        Self: Sized,
    {
        extern "C" fn callback<L: Loop>(index: u32, body: &mut L) -> u64 {
            body.round(index).is_none().into()
        }
        let callback = callback::<Self> as *mut c_void;
        // SAFETY: the helper hands `self` to `callback`, whose type matches, before it returns.
        unsafe { helpers::bpf_loop(rounds, callback, (&raw mut *self).cast(), 0) };
    }
}

/// The first value that `round` breaks with, in up to `rounds` calls, or else zero.
///
/// A plain loop would have older verifiers check the rest of the program once for each way out.
#[inline(always)]
pub fn search(rounds: u32, round: impl FnMut(u32) -> ControlFlow<u64>) -> u64 {
    struct Search<F>(F, u64);

    impl<F: FnMut(u32) -> ControlFlow<u64>> Loop for Search<F> {
        #[inline(always)]
        fn round(&mut self, index: u32) -> Option<()> {
            self.0(index)
                .map_break(|found| self.1 = found)
                .continue_value()
        }
    }

    let mut search = Search(round, 0);
    search.repeat(rounds);
    search.1
}
