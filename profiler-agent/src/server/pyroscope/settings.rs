//! Drilldown's settings, kept in a file so that they outlive the agent.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;
use tokio::sync::Mutex;
use tonic::{Request, Response, Status};

use super::request::MILLISECOND;
use super::wire::settings::v1::{self as wire, settings_service_server::SettingsService};
use crate::answer::invalid;
use crate::history::now_unix_nanos;
use crate::server::grpc::Reply;

const FILE: &str = "grafana-settings.json";
/// Drilldown has one.
const MAX_SETTINGS: usize = 32;

#[derive(Clone, PartialEq, Deserialize, Serialize)]
struct Saved {
    value: String,
    modified_unix_millis: i64,
}

type All = BTreeMap<String, Saved>;

/// The lock is on the folder's one file.
pub struct Settings(Arc<Mutex<PathBuf>>);

impl Settings {
    pub fn new(data_dir: &Path) -> Self {
        Self(Mutex::new(data_dir.to_owned()).into())
    }

    /// Lets `edit` see the settings, and saves what it changes.
    async fn with<T: Send + 'static>(
        &self,
        edit: impl FnOnce(&mut All) -> Result<T, Status> + Send + 'static,
    ) -> Reply<T> {
        let folder = self.0.clone().lock_owned().await;
        let answer = tokio::task::spawn_blocking(move || {
            let path = folder.join(FILE);
            let failed = |error| Status::unavailable(format!("{}: {error}", path.display()));
            let before = load(&path).map_err(failed)?;
            let mut all = before.clone();
            let answer = edit(&mut all)?;
            if all != before {
                save(&folder, &all).map_err(failed)?;
            }
            Ok(Response::new(answer))
        });
        answer.await.map_err(io::Error::other)?
    }
}

fn load(path: &Path) -> io::Result<All> {
    match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(All::new()),
        text => Ok(serde_json::from_slice(&text?)?),
    }
}

fn save(folder: &Path, all: &All) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    let mut file = NamedTempFile::new_in(folder)?;
    file.write_all(&serde_json::to_vec_pretty(all)?)?;
    file.as_file().sync_all()?;
    file.persist(folder.join(FILE))?;
    Ok(())
}

#[tonic::async_trait]
impl SettingsService for Settings {
    async fn get(&self, _: Request<wire::GetSettingsRequest>) -> Reply<wire::GetSettingsResponse> {
        let list = |all: &mut All| {
            let settings = all.iter().map(|(name, saved)| wire::Setting {
                name: name.clone(),
                value: saved.value.clone(),
                modified_at: saved.modified_unix_millis,
            });
            Ok(wire::GetSettingsResponse {
                settings: settings.collect(),
            })
        };
        self.with(list).await
    }

    async fn set(
        &self,
        request: Request<wire::SetSettingsRequest>,
    ) -> Reply<wire::SetSettingsResponse> {
        let setting = request.into_inner().setting.filter(|s| !s.name.is_empty());
        let mut setting = setting.ok_or_else(|| invalid("setting", "it must have a name"))?;
        if setting.modified_at <= 0 {
            setting.modified_at = now_unix_nanos() / MILLISECOND;
        }
        let set = |all: &mut All| {
            let saved = Saved {
                value: setting.value.clone(),
                modified_unix_millis: setting.modified_at,
            };
            if all.insert(setting.name.clone(), saved).is_none() && all.len() > MAX_SETTINGS {
                let problem = format!("there may be {MAX_SETTINGS} settings");
                return Err(Status::resource_exhausted(problem));
            }
            Ok(wire::SetSettingsResponse {
                setting: Some(setting),
            })
        };
        self.with(set).await
    }

    async fn delete(
        &self,
        request: Request<wire::DeleteSettingsRequest>,
    ) -> Reply<wire::DeleteSettingsResponse> {
        let delete = move |all: &mut All| {
            all.remove(&request.get_ref().name);
            Ok(wire::DeleteSettingsResponse {})
        };
        self.with(delete).await
    }
}
