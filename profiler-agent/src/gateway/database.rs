//! The connection to ClickHouse. Text from outside reaches it only as a parameter or in a row.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use clickhouse::query::Query;
use clickhouse::{Client, Row, RowOwned, RowWrite};
use hyper_rustls::{ConfigBuilderExt, HttpsConnectorBuilder};
use hyper_util::rt::TokioExecutor;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::pem;
use crate::text::TextFile;

/// Less than the server's own, so that no request meets a connection that is being closed.
const IDLE_TIME: Duration = Duration::from_secs(2);
/// Ends a read that its gateway has not been able to cancel.
const READ_SECONDS: &str = "120";
/// The server takes 128 KiB for one.
const IDS_A_PARAMETER: usize = 5000;
const SETTINGS: [(&str, &str); 4] = [
    // An insert is answered when it is stored.
    ("async_insert", "0"),
    // A backlog may span any number of days.
    ("max_partitions_per_insert_block", "0"),
    // Rows are read by position and type, whatever the user's profile says.
    ("join_use_nulls", "0"),
    // Sums over long ranges spill to disk instead of failing.
    ("max_bytes_before_external_group_by", "2000000000"),
];
const CLUSTER_SETTINGS: [(&str, &str); 4] = [
    ("distributed_foreground_insert", "1"),
    ("insert_quorum", "auto"),
    ("prefer_global_in_and_join", "1"),
    // A roll-up sums over shards.
    ("parallel_distributed_insert_select", "0"),
];

pub struct Login<'a> {
    pub url: &'a str,
    pub user: &'a str,
    pub password: Option<&'a str>,
    pub ca_file: Option<&'a Path>,
}

#[derive(Clone)]
pub struct Database {
    client: Client,
    pub name: String,
    pub cluster: Option<String>,
}

/// The columns of an answer fill the fields of `T`, and those within them, in order.
#[derive(Row, Deserialize)]
struct Columns<T> {
    all: T,
}

/// The values that some SQL refers to.
#[derive(Clone, Default)]
pub struct Parameters(Vec<Value>);

impl Parameters {
    /// Returns what stands for the value in SQL.
    fn bind(&mut self, value: Value, of_type: &str) -> String {
        self.0.push(value);
        format!("{{p{}:{of_type}}}", self.0.len())
    }

    pub fn text(&mut self, text: &str) -> String {
        self.bind(text.into(), "String")
    }

    pub fn texts(&mut self, texts: &[impl AsRef<str>]) -> String {
        self.bind(texts.iter().map(AsRef::as_ref).collect(), "Array(String)")
    }

    /// The condition that `id` is one of `ids`, of which there must be some.
    pub fn among(&mut self, ids: &[u64]) -> String {
        let parts = ids.chunks(IDS_A_PARAMETER);
        let parts = parts.map(|part| format!("id IN {}", self.bind(part.into(), "Array(UInt64)")));
        format!("({})", Vec::from_iter(parts).join(" OR "))
    }
}

impl Database {
    /// Contacts nobody.
    pub fn new(login: Login, name: &str, cluster: Option<&str>) -> Result<Self> {
        let mut client = match login.url.starts_with("https:") {
            true => secure_client(login.ca_file)?,
            false => Client::default(),
        };
        client = (client.with_url(login.url).with_user(login.user))
            .with_database(name)
            .with_validation(false)
            .with_product_info("profiler", env!("CARGO_PKG_VERSION"));
        if let Some(password) = login.password {
            client = client.with_password(password);
        }
        let of_cluster = CLUSTER_SETTINGS.into_iter().filter(|_| cluster.is_some());
        for (name, value) in SETTINGS.into_iter().chain(of_cluster) {
            client.set_setting(name, value);
        }
        Ok(Self {
            client,
            name: name.to_owned(),
            cluster: cluster.map(str::to_owned),
        })
    }

    /// The same server, for when the database may not exist.
    pub fn outside(&self) -> Self {
        Self {
            client: self.client.clone().with_database("system"),
            ..self.clone()
        }
    }

    fn query(&self, sql: &str, parameters: &Parameters) -> Query {
        log::trace!("{sql}");
        let numbered = (1..).zip(&parameters.0);
        numbered.fold(self.client.query_raw(sql), |query, (number, value)| {
            query.param(&format!("p{number}"), value)
        })
    }

    pub async fn execute(&self, sql: &str, parameters: &Parameters) -> Result<()> {
        self.query(sql, parameters).execute().await.map_err(plain)
    }

    /// Gives `visit` each row as it comes. Dropping the future cancels the query.
    pub async fn each<T: DeserializeOwned + 'static>(
        &self,
        sql: &str,
        parameters: &Parameters,
        mut visit: impl FnMut(T) -> Result<()>,
    ) -> Result<()> {
        let query = (self.query(sql, parameters))
            .with_setting("max_execution_time", READ_SECONDS)
            .with_setting("cancel_http_readonly_queries_on_client_close", "1")
            .with_setting("readonly", "2");
        let mut rows = query.fetch::<Columns<T>>().map_err(plain)?;
        while let Some(row) = rows.next().await.map_err(plain)? {
            visit(row.all)?;
        }
        Ok(())
    }

    pub async fn all<T: DeserializeOwned + 'static>(
        &self,
        sql: &str,
        parameters: &Parameters,
    ) -> Result<Vec<T>> {
        let mut all = Vec::new();
        let keep = |row| {
            all.push(row);
            Ok(())
        };
        self.each(sql, parameters, keep).await?;
        Ok(all)
    }

    pub async fn one<T: DeserializeOwned + 'static>(
        &self,
        sql: &str,
        parameters: &Parameters,
    ) -> Result<T> {
        let mut rows = self.all(sql, parameters).await?;
        rows.pop().context("ClickHouse returned no row")
    }

    /// Succeeds once ClickHouse has accepted them all.
    pub async fn insert<T: RowOwned + RowWrite>(&self, table: &str, rows: &[T]) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let mut insert = self.client.insert::<T>(table).await.map_err(plain)?;
        for row in rows {
            insert.write(row).await.map_err(plain)?;
        }
        insert.end().await.map_err(plain)
    }
}

fn secure_client(ca_file: Option<&Path>) -> Result<Client> {
    let tls = rustls::ClientConfig::builder_with_provider(pem::provider().into())
        .with_safe_default_protocol_versions()?;
    let tls = match ca_file {
        Some(path) => tls.with_root_certificates(pem::roots(&TextFile::read(path)?)?),
        None => (tls.with_native_roots()).context("give --clickhouse-ca-file")?,
    };
    let connector = HttpsConnectorBuilder::new()
        .with_tls_config(tls.with_no_client_auth())
        .https_only()
        .enable_http1()
        .build();
    let http = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
        .pool_idle_timeout(IDLE_TIME)
        .build(connector);
    Ok(Client::with_http_client(http))
}

/// Only the first cause, since each layer of the client repeats the one below.
fn plain(error: clickhouse::error::Error) -> anyhow::Error {
    let cause = anyhow::Chain::new(&error).last().unwrap_or(&error);
    anyhow::anyhow!("ClickHouse: {}", crate::api::cut(&cause.to_string()))
}
