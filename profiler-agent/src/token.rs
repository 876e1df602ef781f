//! The secret that admits a client, and the file that holds it.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use subtle::ConstantTimeEq;
use tempfile::NamedTempFile;

pub const DEFAULT_DATA_DIR: &str = "/var/lib/profiler";
const MAX_FILE_BYTES: u64 = 4096;

/// Visible ASCII, never empty. It has no `Debug`, so that it cannot reach a log.
#[derive(Clone)]
pub struct Token(String);

impl Token {
    pub fn path(data_dir: &Path) -> PathBuf {
        data_dir.join("token")
    }

    pub fn read(path: &Path) -> Result<Self> {
        let read = || {
            let text = io::read_to_string(File::open(path)?.take(MAX_FILE_BYTES))?;
            let token = text.trim_start_matches('\u{feff}').trim();
            ensure!(
                !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic()),
                "it must hold one word of ASCII"
            );
            Ok(Self(token.to_owned()))
        };
        read().with_context(|| format!("cannot read the token in {}", path.display()))
    }

    /// Reads the token of `data_dir`, after making both if they do not exist.
    pub fn read_or_create(data_dir: &Path) -> Result<Self> {
        let path = Self::path(data_dir);
        match fs::metadata(&path) {
            Ok(file) if file.permissions().mode() & 0o007 != 0 => {
                log::warn!("{} is open to every user: `chmod 600` it", path.display());
            }
            Ok(_) => {}
            Err(_) => create(data_dir, &path).with_context(|| {
                let path = path.display();
                format!("cannot create {path} (choose another directory with --data-dir)")
            })?,
        }
        Self::read(&path)
    }

    /// Compares in a time that does not depend on how much of `offered` is right.
    pub fn admits(&self, offered: &[u8]) -> bool {
        self.0.as_bytes().ct_eq(offered).into()
    }

    /// The value of an `Authorization` header.
    pub fn bearer(&self) -> String {
        format!("Bearer {}", self.0)
    }
}

fn create(data_dir: &Path, path: &Path) -> io::Result<()> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(data_dir)?;
    let mut secret = [0; 32];
    getrandom::fill(&mut secret).map_err(io::Error::other)?;
    // Temporary files have mode 0600.
    let mut file = NamedTempFile::new_in(data_dir).map_err(|error| error.kind())?;
    writeln!(file, "{}", hex::encode(secret))?;
    file.as_file().sync_all()?;
    match file.persist_noclobber(path) {
        Err(failure) if failure.error.kind() != ErrorKind::AlreadyExists => Err(failure.error),
        _ => Ok(()),
    }
}
