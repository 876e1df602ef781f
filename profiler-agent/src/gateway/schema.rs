//! The tables, their migrations and their retention. docs/fleet.md says what each holds.
//!
//! Every statement may run twice, and on several gateways at once.

use std::time::Duration;

use anyhow::{Result, ensure};

use super::database::{Database, Parameters};
use super::plan::FINEST_KEPT_SECONDS;
use super::rows::DAY;

const DEFAULT_RETENTION: u32 = 14 * DAY;

/// Version N of the schema is the first N of these. A released one never changes.
const MIGRATIONS: [fn(&Database) -> Vec<String>; 1] = [first_tables];
pub const VERSION: u32 = MIGRATIONS.len() as u32;

/// A reason not to use a database, which waiting will not mend.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unfit(String);

struct Table<'a> {
    name: &'a str,
    columns: &'a str,
    /// The kind of `MergeTree`, and its argument.
    engine: (&'a str, &'a str),
    clauses: &'a str,
    /// Rows that merge with each other must agree in this.
    shard_by: &'a str,
}

const SETTINGS: Table = Table {
    name: "settings",
    columns: "name String, value String, changed DateTime64(6) DEFAULT now64(6)",
    engine: ("", ""),
    clauses: "ORDER BY name",
    shard_by: "cityHash64(name)",
};

fn first_tables(database: &Database) -> Vec<String> {
    const EXPIRY: &str = "ttl_only_drop_parts = 1, materialize_ttl_recalculate_only = 1";
    const SUMS: &str = "
        copies UInt64, samples UInt64, weight UInt64,
        truncated_samples UInt64, truncated_weight UInt64,
        unnamed_samples UInt64, unnamed_weight UInt64,
        stacks Array(UInt64) CODEC(ZSTD(3)),
        stack_samples Array(UInt64) CODEC(T64, ZSTD(1)),
        stack_weights Array(UInt64) CODEC(T64, ZSTD(1))";
    const WIDE_ROWS: &str = "index_granularity_bytes = 524288, min_compress_block_size = 524288";
    let dictionary = |granule: u32| {
        format!(
            "PARTITION BY day ORDER BY (day, id) SETTINGS index_granularity = {granule}, {EXPIRY}"
        )
    };
    let tables = [
        Table {
            name: "profiles",
            columns: &format!(
                "type LowCardinality(String), time UInt32, service UInt64, series UInt64, id UInt64,
                observed UInt64, period UInt64, lost_samples UInt64, lost_weight UInt64, {SUMS},
                PROJECTION windows (
                    SELECT type, time, sum(copies), max(observed), max(period),
                        groupUniqArrayIf((id, lost_samples, lost_weight), lost_samples > 0)
                    GROUP BY type, time)"
            ),
            engine: ("Summing", "copies"),
            clauses: &format!(
                "PARTITION BY intDiv(time, {DAY}) ORDER BY (type, time, service, series, id)
                SETTINGS deduplicate_merge_projection_mode = 'rebuild', {WIDE_ROWS}, {EXPIRY}"
            ),
            shard_by: "series",
        },
        Table {
            name: "rollups",
            columns: &format!(
                "type LowCardinality(String), tier UInt8, time UInt32,
                service UInt64, series UInt64, {SUMS}"
            ),
            engine: ("Replacing", "copies"),
            clauses: &format!(
                "PARTITION BY (tier, intDiv(time, {DAY})) ORDER BY (type, tier, time, service, series)
                SETTINGS {WIDE_ROWS}, {EXPIRY}"
            ),
            shard_by: "series",
        },
        Table {
            name: "series",
            columns: "day UInt16, id UInt64, type LowCardinality(String), service UInt64,
                labels Map(LowCardinality(String), String) CODEC(ZSTD(1))",
            engine: ("Replacing", ""),
            clauses: &dictionary(8192),
            shard_by: "id",
        },
        Table {
            name: "stacks",
            columns: "day UInt16, id UInt64, revision UInt32, fingerprint UInt64,
                truncated LowCardinality(String), unnamed Bool,
                lacks Array(LowCardinality(String)), locations Array(UInt64) CODEC(ZSTD(1))",
            engine: ("Replacing", "revision"),
            clauses: &dictionary(512),
            shard_by: "intHash64(id)",
        },
        Table {
            name: "locations",
            columns: "day UInt16, id UInt64, module LowCardinality(String),
                build_id LowCardinality(String), kernel Bool, address UInt64, named Bool,
                functions Array(String) CODEC(ZSTD(1)), files Array(String) CODEC(ZSTD(1)),
                lines Array(UInt32), start_lines Array(UInt32), origins Array(UInt8)",
            engine: ("Replacing", ""),
            clauses: &dictionary(512),
            shard_by: "id",
        },
        Table {
            name: "gateways",
            columns: "id UInt64, started Int64, names Bool, seen DateTime DEFAULT now()",
            engine: ("Replacing", "seen"),
            clauses: "ORDER BY id TTL seen + INTERVAL 1 DAY",
            shard_by: "id",
        },
    ];
    let statements = tables.iter().flat_map(|table| table.create(database));
    statements.collect()
}

impl Table<'_> {
    fn create(&self, database: &Database) -> Vec<String> {
        let Self {
            name,
            columns,
            engine: (kind, argument),
            clauses,
            shard_by,
        } = self;
        let create = format!("CREATE TABLE IF NOT EXISTS {}", stored(database, name));
        let Some(cluster) = &database.cluster else {
            let engine = format!("{kind}MergeTree({argument})");
            return vec![format!("{create} ({columns}) ENGINE = {engine} {clauses}")];
        };
        let database = &database.name;
        let keeper = format!("'/clickhouse/tables/{{shard}}/{database}/{name}', '{{replica}}'");
        let arguments = format!("{keeper}, {argument}");
        let arguments = arguments.trim_end_matches(", ");
        vec![
            format!(
                "{create} ({columns}) ENGINE = Replicated{kind}MergeTree({arguments}) {clauses}"
            ),
            format!(
                "CREATE TABLE IF NOT EXISTS `{database}`.{name} ON CLUSTER '{cluster}'
                AS `{database}`.{name}_local
                ENGINE = Distributed('{cluster}', '{database}', '{name}_local', {shard_by})"
            ),
        ]
    }
}

fn on_cluster(database: &Database) -> String {
    let cluster = database.cluster.as_ref();
    cluster.map_or_else(String::new, |name| format!(" ON CLUSTER '{name}'"))
}

/// The table that holds the rows of `table`, as a statement about it names it.
fn stored(database: &Database, table: &str) -> String {
    let suffix = database.cluster.as_ref().map_or("", |_| "_local");
    let name = &database.name;
    format!("`{name}`.{table}{suffix}{}", on_cluster(database))
}

/// What all gateways of a database share.
#[derive(Default, serde::Deserialize)]
pub struct Settings {
    pub version: u32,
    /// In seconds. Zero until it has been applied.
    pub retention: u32,
    cluster: String,
    /// Tells this database from an earlier one of its name.
    pub born: i64,
}

impl Settings {
    pub async fn read(database: &Database) -> Result<Self> {
        let sql = "SELECT maxIf(toUInt32OrZero(value), name = 'version'),
            argMaxIf(toUInt32OrZero(value), changed, name = 'retention'),
            argMaxIf(value, changed, name = 'cluster'), toUnixTimestamp64Micro(min(changed))
            FROM settings";
        database.one(sql, &Parameters::default()).await
    }

    fn check(&self, database: &Database) -> Result<()> {
        let Self {
            version, cluster, ..
        } = self;
        let name = &database.name;
        ensure!(
            *version <= VERSION,
            Unfit(format!(
                "the database {name} has version {version} of the schema, and this gateway \
                 knows only {VERSION}: upgrade it"
            ))
        );
        ensure!(
            *version == 0 || cluster == database.cluster.as_deref().unwrap_or_default(),
            Unfit(match &**cluster {
                "" => format!("the database {name} was made without --clickhouse-cluster"),
                _ => format!("the database {name} needs --clickhouse-cluster {cluster}"),
            })
        );
        Ok(())
    }
}

async fn note(database: &Database, name: &str, value: &str) -> Result<()> {
    let mut parameters = Parameters::default();
    let (name, value) = (parameters.text(name), parameters.text(value));
    let sql =
        format!("INSERT INTO settings (name, value, changed) SELECT {name}, {value}, now64(6)");
    database.execute(&sql, &parameters).await
}

/// Brings the schema up to date.
pub async fn migrate(database: &Database, retention: Option<Duration>) -> Result<()> {
    let (server, none) = (database.outside(), Parameters::default());
    let name = &database.name;
    let exists = async |what: String| server.one::<bool>(&format!("EXISTS {what}"), &none).await;
    // Asking first spares a user the right to create what is there.
    if !exists(format!("DATABASE `{name}`")).await? {
        let sql = format!(
            "CREATE DATABASE IF NOT EXISTS `{name}`{}",
            on_cluster(database)
        );
        server.execute(&sql, &none).await?;
    }
    if !exists(format!("TABLE `{name}`.settings")).await? {
        for statement in SETTINGS.create(database) {
            database.execute(&statement, &none).await?;
        }
    }
    let found = Settings::read(database).await?;
    found.check(database)?;
    for (version, migration) in (1..).zip(MIGRATIONS).skip(found.version as usize) {
        log::info!("Bringing the database {name} to version {version} of the schema");
        for statement in migration(database) {
            database.execute(&statement, &none).await?;
        }
        let cluster = database.cluster.as_deref().unwrap_or_default();
        note(database, "cluster", cluster).await?;
        note(database, "version", &u32::to_string(&version)).await?;
    }
    let wanted = retention.map(|time| time.as_secs() as u32);
    let wanted = wanted.or((found.retention == 0).then_some(DEFAULT_RETENTION));
    if let Some(seconds) = wanted.filter(|&seconds| seconds != found.retention) {
        retain(database, seconds).await?;
    }
    Ok(())
}

async fn retain(database: &Database, seconds: u32) -> Result<()> {
    let finest = FINEST_KEPT_SECONDS.min(seconds);
    // A day's dictionary outlasts the last of its samples.
    let of_day = format!("(day + 2) * {DAY} + {seconds}");
    for (table, expiry) in [
        ("profiles", &format!("time + {seconds}")),
        (
            "rollups",
            &format!("time + if(tier = 0, {finest}, {seconds})"),
        ),
        ("series", &of_day),
        ("stacks", &of_day),
        ("locations", &of_day),
    ] {
        let table = stored(database, table);
        let sql = format!("ALTER TABLE {table} MODIFY TTL toDateTime({expiry})");
        database.execute(&sql, &Parameters::default()).await?;
    }
    note(database, "retention", &seconds.to_string()).await
}
