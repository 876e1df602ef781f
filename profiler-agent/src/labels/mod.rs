//! The labels of a sample.

use std::sync::Arc;

use foldhash::HashMap;
use profiler_store::{Labels, Module, label};

use crate::bpf::{CgroupPath, RawSample};

/// Threads that rename themselves all the time must not grow a process's cache without end.
const MAX_NAMES_IN_PROCESS: usize = 256;

/// The labels that do not depend on the process.
pub struct Labeller {
    host: Labels,
}

/// What a process's labels are made from, and those made so far.
#[derive(Default)]
pub struct ProcessLabels {
    /// The sampler's token for `cgroups`.
    pub placement: u32,
    cgroups: Vec<CgroupPath>,
    executable: Option<Arc<Module>>,
    /// By the names of the process and the thread.
    made: HashMap<[[u8; 16]; 2], Arc<Labels>>,
}

impl ProcessLabels {
    pub fn lacks_executable(&self) -> bool {
        self.executable.is_none()
    }
}

impl Labeller {
    pub fn new() -> Self {
        let host = rustix::system::uname();
        let host = host.nodename().to_string_lossy();
        let pairs = [(label::HOST, &*host), (label::ARCH, std::env::consts::ARCH)];
        Self {
            host: pairs
                .map(|(name, value)| (name.into(), value.into()))
                .into(),
        }
    }

    /// `executable` is given until the process has one.
    pub fn labels(
        &self,
        process: &mut ProcessLabels,
        sample: &mut RawSample,
        executable: Option<Arc<Module>>,
    ) -> Arc<Labels> {
        let record = &sample.record;
        if record.has_cgroups != 0 && record.placement != process.placement {
            process.placement = record.placement;
            process.cgroups = std::mem::take(&mut sample.cgroups);
            process.made.clear();
        }
        if executable.is_some() {
            process.executable = executable;
            process.made.clear();
        }
        let names = [record.process_name, record.thread_name];
        if let Some(labels) = process.made.get(&names) {
            return labels.clone();
        }
        if process.made.len() == MAX_NAMES_IN_PROCESS {
            process.made.clear();
        }
        let labels = Arc::new(self.make(process, sample));
        process.made.insert(names, labels.clone());
        labels
    }

    fn make(&self, process: &ProcessLabels, sample: &RawSample) -> Labels {
        let record = &sample.record;
        let [process_name, thread_name] = [&record.process_name, &record.thread_name].map(|name| {
            String::from_utf8_lossy(name.split(|&byte| byte == 0).next().unwrap_or_default())
        });
        let executable = process.executable.as_deref();
        let service = match executable.and_then(|executable| executable.path.rsplit('/').next()) {
            _ if record.is_kernel_thread != 0 => "kernel",
            Some(file_name) => file_name,
            None => &process_name,
        };
        let pid = record.pid.to_string();
        let build_id = executable.and_then(|executable| executable.build_id.as_deref());
        let own = [
            (label::SERVICE_NAME, service),
            (label::PROCESS, &process_name),
            (label::THREAD, &thread_name),
            (label::PID, &pid),
            (label::BUILD_ID, build_id.unwrap_or_default()),
        ];
        let mut labels = self.host.clone();
        labels.extend(own.map(|(name, value)| (name.into(), value.into())));
        labels.retain(|_, value| !value.is_empty());
        labels
    }
}
