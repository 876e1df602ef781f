//! `profiler gateway`: the agent's API for a whole fleet, over ClickHouse.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::http::Uri;

use super::config::Configured;
use super::duration::parse_duration;
use super::runtime::{self, StopSignals};
use crate::gateway::{Database, Gateway, Login};
use crate::http::is_loopback;
use crate::server::{self, AccessFlags};
use crate::symbolize::DebugOptions;
use crate::text::TextFile;

const HOUR: Duration = Duration::from_secs(3600);

pub type Args = Configured<Flags>;

#[derive(clap::Args)]
pub struct Flags {
    /// ClickHouse's HTTP interface, as in https://HOST:8443 or http://HOST:8123 (required)
    #[arg(
        long,
        env = "PROFILER_CLICKHOUSE",
        value_name = "URL",
        hide_env_values = true
    )]
    clickhouse: Option<String>,

    /// The database, which is made if it is missing
    #[arg(long, env = "PROFILER_CLICKHOUSE_DATABASE", value_name = "NAME")]
    #[arg(default_value = "profiler", value_parser = parse_name)]
    clickhouse_database: String,

    /// Make replicated and distributed tables on this cluster
    #[arg(long, env = "PROFILER_CLICKHOUSE_CLUSTER", value_name = "NAME", value_parser = parse_name)]
    clickhouse_cluster: Option<String>,

    /// ClickHouse's user
    #[arg(
        long,
        env = "PROFILER_CLICKHOUSE_USER",
        value_name = "NAME",
        default_value = "default"
    )]
    clickhouse_user: String,

    /// A file whose first line is that user's password
    #[arg(long, env = "PROFILER_CLICKHOUSE_PASSWORD_FILE", value_name = "FILE")]
    clickhouse_password_file: Option<PathBuf>,

    /// The authorities, in PEM, that may have signed ClickHouse's certificate [default: the system's]
    #[arg(long, env = "PROFILER_CLICKHOUSE_CA_FILE", value_name = "FILE")]
    clickhouse_ca_file: Option<PathBuf>,

    /// How long to keep samples, for every gateway of the database [default: as it is, at first 14d]
    #[arg(long, env = "PROFILER_RETENTION", value_name = "DURATION", value_parser = parse_retention)]
    retention: Option<Duration>,

    /// The address and port for exports, gRPC, the page, /metrics and health checks
    #[arg(
        long,
        env = "PROFILER_LISTEN",
        value_name = "IP:PORT",
        default_value = "127.0.0.1:4748"
    )]
    listen: SocketAddr,

    /// The directory for tokens that were not given, fetched debug files and Grafana's settings
    #[arg(long, env = "PROFILER_DATA_DIR", value_name = "DIR")]
    #[arg(default_value = "/var/lib/profiler-gateway")]
    data_dir: PathBuf,

    /// Tokens that may export and nothing else, one a line [default: DATA_DIR/write-token, made on
    /// first start]
    #[arg(long, env = "PROFILER_WRITE_TOKEN_FILE", value_name = "FILE")]
    write_token_file: Option<PathBuf>,

    #[command(flatten)]
    access: AccessFlags,

    #[command(flatten)]
    debug: DebugOptions,
}

/// Statements that make tables take no parameters, so these names must be harmless in them.
fn parse_name(text: &str) -> Result<String> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
    ensure!(
        !text.is_empty() && text.bytes().all(is_allowed),
        "it may have only letters, digits, _ and -"
    );
    Ok(text.to_owned())
}

fn parse_retention(text: &str) -> Result<Duration> {
    let time = parse_duration(text)?;
    ensure!(
        (HOUR..=3660 * 24 * HOUR).contains(&time),
        "it must be from 1h to 10y"
    );
    Ok(time)
}

impl Flags {
    /// The URL is checked here, since clap's errors would quote a password in it.
    fn database(&self) -> Result<Database> {
        let text = self.clickhouse.as_ref().context("give --clickhouse URL")?;
        let url = text.trim().parse::<Uri>().ok();
        let url = url.filter(|url| matches!(url.scheme_str(), Some("http" | "https")));
        let url = url.context("--clickhouse must be https://HOST:PORT or http://HOST:PORT")?;
        ensure!(
            !text.contains(['@', '?']),
            "--clickhouse may hold no user, password or query: use --clickhouse-user and \
             --clickhouse-password-file"
        );
        if url.scheme_str() == Some("http") {
            ensure!(
                self.clickhouse_ca_file.is_none(),
                "--clickhouse-ca-file needs https:// in --clickhouse"
            );
            if !url.host().is_some_and(is_loopback) {
                log::warn!("{url} is not https: stacks and the password travel in the clear");
            }
        }
        let password = self.clickhouse_password_file.as_deref().map(TextFile::read);
        let password = password.transpose()?;
        let login = Login {
            url: &url.to_string(),
            user: &self.clickhouse_user,
            password: password.as_ref().and_then(|file| file.lines().next()),
            ca_file: self.clickhouse_ca_file.as_deref(),
        };
        let cluster = self.clickhouse_cluster.as_deref();
        Database::new(login, &self.clickhouse_database, cluster)
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    let flags = args.resolve()?;
    flags.access.check(flags.listen)?;
    let (database, data_dir) = (flags.database()?, &flags.data_dir);
    let mut debug = flags.debug.clone();
    (debug.debuginfod_cache).get_or_insert_with(|| data_dir.join("debuginfod"));
    runtime::block_on(async {
        let mut stop = StopSignals::catch()?;
        let listener = server::listen(flags.listen).await?;
        let writers = flags
            .access
            .write_tokens(flags.write_token_file.clone(), data_dir)?;
        let access = flags.access.open(data_dir, writers)?;
        let gateway = Arc::new(Gateway::start(database, debug)?);
        flags.access.announce(listener.local_addr()?, data_dir);
        server::page::print_link(listener.local_addr()?, &access.borrow());
        tokio::select! {
            served = server::serve(listener, None, gateway.clone(), access, data_dir) => served?,
            Err(error) = gateway.keep_up(flags.retention) => return Err(error),
            () = stop.received() => log::info!("Stopping"),
        }
        // What has not been acknowledged is sent again, so no query or download is waited for.
        std::process::exit(0)
    })
}
