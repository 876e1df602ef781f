//! Bringing a worker the files that it wants for a module.

use std::fs;
use std::os::fd::{AsFd, AsRawFd};
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::client::Subject;
use super::debuginfod::{Artifact, Debuginfod, Kind};
use super::question::{Question, Verdict, Wanted};
use super::search::{Place, Search};
use super::{DebugOptions, Lookup};
use crate::worker::{Request, Worker};

/// The most files that are looked for at once. All but four are split units.
const MAX_WANTED: usize = 8192;
const MAX_ID_BYTES: usize = 64;

pub struct Finder {
    search: Search,
    pub debuginfod: Option<Debuginfod>,
    /// Each search is added to this, while there is one.
    pub journal: Option<Vec<Lookup>>,
}

/// How the search for a module's files went.
#[derive(Default)]
pub struct Found {
    /// How many debug files were of use, not counting split units.
    pub count: usize,
    /// Whether one could not be had.
    pub is_lacking: bool,
    /// Those that are being fetched.
    pub awaited: Vec<Artifact>,
}

impl Finder {
    pub fn new(options: &DebugOptions) -> Result<Self> {
        Ok(Self {
            search: Search::new(options)?,
            debuginfod: Debuginfod::start(options)?,
            journal: None,
        })
    }

    /// The module must be open in the worker.
    pub fn supply(
        &mut self,
        subject: &Subject,
        addresses: &[u64],
        worker: &mut Worker,
    ) -> Result<Found> {
        let request = Request::Names(Question::Wants {
            module: subject.key,
            addresses: addresses.to_vec(),
        });
        let (mut found, mut debug) = (Found::default(), None);
        for _ in 0..MAX_WANTED {
            let Some(wanted) = worker.ask::<Option<Wanted>>(&request, &[])? else {
                break;
            };
            let artifact = match &wanted {
                Wanted::Code => subject.build_id().map(|id| (id, Kind::Executable)),
                Wanted::Debug { .. } => subject.build_id().map(|id| (id, Kind::DebugInfo)),
                Wanted::Supplement { id, .. } => Some((id.clone(), Kind::DebugInfo)),
                Wanted::Package | Wanted::Unit { .. } => None,
            };
            let artifact = (artifact.filter(|(id, _)| (1..=MAX_ID_BYTES).contains(&id.len())))
                .map(|(id, kind)| Artifact { id, kind });
            let module = (&*path_in_root(subject), artifact.as_ref().map(|a| &*a.id));
            let places = self.search.places(&wanted, module, debug.as_ref(), worker);

            let (mut verdicts, mut tried) = (Vec::new(), Vec::new());
            for place in places {
                let verdict = offer(subject, &place, worker)?;
                tried.push((place.shown(), verdict));
                verdicts.extend(verdict);
                if verdicts.last() == Some(&Verdict::Complete) {
                    debug = matches!(wanted, Wanted::Debug { .. })
                        .then_some(place)
                        .or(debug);
                    break;
                }
            }
            if let Some(artifact) = artifact.filter(|_| !verdicts.contains(&Verdict::Complete)) {
                let verdict = self.offer_fetched(subject, artifact, &mut found, worker)?;
                tried.extend(
                    verdict.map(|verdict| ("the file from debuginfod".into(), Some(verdict))),
                );
                verdicts.extend(verdict);
            }
            if !matches!(wanted, Wanted::Package | Wanted::Unit { .. }) {
                found.count += verdicts
                    .iter()
                    .filter(|&&verdict| verdict != Verdict::Wrong)
                    .count();
                found.is_lacking |= !verdicts.contains(&Verdict::Complete);
            }
            if let Some(journal) = &mut self.journal {
                journal.push(Lookup { wanted, tried });
            }
        }
        Ok(found)
    }

    fn offer_fetched(
        &mut self,
        subject: &Subject,
        artifact: Artifact,
        found: &mut Found,
        worker: &mut Worker,
    ) -> Result<Option<Verdict>> {
        let Some(debuginfod) = self.debuginfod.as_mut().filter(|_| subject.may_fetch) else {
            return Ok(None);
        };
        let Some(path) = debuginfod.find(&artifact) else {
            found
                .awaited
                .extend(debuginfod.was_requested(&artifact).then_some(artifact));
            return Ok(None);
        };
        let verdict = offer(subject, &Place::on_host(path), worker)?.unwrap_or(Verdict::Wrong);
        if verdict == Verdict::Wrong {
            debuginfod.discard(&artifact);
        }
        Ok(Some(verdict))
    }
}

/// Seen from outside, the paths of a process in a `chroot` start with that of its root.
fn path_in_root(subject: &Subject) -> PathBuf {
    let path = Path::new(&*subject.info.path);
    let root = subject.file.and_then(|own| own.root.as_ref());
    let root =
        root.and_then(|root| fs::read_link(format!("/proc/self/fd/{}", root.as_raw_fd())).ok());
    let inside = root.and_then(|root| path.strip_prefix(root).ok());
    Path::new("/").join(inside.unwrap_or(path))
}

/// `None` if there is no ELF file at that place.
fn offer(subject: &Subject, place: &Place, worker: &mut Worker) -> Result<Option<Verdict>> {
    let Some(file) = place.open_for(subject.file) else {
        return Ok(None);
    };
    let question = Question::Offer {
        module: subject.key,
        is_linked: place.is_linked,
    };
    let verdict = worker.ask(&Request::Names(question), &[file.as_fd()])?;
    log::debug!("{:?} for {:?}: {verdict:?}", place.path, subject.info.path);
    Ok(Some(verdict))
}
