//! Keeps the credentials in step with their files.
//!
//! The files are read by path and compared by content. So it does not matter how they are replaced:
//! in place, by a rename, or by turning a link anywhere in the path, as Kubernetes does.

use std::path::PathBuf;
use std::time::Duration;
use std::{io, thread};

use anyhow::{Result, anyhow};
use tokio::sync::watch;

use super::access::{Access, Credentials};
use crate::text::TextFile;

const INTERVAL: Duration = Duration::from_secs(1);

type Load = fn(&[TextFile], &mut Credentials) -> Result<()>;

#[derive(Default)]
pub struct Rotation {
    pub credentials: Credentials,
    sources: Vec<Source>,
}

/// Files that are of use only together.
struct Source {
    what: &'static str,
    paths: Vec<PathBuf>,
    load: Load,
    seen: Result<Vec<TextFile>, String>,
    /// Whether `seen` is in force.
    is_loaded: bool,
    /// Why it is not, once that has been logged.
    complaint: Option<String>,
}

impl Rotation {
    /// Loads the files now, and again whenever they have changed.
    pub fn follow(
        &mut self,
        what: &'static str,
        paths: impl IntoIterator<Item = PathBuf>,
        load: Load,
    ) -> Result<()> {
        let paths = Vec::from_iter(paths);
        let files = read(&paths)?;
        load(&files, &mut self.credentials)?;
        // A pipe can be read only once.
        if paths.iter().all(|path| path.is_file()) {
            self.sources.push(Source {
                what,
                paths,
                load,
                seen: Ok(files),
                is_loaded: true,
                complaint: None,
            });
        }
        Ok(())
    }

    /// The files get a thread of their own, so that a mount that hangs holds up no request.
    pub fn start(mut self) -> io::Result<Access> {
        let (publisher, access) = watch::channel(self.credentials.clone());
        if !self.sources.is_empty() {
            let thread = thread::Builder::new().name("rotation".to_owned());
            thread.spawn(move || {
                while !publisher.is_closed() {
                    thread::sleep(INTERVAL);
                    self.look(&publisher);
                }
            })?;
        }
        Ok(access)
    }

    fn look(&mut self, publisher: &watch::Sender<Credentials>) {
        for index in 0..self.sources.len() {
            let Some((level, news)) = self.sources[index].look(&mut self.credentials) else {
                continue;
            };
            let mut sources = self.sources.iter();
            self.credentials.is_stale = sources.any(|source| source.complaint.is_some());
            publisher.send_replace(self.credentials.clone());
            log::log!(level, "{news}");
        }
    }
}

impl Source {
    /// What there is to tell, if anything.
    fn look(&mut self, credentials: &mut Credentials) -> Option<(log::Level, String)> {
        let now = read(&self.paths).map_err(|error| format!("{error:#}"));
        if now != self.seen {
            // The writer may not be done, so this counts only if the next look finds the same.
            (self.seen, self.is_loaded) = (now, false);
            return None;
        }
        if self.is_loaded {
            return None;
        }
        let mut next = credentials.clone();
        let files = now.map_err(|error| anyhow!(error));
        match files.and_then(|files| (self.load)(&files, &mut next)) {
            Ok(()) => {
                (*credentials, self.is_loaded, self.complaint) = (next, true, None);
                Some((log::Level::Info, format!("Reloaded the {}", self.what)))
            }
            Err(error) => {
                let complaint = format!("keeping the old {}: {error:#}", self.what);
                let earlier = self.complaint.replace(complaint.clone());
                (earlier != self.complaint).then_some((log::Level::Warn, complaint))
            }
        }
    }
}

fn read(paths: &[PathBuf]) -> Result<Vec<TextFile>> {
    paths.iter().map(|path| TextFile::read(path)).collect()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::token::Token;

    #[test]
    fn file_caught_while_it_is_written_is_never_in_force() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let (old, new) = ("o".repeat(40), "n".repeat(40));
        fs::write(&file, &old).unwrap();
        let mut rotation = Rotation::default();
        let load: Load = |files, credentials| {
            credentials.query_tokens = Token::all_in(&files[0])?;
            Ok(())
        };
        (rotation.follow("tokens", [file.path().to_owned()], load)).unwrap();
        let (publisher, access) = watch::channel(rotation.credentials.clone());
        for (written, in_force, is_stale) in [
            (&new[..20], &old, false),
            (&new[..30], &old, false),
            (&new, &old, false),
            (&new, &new, false),
            ("", &new, false),
            ("", &new, true),
            (&old, &new, true),
            (&old, &old, false),
        ] {
            fs::write(&file, written).unwrap();
            rotation.look(&publisher);
            let now = access.borrow();
            assert!(now.query_tokens[0].admits(in_force.as_bytes()), "{written}");
            assert_eq!(now.is_stale, is_stale, "{written}");
        }
    }
}
