//! Keeps a gateway in touch with its database: the schema, the retention, and who does the chores.
//!
//! The oldest gateway that is alive does them. That only saves work: two may both think so.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::time::{sleep, timeout};

use super::Shared;
use super::database::Parameters;
use super::schema::{self, Settings, Unfit};
use crate::history::now_unix_nanos;

const INTERVAL: Duration = Duration::from_secs(5);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
const DEAD_AFTER_SECONDS: u64 = 3 * INTERVAL.as_secs();
/// A cluster may take three minutes over a statement.
const TIME_LIMIT: Duration = Duration::from_secs(240);
/// At the start, these mean that the flags are wrong.
const MISTAKES: [&str; 4] = [
    "(AUTHENTICATION_FAILED)",
    "(REQUIRED_PASSWORD)",
    "(ACCESS_DENIED)",
    "(CLUSTER_DOESNT_EXIST)",
];

#[derive(Clone, Copy, Default)]
pub struct Duties {
    /// In seconds. `None` until the schema is ready.
    pub retention: Option<u32>,
    pub rolls_up: bool,
    pub names: bool,
}

/// `retention` replaces the database's, once. `can_name` is whether this gateway has debug files.
pub async fn keep_up(
    shared: &Shared,
    mut retention: Option<Duration>,
    can_name: bool,
) -> Result<Infallible> {
    let (id, started) = (getrandom::u64()?, now_unix_nanos());
    let greeting = format!(
        "INSERT INTO gateways (id, started, names, seen) VALUES ({id}, {started}, {can_name}, now())"
    );
    let (database, none) = (&shared.database, Parameters::default());
    let eldest = format!(
        "SELECT argMin(id, (started, id)), argMinIf(id, (started, id), names) FROM gateways
        WHERE seen > now() - {DEAD_AFTER_SECONDS}"
    );
    let (mut is_up, mut born) = (false, 0);
    loop {
        let check = async {
            if !is_up {
                schema::migrate(database, retention).await?;
            }
            let settings = Settings::read(database).await?;
            // A server that has been away may have lost its last inserts.
            if std::mem::replace(&mut born, settings.born) != settings.born || !is_up {
                *shared.known.write().await = Default::default();
            }
            database.execute(&greeting, &none).await?;
            let (roller, namer): (u64, u64) = database.one(&eldest, &none).await?;
            Ok(Duties {
                retention: Some(settings.retention).filter(|&time| time > 0),
                rolls_up: roller == id,
                names: namer == id,
            })
        };
        let checked = timeout(TIME_LIMIT, check).await;
        let checked = checked.context("ClickHouse does not answer").flatten();
        let was_up = std::mem::replace(&mut is_up, checked.is_ok());
        shared.metrics.database_up.set(is_up.into());
        match checked {
            Ok(duties) => {
                retention = None;
                shared.duties.send_replace(duties);
                if !was_up {
                    log::info!("The database {} is ready", database.name);
                }
            }
            Err(error) => {
                let is_mistake = MISTAKES.iter().any(|code| error.to_string().contains(code));
                if error.is::<Unfit>() || is_mistake && shared.retention().is_none() {
                    return Err(error);
                }
                shared.complain("cannot use the database", &error);
            }
        }
        sleep(if is_up { INTERVAL } else { RETRY_INTERVAL }).await;
    }
}
