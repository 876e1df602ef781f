//! Small files that people write: configuration, tokens, certificates.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

const MAX_BYTES: usize = 1 << 20;

/// It has no `Debug`, since it may hold a secret.
#[derive(Clone, PartialEq)]
pub struct TextFile {
    pub path: PathBuf,
    /// Bytes that are not text have become U+FFFD, which does no harm in a comment.
    pub text: String,
}

impl TextFile {
    /// Reads UTF-8, or the UTF-16 that a byte-order mark announces.
    pub fn read(path: &Path) -> Result<Self> {
        let read = || {
            let mut bytes = Vec::new();
            (File::open(path)?.take(MAX_BYTES as u64 + 1)).read_to_end(&mut bytes)?;
            ensure!(bytes.len() <= MAX_BYTES, "it is larger than 1 MiB");
            let text = encoding_rs::UTF_8.decode(&bytes).0;
            ensure!(!text.contains('\0'), "it is not text: save it as UTF-8");
            Ok(text.into_owned())
        };
        Ok(Self {
            text: read().with_context(|| format!("cannot read {}", path.display()))?,
            path: path.to_owned(),
        })
    }

    /// The lines, each without the blanks around it.
    pub fn lines(&self) -> impl Iterator<Item = &str> {
        // Joining two files leaves the second one's byte-order mark in the middle.
        let is_blank = |c: char| c.is_whitespace() || c == '\u{feff}';
        (self.text.lines()).map(move |line| line.trim_matches(is_blank))
    }
}
