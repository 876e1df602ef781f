//! Where things are in the checkout.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::Result;
use fs_err as fs;
use tempfile::TempDir;

pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .parent()
        .expect("xtask is inside the workspace")
}

/// The folder for everything that is built or downloaded.
pub fn target() -> PathBuf {
    root().join(env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

/// A folder under `target` that is removed when dropped.
pub fn scratch() -> Result<TempDir> {
    let parent = target().join("tmp");
    fs::create_dir_all(&parent)?;
    Ok(tempfile::tempdir_in(parent)?)
}

/// Makes `path` an empty folder.
pub fn emptied(path: PathBuf) -> Result<PathBuf> {
    if path.exists() {
        fs::remove_dir_all(&path)?;
    }
    fs::create_dir_all(&path)?;
    Ok(path)
}

/// Returns `target/NAME`, which `make` creates the first time. It works at another path, so that
/// an interrupted run leaves nothing to be mistaken for the result.
pub fn cached(name: &str, make: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let path = target().join(name);
    if !path.exists() {
        let scratch = scratch()?;
        let draft = scratch.path().join("draft");
        make(&draft)?;
        fs::create_dir_all(path.parent().expect("it is under target"))?;
        fs::rename(draft, &path)?;
    }
    Ok(path)
}
