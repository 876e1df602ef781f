//! The flags that set the budgets, and the shares of memory that follow from them.

use anyhow::{Context, Result, anyhow, ensure};
use bytesize::ByteSize;

use crate::sys;

/// Under the limit of 768 MiB that the unit, the chart and the Compose file set.
const DEFAULT_MEMORY: ByteSize = ByteSize::mib(640);
const LEAST_MEMORY: ByteSize = ByteSize::mib(64);
/// The default for CPU is the larger of these, up to this frequency, and in proportion above it.
const DEFAULT_CORES: f64 = 0.2;
const DEFAULT_SHARE_OF_MACHINE: f64 = 0.02;
const USUAL_FREQUENCY: f64 = 19.0;

#[derive(clap::Args, Clone, Copy, Debug, PartialEq)]
pub struct Budgets {
    /// The most memory for the agent, its workers and its BPF maps. Near it, detail is shed
    #[arg(long, env = "PROFILER_MEMORY_BUDGET", value_name = "SIZE")]
    #[arg(default_value_t = DEFAULT_MEMORY, value_parser = parse_memory)]
    memory_budget: ByteSize,

    /// The most CPU for collecting, in percent of one core. Beyond it, detail is shed
    /// [default: 20%, or 2% for each CPU if that is more; above 19 Hz, more in proportion]
    #[arg(long, env = "PROFILER_CPU_BUDGET", value_name = "PERCENT")]
    #[arg(value_parser = parse_percent)]
    cpu_budget: Option<f64>,
}

impl Budgets {
    pub fn memory_bytes(&self) -> u64 {
        self.memory_budget.as_u64()
    }

    pub fn cores(&self, frequency: u32) -> f64 {
        self.cpu_budget.unwrap_or_else(|| {
            let usual = DEFAULT_CORES.max(DEFAULT_SHARE_OF_MACHINE * sys::online_cpus() as f64);
            usual * (f64::from(frequency) / USUAL_FREQUENCY).max(1.0)
        })
    }

    // What can grow faster than a review comes has a share of its own.

    pub fn queue_bytes(&self) -> usize {
        self.memory_bytes() as usize / 10
    }

    pub fn query_bytes(&self) -> usize {
        self.memory_bytes() as usize / 5 * 2
    }

    pub fn perf_map_bytes(&self) -> usize {
        self.memory_bytes() as usize / 2
    }

    /// For a history that is kept in memory, which is never shed.
    pub fn history_bytes(&self) -> u64 {
        self.memory_bytes() / 2
    }
}

impl Default for Budgets {
    fn default() -> Self {
        Self {
            memory_budget: DEFAULT_MEMORY,
            cpu_budget: None,
        }
    }
}

fn parse_memory(text: &str) -> Result<ByteSize> {
    let size = text
        .parse()
        .map_err(|_| anyhow!("expected a size such as 256MiB"))?;
    ensure!(size >= LEAST_MEMORY, "it must be at least 64MiB");
    Ok(size)
}

/// Returns cores. Without the sign, 0.5 could as well mean half of one.
fn parse_percent(text: &str) -> Result<f64> {
    let percent = text.trim().strip_suffix('%');
    let percent = percent.and_then(|number| number.trim().parse::<f64>().ok());
    let percent = percent.filter(|percent| percent.is_finite() && *percent > 0.0);
    Ok(percent.context("expected a share of one core above zero, such as 5%")? / 100.0)
}
