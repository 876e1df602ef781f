//! Names, files and lines.

use super::GoTable;

/// The compiler's budget keeps real inlining far shallower.
const MAX_INLINED: usize = 64;

/// A place in the source.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceFrame {
    pub function: String,
    /// Empty if not known.
    pub file: String,
    /// Zero if not known.
    pub line: u32,
    /// Of the function. Zero before Go 1.20.
    pub start_line: u32,
}

impl GoTable<'_> {
    /// The frames at an ELF address, the innermost first: all but the last were inlined. There are
    /// none outside Go code.
    pub fn frames(&self, mut address: u64) -> Vec<SourceFrame> {
        let function = self.functions(address..address.saturating_add(1)).next();
        let Some(function) = function.filter(|function| function.line(address).is_some()) else {
            return Vec::new();
        };
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let mut frames = Vec::new();
        loop {
            let inlined = function
                .inlined_call(address)
                .filter(|_| frames.len() < MAX_INLINED);
            let (name, start_line) = match &inlined {
                Some(call) => (call.name, call.start_line),
                None => (function.name(), function.start_line()),
            };
            frames.push(SourceFrame {
                function: text(name),
                start_line,
                file: text(function.file(address).unwrap_or_default()),
                line: function.line(address).unwrap_or(0),
            });
            match inlined {
                Some(call) => address = call.address,
                None => return frames,
            }
        }
    }
}
