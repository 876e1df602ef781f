//! The machine code of a profile's modules: found as debug files are, and decoded in a worker.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Result, bail, ensure};
use foldhash::HashMap;
use profiler_inspect::Disassembled;
use profiler_store::format::printable;
use profiler_store::{Frame, Location, Module, Origin};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::client::{Client, Subject};
use super::question::{ModuleKey, Question};
use super::{DebugOptions, OnProgress};
use crate::process::OpenFile;
use crate::worker::Worker;

const MAX_ADDRESSES_IN_QUESTION: usize = 16 << 10;

#[derive(Debug, Serialize, Deserialize)]
pub enum CodeQuestion {
    /// The module's [`Build`], with the checksums of the unit at this address.
    Build { address: Option<u64> },
    /// The instructions of the function that holds this address. None if its extent is unknown.
    Function { address: u64 },
    /// The instruction, if any, that starts at each address.
    Instructions { addresses: Vec<u64> },
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Build {
    /// When the file with the code was written. `None` if there is no such file.
    pub modified: Option<SystemTime>,
    /// Source files, each by the end of its path, with its MD5.
    pub checksums: Vec<(String, [u8; 16])>,
}

/// Opens files with the rights of the calling thread.
pub struct Binaries {
    client: Client,
    root: File,
    /// Of the modules that have been opened.
    keys: HashMap<Arc<Module>, ModuleKey>,
}

/// A module whose file has been found.
pub struct Binary<'a> {
    client: &'a mut Client,
    key: ModuleKey,
    module: Arc<Module>,
    /// Only for a module without a build ID, which is not searched for.
    file: Option<OpenFile>,
}

impl Binaries {
    /// Without a sysroot, modules are looked for at their own paths.
    pub fn new(options: &DebugOptions) -> Result<Self> {
        let mut options = options.clone();
        let root = options.sysroot.get_or_insert_with(|| "/".into()).clone();
        Ok(Self {
            client: Client::new(Worker::start()?, &options)?,
            root: File::open(root)?,
            keys: HashMap::default(),
        })
    }

    /// Finds the module of `locations`, which all have the same. The error says what to do.
    pub fn open(
        &mut self,
        locations: &[&Location],
        on_progress: &mut OnProgress,
    ) -> Result<Binary<'_>> {
        let module = locations[0].module.clone();
        let path = printable(&module.path).into_owned();
        let file = module.build_id.is_none().then(|| {
            let file = OpenFile::open_in(&self.root.try_clone()?.into(), Path::new(&*module.path))?;
            OpenFile::new(file, None)
        });
        let unused = self.keys.len() as ModuleKey;
        let key = *self.keys.entry(module.clone()).or_insert(unused);
        let mut binary = Binary {
            client: &mut self.client,
            key,
            module,
            file: file.and_then(Result::ok),
        };
        let (client, subject) = binary.parts();
        client.fetch(&[subject], on_progress);
        let build: Build = binary.ask(&[], CodeQuestion::Build { address: None });
        match (&binary.module.build_id, build.modified) {
            (Some(_), Some(_)) => {}
            (Some(id), None) => bail!(
                "found no readable {path} with the build ID {}. Give --debug-dir, --debuginfod \
                 or --sysroot, which for a container is /proc/PID/root",
                printable(id)
            ),
            (None, None) => bail!("found no readable {path}, which has no build ID to search by"),
            (None, Some(_)) => {
                ensure!(
                    binary.agrees_with(locations),
                    "{path} has changed since it was profiled"
                );
                if key == unused {
                    log::warn!("{path} has no build ID: only its names and lines could be checked");
                }
            }
        }
        Ok(binary)
    }
}

impl Binary<'_> {
    /// With the checksums of the source files that the code at `address` was compiled with.
    pub fn build(&mut self, address: u64) -> Build {
        let question = CodeQuestion::Build {
            address: Some(address),
        };
        self.ask(&[address], question)
    }

    pub fn function(&mut self, address: u64) -> Vec<Disassembled> {
        self.ask(&[], CodeQuestion::Function { address })
    }

    /// One answer for each address.
    pub fn instructions(&mut self, addresses: &[u64]) -> Vec<Option<Disassembled>> {
        let answers = addresses.chunks(MAX_ADDRESSES_IN_QUESTION).map(|chunk| {
            let addresses = chunk.to_vec();
            let mut found: Vec<_> = self.ask(&[], CodeQuestion::Instructions { addresses });
            found.resize(chunk.len(), None);
            found
        });
        answers.flatten().collect()
    }

    /// The frames at each address, innermost first.
    pub fn frames(&mut self, addresses: impl Iterator<Item = u64>) -> Vec<Vec<Frame>> {
        let sites = Vec::from_iter(addresses.map(|address| (address, false)));
        let (client, subject) = self.parts();
        let named = client.name(&subject, &sites).into_iter();
        named.map(|named| named.frames).collect()
    }

    /// Whether the file has the profile's functions at its addresses, and its lines if both know.
    fn agrees_with(&mut self, locations: &[&Location]) -> bool {
        let found = self.frames(locations.iter().map(|location| location.address));
        locations.iter().zip(found).all(|(location, found)| {
            let is_found = |frame: &Frame| {
                let same = |other: &Frame| {
                    let lacks_line = frame.line == 0 || other.line == 0;
                    other.function == frame.function && (lacks_line || other.line == frame.line)
                };
                found.iter().any(same)
            };
            let outermost = location.frames.last();
            outermost.is_none_or(|frame| frame.origin != Origin::Physical || is_found(frame))
        })
    }

    fn parts(&mut self) -> (&mut Client, Subject<'_>) {
        let subject = Subject {
            key: self.key,
            info: &self.module,
            file: self.file.as_ref(),
            may_fetch: true,
        };
        (self.client, subject)
    }

    /// A file that kills the worker has no code.
    fn ask<T: DeserializeOwned + Default>(&mut self, addresses: &[u64], code: CodeQuestion) -> T {
        let (client, subject) = self.parts();
        let question = Question::Code {
            module: subject.key,
            question: code,
        };
        client
            .ask(&subject, addresses, question)
            .unwrap_or_default()
    }
}
