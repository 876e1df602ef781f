//! Telling the user what a command is waiting for.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use bytesize::ByteSize;

use crate::symbolize::Progress;

/// How often a line is written where it cannot be redrawn.
const LOG_EVERY: Duration = Duration::from_secs(10);

/// A line about downloads, which is cleared when this is dropped.
#[derive(Default)]
pub struct Downloads {
    shown: Option<Instant>,
}

impl Downloads {
    pub fn show(&mut self, progress: &Progress) {
        let is_on_terminal = io::stderr().is_terminal();
        if is_on_terminal || self.shown.is_none_or(|shown| shown.elapsed() > LOG_EVERY) {
            let module: String = progress.module.escape_debug().take(40).collect();
            let end = if is_on_terminal { "\x1b[K\r" } else { "\n" };
            let bytes = ByteSize(progress.received_bytes);
            // A closed standard error must not cost the profile.
            let _ = write!(
                io::stderr(),
                "Fetching debug files: {module}, {bytes} so far{end}"
            );
            self.shown = Some(Instant::now());
        }
    }
}

impl Drop for Downloads {
    fn drop(&mut self) {
        if self.shown.is_some() && io::stderr().is_terminal() {
            let _ = write!(io::stderr(), "\x1b[K");
        }
    }
}
