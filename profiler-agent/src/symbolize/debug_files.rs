//! Finding the separate debug files of a module.

use std::fs::File;
use std::path::PathBuf;

use super::DEBUG_PATH;
use crate::process::OpenFile;

const DEBUG_DIRECTORY: &str = "/usr/lib/debug";

/// Each file, with the path at which the worker is to see it.
pub fn find(module: &profiler_store::Module, open: &OpenFile) -> Vec<(String, File)> {
    let by_build_id = || {
        let (folder, name) = module.build_id.as_ref()?.split_at_checked(2)?;
        let path = PathBuf::from(format!("{DEBUG_DIRECTORY}/.build-id/{folder}/{name}.debug"));
        let host = File::open("/").ok()?.into();
        open.root
            .iter()
            .chain([&host])
            .find_map(|root| OpenFile::open_in(root, &path).ok())
    };
    by_build_id()
        .map(|file| (DEBUG_PATH.to_owned(), file))
        .into_iter()
        .collect()
}
