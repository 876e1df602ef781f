//! Interpreters, virtual machines and other generators of code.
//!
//! Each test runs every version of its runtime that `PROFILER_TEST_RUNTIMES` lists.

mod cpython;
mod hotspot;
mod perf_map;
mod v8;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use profiler_store::{Frame, Profile};

use crate::support::names::{read_profile, reporter, saver};
use crate::support::{Recorder, Recording, Running, Stack};

const NOT_ATTACHED: &str = "[truncated: runtime not yet attached]";

/// The executables under test whose names start with `program`, oldest first.
fn installed(program: &str) -> Vec<PathBuf> {
    let all = env::var_os("PROFILER_TEST_RUNTIMES").expect("run this with `cargo xtask test`");
    let is_it = |path: &PathBuf| {
        path.file_name()
            .unwrap()
            .to_str()
            .unwrap()
            .starts_with(program)
    };
    let found: Vec<_> = env::split_paths(&all).filter(is_it).collect();
    assert!(!found.is_empty(), "no {program} in {all:?}");
    found
}

/// A folder with one file in it.
fn folder_with(name: &str, text: &str) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join(name), text).unwrap();
    folder
}

struct Attached {
    /// Without the samples from before the profiler had attached.
    recording: Recording,
    profile: Profile,
}

/// Records a program that prints a line, uses CPU until its input is closed, and then does its work.
fn record_attached(command: &mut Command) -> Attached {
    let mut target = Running::ready(command.stdin(Stdio::piped()));
    let scratch = tempfile::tempdir().unwrap();
    let file = scratch.path().join("profile.pb.gz");
    let recorder = Recorder::start(saver(&file).args(["--pid", &target.pid().to_string()]));
    recorder.wait_for_samples();
    drop(target.0.stdin.take());
    assert!(target.0.wait().unwrap().success(), "{command:?}");
    let messages = recorder.wait_for_end();
    Attached::read(&file, messages)
}

impl Attached {
    fn read(file: &Path, stderr: String) -> Self {
        let all = Recording {
            stderr,
            ..Recording::of(&mut reporter(file))
        };
        Self {
            recording: all.only(|stack| !stack.has(NOT_ATTACHED)),
            profile: read_profile(file),
        }
    }

    /// The stacks with only the frames of a stand-in module, such as `[python]`, and no marks.
    fn in_module(&self, module: &str) -> Recording {
        let stacks = self.profile.samples.iter().filter_map(|sample| {
            let names = self.frames_of(&sample.stack, module).rev();
            let reason = sample
                .truncated
                .iter()
                .map(|why| format!("[truncated: {why}]"));
            let stack = Stack {
                process: String::new(),
                frames: reason
                    .chain(names.map(|frame| frame.function.to_string()))
                    .collect(),
                count: sample.weight.count,
            };
            (!stack.has(NOT_ATTACHED)).then_some(stack)
        });
        Recording {
            stacks: stacks.collect(),
            stderr: self.recording.stderr.clone(),
        }
    }

    fn frames_of<'a>(
        &'a self,
        stack: &'a [u32],
        module: &'a str,
    ) -> impl DoubleEndedIterator<Item = &'a Frame> {
        let locations = stack.iter().map(|&at| &self.profile.locations[at as usize]);
        let locations = locations.filter(move |location| &*location.module.path == module);
        locations.flat_map(|location| &location.frames)
    }

    /// At least `least` of the samples with `function` have it at this line of this file.
    #[track_caller]
    fn assert_place(&self, module: &str, function: &str, (file, line): (&str, u32), least: f64) {
        let stacks = self.profile.samples.iter().filter_map(|sample| {
            let mut frames = self.frames_of(&sample.stack, module);
            let frame = frames.find(|frame| &*frame.function == function)?;
            let place = format!("{}:{}", frame.file.as_deref().unwrap_or(""), frame.line);
            Some(Stack {
                process: function.into(),
                frames: vec![place],
                count: sample.weight.count,
            })
        });
        let places = Recording {
            stacks: stacks.collect(),
            stderr: self.recording.stderr.clone(),
        };
        places.assert_share(least, |stack| {
            stack.frames[0].ends_with(&format!("{file}:{line}"))
        });
    }

    /// Requires that 97% have the known chain, and gives a row to `cargo xtask test runtimes`.
    #[track_caller]
    fn assert_chains(&self, stacks: &Recording, is_right: impl Fn(&Stack) -> bool) {
        stacks.assert_share(0.97, &is_right);
        let mut lines = self.recording.stderr.lines();
        let line = lines.find_map(|line| line.strip_prefix("Attached to "));
        let (runtime, time) = line.unwrap().split_once(" in ").unwrap();
        let (samples, share) = (stacks.total(), 100.0 * stacks.share(is_right));
        let row = format!("| {runtime} | {samples} | {share:.1}% | {time} |\n");
        print!("{row}");
        if let Some(table) = env::var_os("PROFILER_TEST_TABLE") {
            let mut table = fs::File::options().append(true).open(table).unwrap();
            table.write_all(row.as_bytes()).unwrap();
        }
    }
}
