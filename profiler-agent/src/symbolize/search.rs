//! Where a wanted file may be. The worker decides whether what is there is the right one.
//!
//! A path from a profiled file or a saved profile is resolved only inside the target's root, the
//! sysroot or a debug folder, and no link leads out of those.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::DebugOptions;
use super::folder::Folder;
use super::question::{Question, Wanted};
use crate::process::OpenFile;
use crate::stall::{self, GuardedFile};
use crate::worker::{Request, Worker};

const DEBUG_FOLDER: &str = "/usr/lib/debug";

pub struct Search {
    sysroot: Option<PathBuf>,
    folders: Vec<Folder>,
}

#[derive(Clone, Debug)]
pub struct Place {
    /// `None` for the root of the profiled process.
    root: Option<PathBuf>,
    pub path: PathBuf,
    /// Whether the path is made from the module's debug link.
    pub is_linked: bool,
}

impl Place {
    fn new(root: Option<&Path>, path: PathBuf) -> Self {
        Self {
            root: root.map(Into::into),
            path,
            is_linked: false,
        }
    }

    /// For a path in which no profiled file had a say. Its links may lead anywhere.
    pub fn on_host(path: PathBuf) -> Self {
        Self::new(Some(Path::new("/")), path)
    }

    /// As the host sees it or, in the root of the profiled process, as that does.
    pub fn shown(&self) -> PathBuf {
        let root = self.root.as_deref().unwrap_or(Path::new("/"));
        root.join(self.path.strip_prefix("/").unwrap_or(&self.path))
    }

    /// If the module's own file can stall, so can those around it.
    pub fn open_for(&self, own: Option<&OpenFile>) -> Option<GuardedFile> {
        let own = own.filter(|_| self.root.is_none());
        let root = own.and_then(|own| own.root.as_ref()?.try_clone().ok());
        let (place, cause) = (self.clone(), own.and_then(|own| own.cause));
        stall::errand(cause, move || {
            Some(GuardedFile::new(place.open(root.as_ref())?, cause))
        })?
    }

    /// The worker gets to see only ELF files, whatever a hostile path leads to.
    fn open(&self, target_root: Option<&OwnedFd>) -> Option<File> {
        let file = match &self.root {
            Some(root) => OpenFile::open_in(&File::open(root).ok()?.into(), &self.path),
            None => OpenFile::open_in(target_root?, &self.path),
        };
        let mut magic = [0; 4];
        file.ok()
            .filter(|file| file.read_exact_at(&mut magic, 0).is_ok() && magic == *b"\x7fELF")
    }
}

impl Search {
    pub fn new(options: &DebugOptions) -> Result<Self> {
        let check = |flag, path: &PathBuf| {
            let readable = fs::read_dir(path).and_then(|_| std::path::absolute(path));
            readable.with_context(|| format!("cannot read the folder of {flag} {}", path.display()))
        };
        let folders = options
            .debug_dir
            .iter()
            .map(|path| check("--debug-dir", path).map(Folder::new));
        Ok(Self {
            sysroot: options
                .sysroot
                .as_ref()
                .map(|path| check("--sysroot", path))
                .transpose()?,
            folders: folders.collect::<Result<_>>()?,
        })
    }

    /// Best first. `id` is that of the wanted file, and `debug` is where the module's DWARF was found.
    pub fn places(
        &mut self,
        wanted: &Wanted,
        (module, id): (&Path, Option<&[u8]>),
        debug: Option<&Place>,
        worker: &mut Worker,
    ) -> Vec<Place> {
        let path_of = |bytes| Path::new(OsStr::from_bytes(bytes));
        let folder = module.parent().unwrap_or(module);
        let beside_debug = |path: &Path| {
            // Beside a file that was found by its ID is the whole host.
            let debug = debug.filter(|debug| debug.root.as_deref() != Some(Path::new("/")))?;
            Some(Place::new(
                debug.root.as_deref(),
                debug.path.parent()?.join(path),
            ))
        };
        let copy = (self.sysroot.as_deref()).map(|root| Place::new(Some(root), module.into()));
        let mut places = Vec::new();
        match wanted {
            Wanted::Code => {
                places.extend(copy);
                places.extend(self.by_id(id, "", worker));
            }
            Wanted::Debug { link } => {
                places.extend(self.by_id(id, ".debug", worker));
                places.extend(copy);
                if let Some(name) = link.as_deref().map(path_of) {
                    let linked = (self.in_roots(&folder.join(name)))
                        .chain(self.in_roots(&folder.join(".debug").join(name)))
                        .chain(self.in_debug_folders(&folder.join(name)))
                        .chain(self.in_debug_folders(name));
                    places.extend(linked.map(|place| Place {
                        is_linked: true,
                        ..place
                    }));
                }
            }
            Wanted::Supplement { path, .. } => {
                let path = path_of(path);
                places.extend(self.in_roots(&folder.join(path)));
                places.extend(beside_debug(path));
                // Distributions keep them in this folder, and name it by an absolute or a relative path.
                let shared: PathBuf = path.iter().skip_while(|part| *part != ".dwz").collect();
                places.extend(self.in_debug_folders(&shared));
                places.extend(self.by_id(id, ".debug", worker));
            }
            Wanted::Package => {
                let path = module.with_added_extension("dwp");
                let name = Path::new(path.file_name().unwrap_or_default());
                places.extend(self.in_roots(&path));
                places.extend(beside_debug(name));
                places.extend(
                    self.in_debug_folders(&path)
                        .chain(self.in_debug_folders(name)),
                );
            }
            Wanted::Unit { directory, path } => {
                let path = path_of(path);
                let name = Path::new(path.file_name().unwrap_or_default());
                for path in [
                    path_of(directory).join(path),
                    folder.join(path),
                    folder.join(name),
                ] {
                    places.extend(self.in_roots(&path));
                }
                places.extend(
                    self.in_debug_folders(path)
                        .chain(self.in_debug_folders(name)),
                );
            }
        }
        places
    }

    fn by_id(&mut self, id: Option<&[u8]>, extension: &str, worker: &mut Worker) -> Vec<Place> {
        let Some(id @ [first, rest @ ..]) = id else {
            return Vec::new();
        };
        let path = format!(".build-id/{first:02x}/{}{extension}", hex::encode(rest));
        let mut places = Vec::new();
        for folder in &mut self.folders {
            places.push(Place::on_host(folder.path.join(&path)));
            let found = folder.find(id, |path| {
                let file = Place::on_host(path.into()).open(None)?;
                worker
                    .ask(&Request::Names(Question::Identify), &[file.as_fd()])
                    .ok()?
            });
            places.extend(found.into_iter().map(Place::on_host));
        }
        // The host's come first, since every container that maps the module gets these names.
        let path = Path::new(DEBUG_FOLDER).join(path);
        places.push(Place::on_host(path.clone()));
        places.extend(self.in_roots(&path));
        places
    }

    fn in_roots(&self, path: &Path) -> impl Iterator<Item = Place> + use<> {
        let in_sysroot = (self.sysroot.as_deref()).map(|root| Place::new(Some(root), path.into()));
        [Place::new(None, path.into())]
            .into_iter()
            .chain(in_sysroot)
    }

    fn in_debug_folders(&self, path: &Path) -> impl Iterator<Item = Place> + use<> {
        let path = path.strip_prefix("/").unwrap_or(path);
        let folders = self.folders.iter().map(|folder| &*folder.path);
        let folders = folders.chain([Path::new(DEBUG_FOLDER)]);
        let folders: Vec<_> = folders
            .map(|folder| Place::new(Some(folder), path.into()))
            .collect();
        self.in_roots(&Path::new(DEBUG_FOLDER).join(path))
            .chain(folders)
    }
}
