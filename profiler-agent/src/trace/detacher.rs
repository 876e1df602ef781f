//! Removing probes while everything else goes on.

use std::thread::{self, JoinHandle};

use crate::bpf::Link;

/// Each link's removal waits for the kernel's readers, and waits that overlap are served together.
const THREADS_AT_ONCE: usize = 32;

/// Dropping it waits for all of its work.
#[derive(Default)]
pub(super) struct Detacher(Vec<JoinHandle<()>>);

impl Detacher {
    pub fn add(&mut self, mut links: Vec<Link>) {
        self.0.retain(|thread| !thread.is_finished());
        let share = links.len().div_ceil(THREADS_AT_ONCE);
        while !links.is_empty() {
            let share = links.split_off(links.len().saturating_sub(share));
            // Without a thread to be had, they are dropped right here.
            self.0
                .extend(thread::Builder::new().spawn(|| drop(share)).ok());
        }
    }

    pub fn is_busy(&self) -> bool {
        self.0.iter().any(|thread| !thread.is_finished())
    }

    pub fn wait(&mut self) {
        self.0.drain(..).for_each(|thread| drop(thread.join()));
    }
}

impl Drop for Detacher {
    fn drop(&mut self) {
        self.wait();
    }
}
