//! One sample's user frames, of every sort, on their way into the window.

use std::sync::Arc;

use profiler_common::abi::{Entry, MAX_USER_FRAMES, RuntimeFrame};
use profiler_common::unwind::Ending;
use profiler_store::Location;

use super::weave::Weaver;
use super::{Site, Window};
use crate::bpf::RawSample;
use crate::process::Module;
use crate::runtime::{Runtime, Runtimes};

pub struct Stack<'a> {
    pub runtimes: &'a mut Runtimes,
    window: &'a mut Window,
    weaver: Weaver,
    ending_apart: Ending,
    /// The latest native frame, which an interpreter's frames may yet replace.
    held: Option<Site>,
    frames: usize,
}

impl<'a> Stack<'a> {
    pub fn new(sample: &RawSample, runtimes: &'a mut Runtimes, window: &'a mut Window) -> Self {
        let ending_apart = Ending::from_code(sample.record.ending_apart);
        let [apart, _] = sample.user_entries();
        Self {
            runtimes,
            window,
            weaver: Weaver::new(apart, ending_apart),
            ending_apart,
            held: None,
            frames: 0,
        }
    }

    /// For a thread whose frames apart were not captured with its sample.
    pub fn set_apart(&mut self, entries: Vec<Entry>, ending: Ending) {
        (self.weaver, self.ending_apart) = (Weaver::new(entries.into_iter(), ending), ending);
    }

    pub fn push_native(
        &mut self,
        module: &Arc<Module>,
        address: u64,
        is_call: bool,
    ) -> Result<(), Ending> {
        self.window.add_module(module);
        self.push(Site::User {
            module: module.id,
            address,
            is_call,
        })
    }

    pub fn push_named(&mut self, location: Arc<Location>) -> Result<(), Ending> {
        let site = self.window.add_named(location);
        self.push(site)
    }

    pub fn push_runtime(
        &mut self,
        runtime: &mut Runtime,
        frame: RuntimeFrame,
    ) -> Result<(), Ending> {
        let location = self.runtimes.locate(runtime, frame);
        location.map_or(Ok(()), |location| self.push_named(location))
    }

    /// If the latest frame is an interpreter's loop, the frames that it is executing replace it.
    pub fn end_native_frame(&mut self, runtime: &mut Runtime, end: u64) -> Result<(), Ending> {
        let frames = self.weaver.take_until(end);
        if frames.is_empty() {
            return Ok(());
        }
        self.held = None;
        self.frames -= 1;
        frames
            .into_iter()
            .try_for_each(|frame| self.push_runtime(runtime, frame))?;
        match self.ending_apart {
            // Further native frames would follow a gap.
            Ending::TooDeep if self.weaver.is_done() => Err(Ending::TooDeep),
            _ => Ok(()),
        }
    }

    /// Takes how the walk of the machine's stack ended, and returns how the whole did.
    pub fn end(&mut self, runtime: &mut Runtime, ending: Ending) -> Ending {
        let ending = match ending {
            Ending::Root if !self.weaver.is_done() => Ending::BadRuntimeFrame,
            Ending::Root => self.ending_apart,
            // Native code without rules need not cost the interpreter's frames beyond it.
            _ => {
                let mut rest = self.weaver.take_rest().into_iter();
                let pushed = rest.try_for_each(|frame| self.push_runtime(runtime, frame));
                pushed.err().unwrap_or(ending)
            }
        };
        self.held
            .take()
            .into_iter()
            .for_each(|site| self.window.push(site));
        ending
    }

    fn push(&mut self, site: Site) -> Result<(), Ending> {
        if self.frames == MAX_USER_FRAMES {
            return Err(Ending::TooDeep);
        }
        self.frames += 1;
        if let Some(callee) = self.held.replace(site) {
            self.window.push(callee);
        }
        Ok(())
    }
}
