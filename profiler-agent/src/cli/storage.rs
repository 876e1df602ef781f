//! Where the agent keeps its history, and how much of it.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use bytesize::ByteSize;
use profiler_store::{Limits, OpenError, Store, WINDOW_NANOS};

use super::duration::parse_duration;
use crate::budget::Budgets;
use crate::history::now_unix_nanos;

const FOLDER: &str = "history";
const DEFAULT_DISK_SIZE: ByteSize = ByteSize::gib(1);
const DEFAULT_MEMORY_SIZE: ByteSize = ByteSize::mib(16);

#[derive(clap::ValueEnum, Clone, Copy, Debug, PartialEq)]
enum Storage {
    /// In DATA_DIR/history
    Disk,
    /// Nothing is written, and a restart loses it
    Memory,
}

#[derive(clap::Args, Debug, PartialEq)]
pub struct StorageFlags {
    /// Where to keep the history
    #[arg(
        long,
        env = "PROFILER_STORAGE",
        value_name = "PLACE",
        default_value = "disk"
    )]
    storage: Storage,

    /// How long to keep samples
    #[arg(
        long,
        env = "PROFILER_RETENTION",
        value_name = "DURATION",
        default_value = "14d"
    )]
    #[arg(value_parser = parse_retention)]
    retention: Duration,

    /// The most room for samples: beyond it, old ones are coarsened and then deleted
    /// [default: 1GiB on disk, 16MiB in memory]
    #[arg(long, env = "PROFILER_RETENTION_SIZE", value_name = "SIZE")]
    #[arg(value_parser = parse_retention_size)]
    retention_size: Option<ByteSize>,
}

fn parse_retention(text: &str) -> Result<Duration> {
    let age = parse_duration(text)?;
    ensure!(
        age.as_nanos() >= WINDOW_NANOS as u128,
        "it must be at least 10s"
    );
    Ok(age)
}

fn parse_retention_size(text: &str) -> Result<ByteSize> {
    let size = text
        .parse()
        .map_err(|_| anyhow!("expected a size such as 64MiB"))?;
    ensure!(size >= ByteSize::mib(1), "it must be at least 1MiB");
    Ok(size)
}

impl StorageFlags {
    pub fn check(&self, budgets: &Budgets) -> Result<()> {
        let size = self.retention_size.unwrap_or(DEFAULT_MEMORY_SIZE);
        ensure!(
            self.storage == Storage::Disk || size.as_u64() <= budgets.history_bytes(),
            "a history of {size} in memory needs a --memory-budget of twice that: raise it, or \
             lower --retention-size"
        );
        Ok(())
    }

    /// A folder that cannot be used is left as it is, and profiling goes on in memory.
    pub fn open(&self, data_dir: &Path) -> Result<Store> {
        let cpus = crate::sys::online_cpus();
        let head_bytes = Limits::head_bytes_for(cpus);
        let mut limits = Limits {
            age: self.retention,
            disk_bytes: self.retention_size.unwrap_or(DEFAULT_DISK_SIZE).as_u64(),
            memory_bytes: DEFAULT_MEMORY_SIZE.as_u64() + head_bytes,
            head_bytes,
        };
        if self.storage == Storage::Memory {
            limits.memory_bytes = self.retention_size.unwrap_or(DEFAULT_MEMORY_SIZE).as_u64();
            return Ok(Store::in_memory(limits, None));
        }
        match Store::open(&data_dir.join(FOLDER), limits, now_unix_nanos()) {
            Ok(store) => Ok(store),
            Err(error @ OpenError::InUse(_)) => {
                bail!("{error}: stop it, or give this one its own --data-dir")
            }
            Err(error) => {
                log::error!("{error}. It is left as it is, and new history is kept only in memory");
                Ok(Store::in_memory(limits, Some(error.to_string())))
            }
        }
    }
}
