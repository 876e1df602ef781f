//! The labels of a sample. `docs/labels.md` says where each comes from.
//!
//! They are made once for each process and thread name, so a sample costs one look-up.

mod cgroup;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod kubernetes;
mod options;
mod rules;
mod runtimes;
mod state_files;
mod systemd;

use std::borrow::Cow;
use std::sync::Arc;

use anyhow::Result;
use foldhash::HashMap;
use profiler_common::abi::SampleRecord;
use profiler_store::{Labels, Module, label};

pub use options::LabelOptions;

use crate::bpf::RawSample;
use crate::throttling::{Residence, Residents};
use cgroup::{Container, Placement};
use kubernetes::Kubernetes;
use runtimes::Runtimes;
use state_files::StateFiles;

/// Threads that rename themselves all the time must not grow a process's cache without end.
const MAX_NAMES_IN_PROCESS: usize = 256;
const MAX_VALUE_BYTES: usize = 512;
const ASK_AGAIN_NANOS: u64 = 1_000_000_000;

/// Something that knows more of a container than its ID.
trait Source: Send {
    /// Adds to the labels of earlier sources, or replaces them. Samples wait meanwhile.
    fn describe(&mut self, container: &Container, labels: &mut Labels) -> Answer;

    /// It grows when earlier answers may be out of date. Each sample asks.
    fn revision(&self) -> u64 {
        0
    }
}

#[derive(Debug, PartialEq, Eq)]
enum Answer {
    Final,
    /// The source may know more later. Until then, samples go without.
    AskAgain,
}

pub struct Labeller {
    host: Labels,
    sources: Vec<Box<dyn Source>>,
    options: LabelOptions,
    pub residents: Arc<Residents>,
}

/// What a process's labels are made from, and those made so far.
#[derive(Default)]
pub struct ProcessLabels {
    /// The sampler's token for `place`.
    pub placement: u32,
    place: Option<Box<Placement>>,
    residence: Option<Residence>,
    executable: Option<Arc<Module>>,
    /// By the names of the process and the thread. `None` where a rule drops the samples.
    made: HashMap<[[u8; 16]; 2], Option<Arc<Labels>>>,
    /// When `made` is out of date.
    ask_again_nanos: Option<u64>,
    /// The sum of the sources' revisions, when `made` was begun.
    revision: u64,
}

impl ProcessLabels {
    pub fn lacks_executable(&self) -> bool {
        self.executable.is_none()
    }
}

impl Labeller {
    pub fn new(options: LabelOptions) -> Result<Self> {
        let mut host = Labels::new();
        let uname = rustix::system::uname();
        set(&mut host, label::HOST, &uname.nodename().to_string_lossy());
        set(&mut host, label::ARCH, std::env::consts::ARCH);
        let mut sources = Vec::<Box<dyn Source>>::new();
        if let Some(settings) = options.kubernetes.settings()? {
            // In a pod, the host name is the pod's.
            set(&mut host, label::HOST, &settings.node);
            sources.push(Box::new(Kubernetes::start(settings)?));
        }
        // Last, since a pod's image can be edited while its container still runs the old one.
        let files = StateFiles::under(&options.host_root)?;
        let runtimes = Runtimes::start(move |container| files.read(container))?;
        sources.push(Box::new(runtimes));
        Ok(Self {
            residents: Residents::under(&options.host_root).into(),
            host,
            sources,
            options,
        })
    }

    /// `executable` is given until the process has one. `None` if a rule drops the sample.
    pub fn labels(
        &mut self,
        process: &mut ProcessLabels,
        sample: &RawSample,
        executable: Option<Arc<Module>>,
    ) -> Option<Arc<Labels>> {
        let record = &sample.record;
        if record.has_cgroups != 0 && record.placement != process.placement {
            process.placement = record.placement;
            process.place = Some(Box::new(Placement::of(&sample.cgroups)));
            process.residence = self.residents.locate(&sample.cgroups);
            process.made.clear();
        }
        if executable.is_some() {
            process.executable = executable;
            process.made.clear();
        }
        let is_due = |nanos: &mut u64| *nanos <= record.header.time_nanos;
        if process.ask_again_nanos.take_if(is_due).is_some() {
            process.made.clear();
        }
        let revision = self.sources.iter().map(|source| source.revision()).sum();
        if std::mem::replace(&mut process.revision, revision) != revision {
            process.made.clear();
        }
        let names = [record.process_name, record.thread_name];
        if let Some(labels) = process.made.get(&names) {
            return labels.clone();
        }
        if process.made.len() == MAX_NAMES_IN_PROCESS {
            process.made.clear();
        }
        let labels = self.discover(process, record);
        let labels = self.options.apply(labels).map(Arc::new);
        if let Some(residence) = &mut process.residence {
            (self.residents).note(residence, labels.as_deref(), process.made.is_empty());
        }
        process.made.insert(names, labels.clone());
        labels
    }

    fn discover(&mut self, process: &mut ProcessLabels, record: &SampleRecord) -> Labels {
        let mut labels = self.host.clone();
        let process_name = task_name(&record.process_name);
        set(&mut labels, label::PROCESS, &process_name);
        set(&mut labels, label::THREAD, &task_name(&record.thread_name));
        set(&mut labels, label::PID, &record.pid.to_string());
        let executable = process.executable.as_deref();
        if let Some(build_id) = executable.and_then(|module| module.build_id.as_deref()) {
            set(&mut labels, label::BUILD_ID, build_id);
        }

        let place = process.place.as_deref();
        if let Some(unit) = place.and_then(|place| place.unit.as_ref()) {
            set(&mut labels, label::SYSTEMD_UNIT, &unit.name);
        }
        if let Some(container) = place.and_then(|place| place.container.as_ref()) {
            set(&mut labels, label::CONTAINER_ID, &container.id);
            for source in &mut self.sources {
                if source.describe(container, &mut labels) == Answer::AskAgain {
                    let due = record.header.time_nanos + ASK_AGAIN_NANOS;
                    process.ask_again_nanos.get_or_insert(due);
                }
            }
        }

        let known = |name| labels.get(name).map(|value| &**value);
        let unit = place.and_then(Placement::service);
        let candidates = [
            (record.is_kernel_thread != 0).then_some("kernel"),
            known(label::SERVICE_NAME),
            known(label::WORKLOAD),
            known(label::CONTAINER),
            unit.as_deref(),
            executable.map(|module| module.name().trim_start_matches("memfd:")),
            Some(&process_name),
        ];
        let service = candidates
            .into_iter()
            .flatten()
            .find(|name| !name.is_empty());
        let service = service.unwrap_or("unknown").to_owned();
        set(&mut labels, label::SERVICE_NAME, &service);
        labels
    }
}

fn task_name(bytes: &[u8; 16]) -> Cow<'_, str> {
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default())
}

/// An empty value changes nothing, and a long one is cut.
fn set(labels: &mut Labels, name: &str, value: &str) {
    if !value.is_empty() {
        let value = &value[..value.floor_char_boundary(MAX_VALUE_BYTES)];
        labels.insert(name.into(), value.into());
    }
}
