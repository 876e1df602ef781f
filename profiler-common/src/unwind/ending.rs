//! The ways in which a walk ends.

macro_rules! endings {
    ($($(#[$doc:meta])* $variant:ident = $name:literal, $reason:literal;)*) => {
        /// How a walk ended. All but [`Ending::Root`] become a visible frame, and each has a counter.
        #[repr(u8)]
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Ending {
            $($(#[$doc])* $variant,)*
        }

        impl Ending {
            /// Ordered by value.
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// The name in metrics.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            /// The words in `[truncated: REASON]`.
            pub const fn reason(self) -> &'static str {
                match self {
                    $(Self::$variant => $reason,)*
                }
            }
        }
    };
}

endings! {
    /// The stack is whole.
    Root = "root", "whole";
    /// The file says nothing of this code, and its instructions prove nothing either.
    NoUnwindData = "no_unwind_data", "no unwind data";
    DamagedUnwindData = "damaged_unwind_data", "damaged unwind data";
    /// The unwind data is valid, but says something that a [`Rule`](super::Rule) cannot.
    UnsupportedRule = "unsupported_rule", "unsupported unwind rule";
    /// The rule needs a register whose value no callee saved.
    UnknownRegister = "unknown_register", "register not recoverable";
    /// Code outside any file keeps no frame pointer.
    NoFramePointer = "no_frame_pointer", "generated code without frame pointer";
    /// The return address is not in executable memory, or leads back to the same frame.
    BadReturnAddress = "bad_return_address", "bad return address";
    /// The stack's page is swapped out, or lies beyond the copy that the agent was sent.
    UnreadableStack = "unreadable_stack", "stack not readable";
    TooDeep = "too_deep", "deeper than 1024 frames";
    /// In the kernel, a miss. It is final only when the ring had no room for the stack's copy.
    RulesNotLoaded = "rules_not_loaded", "profiler overloaded";
    /// The kernel walked through a mapping that had already been replaced.
    StaleMapping = "stale_mapping", "library replaced";
    /// The file was deleted, and its process gone, before the agent could open it.
    FileGone = "file_gone", "file gone";
    /// The file is no ELF file of this architecture, or reading it killed the worker.
    UnreadableFile = "unreadable_file", "file not readable";
    /// The process ended before the agent could read its mappings.
    ProcessGone = "process_gone", "process gone";
    Process32Bit = "process_32_bit", "32-bit process";
    /// The sample was taken before the kernel knew the layout of the process's runtime.
    RuntimeNotAttached = "runtime_not_attached", "runtime not yet attached";
    /// A runtime's frame was half built, or its memory was swapped out or had moved on.
    BadRuntimeFrame = "bad_runtime_frame", "runtime frame not readable";
    /// The kernel was handling a probe, and the program counter was not that of the program.
    InProbe = "in_probe", "in a probe";
    /// A thread that a sweep had found off its CPU ran again before its stack had been read.
    WokeEarly = "woke_early", "woke before its stack was read";
}

impl Ending {
    pub fn from_code(code: u8) -> Self {
        let known = Self::ALL.get(usize::from(code));
        known.copied().unwrap_or(Self::DamagedUnwindData)
    }
}
