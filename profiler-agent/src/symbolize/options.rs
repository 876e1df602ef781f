//! The flags that say where else debug files are.

use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};
use bytesize::ByteSize;
use ureq::http::Uri;

const HEADING: &str = "Debug files";
const DEFAULT_CACHE_SIZE: ByteSize = ByteSize::gib(2);

#[derive(clap::Args, Clone, Debug, PartialEq)]
pub struct DebugOptions {
    /// A folder of unstripped binaries or debug files, or with a .build-id tree (repeatable)
    #[arg(
        long,
        env = "PROFILER_DEBUG_DIR",
        value_name = "DIR",
        value_delimiter = ':'
    )]
    #[arg(help_heading = HEADING)]
    pub debug_dir: Vec<PathBuf>,

    /// A copy of the profiled machine's root folder, with its binaries or its /usr/lib/debug
    #[arg(long, env = "PROFILER_SYSROOT", value_name = "DIR", help_heading = HEADING)]
    pub sysroot: Option<PathBuf>,

    /// Fetch missing debug files from this server, which learns their build IDs (repeatable)
    #[arg(
        long,
        env = "PROFILER_DEBUGINFOD",
        value_name = "URL",
        value_delimiter = ','
    )]
    #[arg(value_parser = parse_url, hide_env_values = true, help_heading = HEADING)]
    pub debuginfod: Vec<Uri>,

    /// Where to keep fetched files [default: ~/.cache/profiler/debuginfod; an agent's data directory]
    #[arg(long, env = "PROFILER_DEBUGINFOD_CACHE", value_name = "DIR", help_heading = HEADING)]
    pub debuginfod_cache: Option<PathBuf>,

    /// The most to keep there, and so the largest file to fetch
    #[arg(
        long,
        env = "PROFILER_DEBUGINFOD_CACHE_SIZE",
        value_name = "SIZE",
        default_value_t = DEFAULT_CACHE_SIZE
    )]
    #[arg(value_parser = parse_size, help_heading = HEADING)]
    pub debuginfod_cache_size: ByteSize,
}

impl Default for DebugOptions {
    fn default() -> Self {
        Self {
            debug_dir: Vec::new(),
            sysroot: None,
            debuginfod: Vec::new(),
            debuginfod_cache: None,
            debuginfod_cache_size: DEFAULT_CACHE_SIZE,
        }
    }
}

impl DebugOptions {
    /// Whether any flag names a source of files.
    pub fn has_sources(&self) -> bool {
        !self.debug_dir.is_empty() || self.sysroot.is_some() || !self.debuginfod.is_empty()
    }
}

fn parse_url(text: &str) -> Result<Uri> {
    let url: Uri = text.parse()?;
    ensure!(
        matches!(url.scheme_str(), Some("http" | "https")) && url.query().is_none(),
        "expected a URL such as https://HOST or http://HOST:8002"
    );
    Ok(url)
}

fn parse_size(text: &str) -> Result<ByteSize> {
    let size: ByteSize = text
        .parse()
        .map_err(|_| anyhow!("expected a size such as 2GiB"))?;
    ensure!(size >= ByteSize::kib(1), "it must be at least 1KiB");
    Ok(size)
}
