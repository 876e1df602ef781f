//! Where one build of CPython has its fields.
//!
//! From 3.13 the interpreter's state starts with a table of offsets, `_Py_DebugOffsets`, whose own
//! layout is fixed for each release. The offsets of older releases are fixed themselves. The
//! numbers here are what `offsetof` gives with each release's headers, on both architectures.

use profiler_common::runtime::Heap;
use profiler_common::runtime::cpython::Layout;

use crate::runtime::{Refusal, Target};

const SUPPORTED: &str = "3.10 to 3.15 are";

/// What the kernel needs, and what only naming does.
pub struct Build {
    pub layout: Layout,
    pub is_free_threaded: bool,
    /// The plain name in 3.10.
    pub code_qualified_name: u16,
    pub code_lines: u16,
    /// How much longer than usual the header of every object is.
    pub header_growth: u16,
}

impl Build {
    pub fn of(minor: u16, state: u64, target: &mut Target) -> Result<Self, Refusal> {
        let unsupported =
            |what| Refusal::Unsupported(format!("{what} is not supported: {SUPPORTED}"));
        match minor {
            0 => Err(unsupported("of an unknown version".into())),
            10..=12 => Ok(Self::fixed(minor, state)),
            13..=15 => {
                let table = target.load(state).ok_or(Refusal::NotReady)?;
                Self::published(minor, state, &table)
                    .ok_or_else(|| unsupported(format!("3.{minor} as a pre-release or a fork")))
            }
            _ => Err(unsupported(format!("3.{minor}"))),
        }
    }

    fn fixed(minor: u16, state: u64) -> Self {
        let by_release = |offsets: [u16; 3]| offsets[usize::from(minor - 10)];
        Self {
            layout: Layout {
                interpreters: state.wrapping_add(by_release([32, 40, 40]).into()),
                minor,
                interpreter_next: 0,
                interpreter_threads: by_release([8, 16, 72]),
                thread_id: by_release([176, 152, 136]),
                current_frame: by_release([24, 8, 0]),
                thread_cframe: by_release([48, 56, 56]),
                cframe_previous: by_release([8, 16, 8]),
                frame_previous: by_release([24, 48, 8]),
                frame_code: by_release([32, 32, 0]),
                frame_instruction: by_release([96, 56, 56]),
                frame_mark: by_release([0, 68, 70]),
                code_instructions: by_release([0, 184, 192]),
                code_version: by_release([0, 0, 92]),
                code_first_line: by_release([40, 72, 68]),
                code_name: by_release([112, 120, 120]),
                code_file: by_release([104, 112, 112]),
                string_text: by_release([48, 48, 40]),
                ..Layout::default()
            },
            is_free_threaded: false,
            code_qualified_name: by_release([112, 128, 128]),
            code_lines: by_release([120, 136, 136]),
            header_growth: 0,
        }
    }

    fn published(minor: u16, state: u64, table: &[u64; 96]) -> Option<Self> {
        const FINAL_RELEASE: u64 = 0xf;
        const CANDIDATE: u64 = 0xc;
        let [cookie, version, free_threaded] = [table[0], table[1], table[2]];
        // The table may change until a release's first candidate.
        let is_known = cookie.to_le_bytes() == *b"xdebugpy"
            && version >> 16 == 0x300 + u64::from(minor)
            && matches!(version >> 4 & 0xf, CANDIDATE | FINAL_RELEASE);
        let at =
            |places: [usize; 3]| u16::try_from(table[places[usize::from(minor - 13)] / 8]).ok();
        let links = [[160, 184, 184], [168, 192, 192], [176, 200, 200]].map(at);
        if !is_known || links != [Some(0), Some(8), Some(16)] {
            return None;
        }
        let has_copies = free_threaded != 0 && minor > 13;
        let for_copies = |places| if has_copies { at(places) } else { Some(0) };
        Some(Self {
            layout: Layout {
                interpreters: state.wrapping_add(at([40, 40, 40])?.into()),
                minor,
                interpreter_next: at([64, 64, 64])?,
                interpreter_threads: at([72, 72, 72])?,
                thread_id: at([192, 216, 240])?,
                current_frame: at([184, 208, 208])?,
                frame_previous: at([232, 256, 320])?,
                frame_code: at([240, 264, 328])?,
                frame_instruction: at([248, 272, 336])?,
                frame_mark: at([264, 288, 352])?,
                frame_copy: for_copies([0, 304, 368])?,
                code_copies: for_copies([0, 392, 456])?,
                code_instructions: at([344, 384, 448])?,
                // It is not published, and lies just before `co_localsplusnames`.
                code_version: at([328, 368, 432])?.checked_sub(4)?,
                code_first_line: at([312, 352, 416])?,
                code_name: at([288, 328, 392])?,
                code_file: at([280, 320, 384])?,
                string_text: at([560, 640, 736])?,
                ..Layout::default()
            },
            is_free_threaded: free_threaded != 0,
            code_qualified_name: at([296, 336, 400])?,
            code_lines: at([304, 344, 408])?,
            header_growth: at([360, 408, 472])?.checked_sub(8).filter(|&n| n < 64)?,
        })
    }
}
