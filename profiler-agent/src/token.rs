//! The secrets that admit a client, and the files that hold them.

use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use subtle::ConstantTimeEq;
use tempfile::NamedTempFile;

use crate::text::TextFile;

pub const DEFAULT_DATA_DIR: &str = "/var/lib/profiler";
/// A shorter token could be guessed, or is the start of one that is still being written.
const MIN_LENGTH: usize = 16;

/// Visible ASCII. It has no `Debug`, so that it cannot reach a log.
#[derive(Clone)]
pub struct Token(String);

impl Token {
    pub fn path(data_dir: &Path) -> PathBuf {
        data_dir.join("token")
    }

    /// The first token of a file, which is the one that a client sends.
    pub fn read(path: &Path) -> Result<Self> {
        Ok(Self::all_in(&TextFile::read(path)?)?.swap_remove(0))
    }

    /// One a line, and at least one. Empty lines and comments are skipped.
    pub fn all_in(file: &TextFile) -> Result<Vec<Self>> {
        let path = file.path.display();
        let mut tokens = Vec::new();
        for (line, number) in file.lines().zip(1..) {
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            ensure!(
                line.len() >= MIN_LENGTH && line.bytes().all(|byte| byte.is_ascii_graphic()),
                "{path}, line {number}: a token is one word of at least {MIN_LENGTH} ASCII \
                 characters, such as `openssl rand -hex 32` prints"
            );
            tokens.push(Self(line.to_owned()));
        }
        ensure!(!tokens.is_empty(), "{path} holds no token");
        Ok(tokens)
    }

    /// A token file in a data directory, after making both if they do not exist.
    pub fn own_file(path: PathBuf) -> Result<PathBuf> {
        let data_dir = path.parent().unwrap_or(&path);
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
        Ok(path)
    }

    pub fn is_among(&self, tokens: &[Self]) -> bool {
        tokens.iter().any(|token| token.admits(self.0.as_bytes()))
    }

    /// Compares in a time that does not depend on how much of `offered` is right.
    pub fn admits(&self, offered: &[u8]) -> bool {
        self.0.as_bytes().ct_eq(offered).into()
    }

    /// As the page's sign-in link holds it.
    pub fn as_form_field(&self) -> String {
        let value = form_urlencoded::byte_serialize(self.0.as_bytes());
        format!("token={}", String::from_iter(value))
    }

    /// The value of an `Authorization` header.
    pub fn bearer(&self) -> String {
        format!("Bearer {}", self.0)
    }
}

/// Where the agent of `data_dir` listens for the commands of its own machine.
pub fn socket_path(data_dir: &Path) -> PathBuf {
    data_dir.join("agent.sock")
}

pub fn create_data_dir(data_dir: &Path) -> io::Result<()> {
    (DirBuilder::new().recursive(true).mode(0o700)).create(data_dir)
}

fn create(data_dir: &Path, path: &Path) -> io::Result<()> {
    create_data_dir(data_dir)?;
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
