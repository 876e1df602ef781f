//! `profiler agent`: profile without end, and serve the result.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use clap::builder::BoolishValueParser;
use clap::value_parser;
use profiler_store::CpuSeries;

use super::config::Configured;
use super::runtime::{self, StopSignals};
use super::storage::StorageFlags;
use crate::budget::Budgets;
use crate::collect::{Collector, MAX_FREQUENCY, Measure, Scope, Settings};
use crate::export::{ExportFlags, Exporter};
use crate::history::{History, SharedStore};
use crate::labels::LabelOptions;
use crate::server::AccessFlags;
use crate::symbolize::DebugOptions;
use crate::token::DEFAULT_DATA_DIR;
use crate::{api, server};

pub type Args = Configured<Flags>;

#[derive(clap::Args, Debug, PartialEq)]
pub struct Flags {
    /// The address and port for gRPC, /metrics and health checks
    #[arg(long, env = "PROFILER_LISTEN", value_name = "IP:PORT", default_value_t = api::DEFAULT_ADDRESS)]
    listen: SocketAddr,

    /// The directory that holds the history and the token
    #[arg(long, env = "PROFILER_DATA_DIR", value_name = "DIR", default_value = DEFAULT_DATA_DIR)]
    data_dir: PathBuf,

    #[command(flatten)]
    access: AccessFlags,

    /// Samples a second on each CPU
    #[arg(
        long,
        env = "PROFILER_FREQUENCY",
        value_name = "HZ",
        default_value_t = 19
    )]
    #[arg(value_parser = value_parser!(u32).range(1..=i64::from(MAX_FREQUENCY)))]
    frequency: u32,

    /// What to profile besides CPU time (repeatable)
    #[arg(long, env = "PROFILER_PROFILE", value_name = "TYPE", value_delimiter = ',', value_parser = Measure::PROFILES)]
    profile: Vec<String>,

    /// Profile only this process and its descendants (repeatable)
    #[arg(long, env = "PROFILER_PID", value_delimiter = ',')]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    pid: Vec<u32>,

    /// Profile only this cgroup and those below it
    #[arg(
        long,
        env = "PROFILER_CGROUP",
        value_name = "DIR",
        conflicts_with = "pid"
    )]
    cgroup: Option<PathBuf>,

    #[command(flatten)]
    budgets: Budgets,

    #[command(flatten)]
    storage: StorageFlags,

    #[command(flatten)]
    export: ExportFlags,

    /// The most services with series in /metrics: the others are summed as `other`
    #[arg(
        long,
        env = "PROFILER_MAX_SERIES",
        value_name = "N",
        default_value_t = 200
    )]
    #[arg(value_parser = value_parser!(u16).range(1..))]
    max_series: u16,

    /// The most functions with a series in /metrics: the others are summed as `other`
    #[arg(
        long,
        env = "PROFILER_MAX_FUNCTIONS",
        value_name = "N",
        default_value_t = 200
    )]
    max_functions: u16,

    #[command(flatten)]
    labels: LabelOptions,

    /// Run even on a kernel version that is known to freeze under a profiler
    #[arg(long, env = "PROFILER_ALLOW_UNSAFE_KERNEL", value_parser = BoolishValueParser::new())]
    allow_unsafe_kernel: bool,

    #[command(flatten)]
    debug: DebugOptions,
}

impl Flags {
    fn settings(&self) -> Settings {
        let scope = match (&self.cgroup, &self.pid[..]) {
            (Some(directory), _) => Scope::Cgroup(directory.clone()),
            (None, []) => Scope::Machine,
            (None, pids) => Scope::Processes(pids.to_vec()),
        };
        let mut debug = self.debug.clone();
        (debug.debuginfod_cache).get_or_insert_with(|| self.data_dir.join("debuginfod"));
        let mut measures = vec![Measure::Cpu];
        for measure in self.profile.iter().flat_map(|name| Measure::all_in(name)) {
            if !measures.contains(&measure) {
                measures.push(measure);
            }
        }
        Settings {
            scope,
            measures,
            frequency: self.frequency,
            allow_unsafe_kernel: self.allow_unsafe_kernel,
            keeps_times: false,
            labels: self.labels.clone(),
            debug,
            budgets: Some(self.budgets),
        }
    }

    fn announce(&self, address: SocketAddr) {
        let scope = match self.settings().scope {
            Scope::Machine => "the whole machine".to_owned(),
            Scope::Processes(pids) => format!("the processes {pids:?} and their descendants"),
            Scope::Cgroup(directory) => format!("the cgroup {}", directory.display()),
        };
        log::info!("Profiling {scope} at {} Hz", self.frequency);
        self.access.announce(address, &self.data_dir);
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    let flags = args.resolve()?;
    flags.access.check(flags.listen)?;
    flags.storage.check(&flags.budgets)?;
    let backend = flags.export.backend()?;
    let (keeper, exporter) = runtime::block_on(async {
        let mut stop = StopSignals::catch()?;
        let listener = server::listen(flags.listen).await?;
        // Before the token, so that a user without privileges hears of that and not of a file.
        let collector = Collector::start(flags.settings())?;
        let access = flags.access.open(&flags.data_dir, None)?;
        let store = SharedStore::new(flags.storage.open(&flags.data_dir)?);
        let exporter = backend.map(|backend| Exporter::start(backend, store.clone()));
        let exporter = exporter.transpose()?;
        let series = CpuSeries::new(flags.max_series.into(), flags.max_functions.into());
        let (history, keeper) = History::start(collector, store, series, &flags.budgets)?;
        let local = server::LocalSocket::bind(&flags.data_dir);
        flags.announce(listener.local_addr()?);
        server::page::print_link(listener.local_addr()?, &access.borrow());
        tokio::select! {
            served = server::serve(listener, local, Arc::new(history), access, &flags.data_dir) => served?,
            () = stop.received() => log::info!("Stopping"),
        }
        Ok((keeper, exporter))
    })?;
    // The runtime is gone, and with it every handle that kept this thread running.
    keeper
        .join()
        .map_err(|_| anyhow!("the history's thread panicked"))??;
    if let Some(exporter) = exporter {
        exporter.finish();
    }
    Ok(ExitCode::SUCCESS)
}

#[cfg(test)]
mod tests {
    use clap::{Args as _, Command, FromArgMatches};

    use super::*;

    fn resolve(file: impl AsRef<[u8]>, words: &[&str]) -> Result<Flags> {
        let config = tempfile::NamedTempFile::new()?;
        std::fs::write(&config, file)?;
        let start = ["agent", "--config", config.path().to_str().unwrap()];
        let matches = Args::augment_args(Command::new("agent"))
            .try_get_matches_from(start.iter().chain(words))?;
        Args::from_arg_matches(&matches)?.resolve()
    }

    #[test]
    fn every_flag_has_its_variable() {
        for arg in Args::augment_args(Command::new("agent")).get_arguments() {
            let name = arg.get_long().unwrap().replace('-', "_").to_uppercase();
            assert_eq!(arg.get_env().unwrap(), &*format!("PROFILER_{name}"));
        }
    }

    #[test]
    fn keys_mean_what_flags_mean_also_when_saved_on_windows() {
        let words = "--listen [::1]:9 --data-dir /d --no-auth --pid 7 --pid 8 --retention 2h";
        let flags = resolve("", &words.split(' ').collect::<Vec<_>>()).unwrap();
        assert_eq!(flags.settings().scope, Scope::Processes(vec![7, 8]));
        let file =
            "listen = '[::1]:9'\ndata_dir = '/d'\nno-auth = true\npid = [7, 8]\nretention = '2h'\n";
        assert_eq!(resolve(file, &[]).unwrap(), flags);
        let windows = format!("\u{feff}{}", file.replace('\n', "\r\n"));
        assert_eq!(resolve(&windows, &[]).unwrap(), flags);
        let powershell = Vec::from_iter(windows.encode_utf16().flat_map(u16::to_le_bytes));
        assert_eq!(resolve(powershell, &[]).unwrap(), flags);
        let ansi = [b"# caf\xe9\r\n", file.as_bytes()].concat();
        assert_eq!(resolve(ansi, &[]).unwrap(), flags);
        let error = resolve(b"\ndata-dir = '/caf\xe9'", &[]).unwrap_err();
        assert!(format!("{error:#}").contains("line 2: data-dir is not UTF-8"));
    }

    #[test]
    fn flags_win_over_keys() {
        let flags = resolve(
            "frequency = 5\nmax-series = 9\npid = [1]",
            &["--frequency=7", "--pid=2"],
        );
        let flags = flags.unwrap();
        assert_eq!(
            (flags.frequency, flags.max_series, flags.pid),
            (7, 9, vec![2])
        );
        let flags = resolve("cgroup = '/c'", &["--pid=2"]).unwrap();
        assert_eq!(flags.settings().scope, Scope::Processes(vec![2]));
        let flags = resolve("pid = 2", &["--cgroup=/c"]).unwrap();
        assert_eq!(flags.settings().scope, Scope::Cgroup("/c".into()));
    }

    #[test]
    fn mistakes_in_the_file_are_named_with_their_line() {
        for (file, complaint) in [
            (
                "\u{feff}# é\r\n\r\nfrequncy = 5",
                "line 3: unknown key \"frequncy\"",
            ),
            ("[agent]\nfrequency = 5", "line 1: unknown key \"agent\""),
            ("\nfrequency = 0", "line 2: invalid value '0'"),
            (
                "frequency = [1]",
                "line 1: frequency cannot be of the type array",
            ),
            ("no-auth = 'false'", "line 1: no-auth must be true or false"),
            ("pid = []", "line 1: pid is empty"),
            ("retention-size = 64", "at least 1MiB"),
            ("memory-budget = '9MiB'", "at least 64MiB"),
            ("cpu-budget = '0.5'", "such as 5%"),
            ("pid = 1\ncgroup = '/c'", "cannot be used with"),
            ("\n\nlisten = ", "line 3"),
        ] {
            let error = format!("{:#}", resolve(file, &[]).unwrap_err());
            assert!(error.contains(complaint), "{file:?} gave {error}");
        }
    }
}
