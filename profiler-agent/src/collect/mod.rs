//! The pipeline from the kernel's samples to named, labelled profiles.
//!
//! ```text
//! rings -> reader thread -> walker thread -> window -> namer, on the thread that drains
//! ```
//!
//! The reader only empties the kernel's rings, so they do not fill while the walker waits for rules.

mod finish;
mod health;
mod measure;
mod reader;
mod rules;
mod settings;
mod sleepers;
mod stack;
mod thrift;
mod walker;
mod weave;
mod window;

use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result, anyhow};
use profiler_store::Profile;
use rustix::process::DumpableBehavior;

pub use health::Health;
pub use measure::Measure;
pub use settings::{MAX_FREQUENCY, RECORD_FREQUENCY, Scope, Settings};
pub(crate) use window::{Site, Window};

use crate::bpf::{self, Members};
use crate::labels::Labeller;
use crate::process::procfs;
use crate::runtime::Runtimes;
use crate::symbolize::{Namer, OnProgress};
use crate::sys;
use crate::throttling::Residents;
use crate::worker::{Usage, Worker};
use health::Totals;
use reader::{Control, Reader};
use rules::Rules;
use settings::Measures;
use thrift::Thrift;
use walker::Walker;

/// A new program's files must be opened before it ends, however busy the CPUs are.
const NICENESS: i32 = -10;

/// Samples from its start until it is dropped.
pub struct Collector {
    control: Arc<Control>,
    threads: Vec<JoinHandle<()>>,
    output: Mutex<(Receiver<Window>, Namer)>,
    totals: Arc<Mutex<Totals>>,
    workers: [Arc<Usage>; 2],
    members: Option<Members>,
    measures: Measures,
    map_bytes: u64,
    thrift: Option<Mutex<Thrift>>,
    pub(crate) residents: Arc<Residents>,
}

impl Collector {
    /// An error names its cause and the remedy.
    pub fn start(settings: Settings) -> Result<Self> {
        settings.check()?;
        // Copies of stacks pass through this process's memory.
        rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
        crate::sys::raise_descriptor_limit()?;

        let labeller = Labeller::new(settings.labels.clone())?;
        let residents = labeller.residents.clone();
        let loaded = bpf::load(&settings)?;
        sys::release_code();
        let totals = Arc::<Mutex<Totals>>::default();
        let control = Arc::new(Control::new()?);
        let (batch_sender, batches) = mpsc::channel();
        let (window_sender, windows) = mpsc::channel();

        let (members, mut programs, steer) = (loaded.members, loaded.programs, control.clone());
        let measures = Measures::new(&settings);
        let budgets = settings.budgets.unwrap_or_default();
        let window = Window::starting_now(settings.keeps_times);
        let reader = Reader::start(
            loaded.sampler,
            measures.clone(),
            members.clone(),
            control.clone(),
            budgets.queue_bytes(),
        )?;
        let reader = spawn("reader", move || reader.run(&batch_sender))?;
        programs.start()?;

        // Samples queue up meanwhile.
        let (rule_worker, name_worker) = (Worker::start()?, Worker::start()?);
        // Its replacements inherit this from the walker.
        rule_worker.pid().into_iter().for_each(hasten);
        let workers = [rule_worker.usage().clone(), name_worker.usage().clone()];
        let namer = Namer::new(name_worker, loaded.kernel_names, &settings.debug)?;
        let runtimes = Runtimes::new(
            budgets.perf_map_bytes(),
            Box::new(move |kind| {
                let program = programs.add(kind)?;
                program
                    .into_iter()
                    .for_each(|program| steer.change_programs(program));
                Ok(())
            }),
        );

        let walker = Walker::new(
            &settings,
            window,
            Rules::new(loaded.blocks, rule_worker, settings.frequency),
            labeller,
            runtimes,
            members.as_ref(),
            totals.clone(),
        );

        let threads = vec![
            reader,
            spawn("walker", move || walker.run(&batches, &window_sender))?,
        ];
        let mut collector = Self {
            control,
            threads,
            output: Mutex::new((windows, namer)),
            totals,
            workers,
            members,
            measures,
            map_bytes: loaded.map_bytes,
            thrift: None,
            residents,
        };
        if settings.budgets.is_some() {
            collector.keep_within(&budgets, settings.frequency);
        }
        Ok(collector)
    }

    /// Everything since the previous call, in a profile for each measure. It blocks while frames are named.
    ///
    /// Call it every few seconds: until then, samples hold memory and their files stay open.
    pub fn drain(&self) -> Result<Vec<Profile>> {
        let (windows, namer) = &mut *self.output()?;
        self.control.cut();
        let window = windows.recv().context("collection has stopped")?;
        let before = sys::own_thread_cpu_time();
        let sites = namer.name(&window);
        let profiles = window.into_profiles(&sites, &self.measures);
        self.review(namer, sys::own_thread_cpu_time() - before)?;
        Ok(profiles)
    }

    /// Ends sampling, waits for debuginfod, and names `profile` again with what it has sent.
    pub fn finish_names(&self, profile: &Profile, on_progress: &mut OnProgress) -> Result<Profile> {
        self.control.stop();
        Ok(self.output()?.1.name_again(profile, on_progress))
    }

    fn output(&self) -> Result<MutexGuard<'_, (Receiver<Window>, Namer)>> {
        self.output.lock().map_err(|_| anyhow!("naming has failed"))
    }

    pub fn health(&self) -> Health {
        let own = std::process::id();
        let totals = self.totals.lock().map(|totals| totals.to_health());
        Health {
            running: totals.is_ok() && !self.threads.iter().any(JoinHandle::is_finished),
            agent_cpu: sys::cpu_time(own).unwrap_or_default(),
            worker_cpu: self.workers.iter().map(|worker| worker.cpu()).sum(),
            agent_memory_bytes: procfs::resident_bytes(own).unwrap_or(0),
            worker_memory_bytes: self
                .workers
                .iter()
                .map(|worker| worker.resident_bytes())
                .sum(),
            map_memory_bytes: self.map_bytes,
            worker_restarts: self.workers.iter().map(|worker| worker.failures()).sum(),
            ..totals.unwrap_or_default()
        }
    }

    /// The samples that have reached a profile so far. Cheaper than [`Self::health`].
    pub fn samples(&self) -> u64 {
        self.totals.lock().map_or(0, |totals| totals.samples())
    }

    /// Present when the scope is a set of processes.
    pub(crate) fn members(&self) -> Option<&Members> {
        self.members.as_ref()
    }
}

impl Drop for Collector {
    fn drop(&mut self) {
        self.control.stop();
        for thread in self.threads.drain(..) {
            // A panic has been reported already.
            let _ = thread.join();
        }
    }
}

pub(crate) fn spawn(
    name: &str,
    run: impl FnOnce() + Send + 'static,
) -> std::io::Result<JoinHandle<()>> {
    thread::Builder::new().name(name.into()).spawn(|| {
        hasten(rustix::thread::gettid());
        run();
    })
}

pub(crate) fn hasten(task: rustix::process::Pid) {
    // Without the right to this, a brief program's files are only less often found.
    let _ = rustix::process::setpriority_process(Some(task), NICENESS);
}
