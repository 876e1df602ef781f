//! What the fuzz targets share. `docs/development.md` says how to run them.

pub mod history;
mod input;
pub mod programs;

use std::path::Path;
use std::{env, fs};

pub use input::{Input, framed};

/// Puts a target's first inputs into the corpus, if `cargo xtask fuzz` has named one.
pub fn seed<S: IntoIterator<Item: AsRef<[u8]>>>(make: impl FnOnce() -> S) {
    let Some(corpus) = env::var_os("PROFILER_FUZZ_CORPUS") else {
        return;
    };
    for (number, bytes) in make().into_iter().enumerate() {
        fs::write(Path::new(&corpus).join(format!("seed-{number}")), bytes).unwrap();
    }
}

/// Seeds for a target whose input is only choices and changes.
pub fn noise(bytes: usize) -> impl Iterator<Item = Vec<u8>> {
    (0..32).map(move |seed| {
        let mut noise = vec![0; bytes];
        fastrand::Rng::with_seed(seed).fill(&mut noise);
        noise
    })
}
