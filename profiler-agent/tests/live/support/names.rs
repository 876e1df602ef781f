//! What the tests of names share.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use profiler_store::format::read_pprof;
use profiler_store::{Frame, Profile};

use super::programs::folder;
use super::{Recording, frequency, profiler, run};

/// The stack of `debug_files.c` with its DWARF, and with only its symbols.
pub const DESCRIBED: [&str; 4] = ["main", "load_[i]", "parse", "checksum_[i]"];
pub const BARE: [&str; 2] = ["main", "parse"];

/// One of the files that `debug_files.c` builds.
pub fn built(name: &str) -> PathBuf {
    folder("debug_files.c").join(name)
}

/// Copies one of them to `path`, with any folders that it takes.
pub fn install(name: &str, path: impl AsRef<Path>) -> PathBuf {
    let path = path.as_ref();
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::copy(built(name), path).unwrap();
    path.into()
}

pub fn build_id(file: &Path) -> String {
    let facts = profiler_inspect::describe(&fs::read(file).unwrap(), 0).unwrap();
    hex::encode(facts.build_id.unwrap().bytes)
}

/// Where a debug folder has the debug file of `name`.
pub fn path_by_id(name: &str) -> String {
    let id = build_id(&built(name));
    format!(".build-id/{}/{}.debug", &id[..2], &id[2..])
}

/// `profiler record`, into a pprof file.
pub fn saver(file: &Path) -> Command {
    let mut command = profiler();
    command
        .args(["record", "--frequency", &frequency().to_string(), "-o"])
        .arg(file);
    command
}

/// `profiler report`, with folded stacks on standard output.
pub fn reporter(file: &Path) -> Command {
    let mut command = profiler();
    command.args(["report", "--format", "folded"]).arg(file);
    command
}

pub fn read_profile(file: &Path) -> Profile {
    read_pprof(&fs::read(file).unwrap()).unwrap()
}

/// Records programs one after another. Each is a process of its own name in the result.
pub fn record_all(programs: &[PathBuf]) -> (Recording, Profile) {
    let scratch = tempfile::tempdir().unwrap();
    let file = scratch.path().join("all.pb.gz");
    run(saver(&file)
        .args(["sh", "-ec", r#"for program; do "$program"; done"#, "sh"])
        .args(programs));
    (Recording::of(&mut reporter(&file)), read_profile(&file))
}

/// The samples of one program.
pub fn of_program(all: &Recording, program: &Path) -> Recording {
    let name = program.file_name().unwrap().to_str().unwrap();
    all.only(|stack| stack.process == name[..name.len().min(15)])
}

/// The frames of the location in `module` that samples were most often taken in.
pub fn hottest(profile: &Profile, module: &str) -> Vec<Frame> {
    let leaves = profile.samples.iter().filter_map(|sample| {
        Some((
            sample.weight.count,
            &profile.locations[*sample.stack.first()? as usize],
        ))
    });
    let leaves = leaves.filter(|(_, location)| location.module.name() == module);
    let (_, location) = leaves.max_by_key(|&(count, _)| count).unwrap();
    location.frames.clone()
}

/// The number of the line that ends in `mark`.
pub fn line_of(source: &str, mark: &str) -> u32 {
    1 + source
        .lines()
        .position(|line| line.ends_with(mark))
        .unwrap() as u32
}

/// For a build of `debug_files.c`.
#[track_caller]
pub fn assert_lines(profile: &Profile, module: &str) {
    let source = include_str!("../../programs/debug_files.c");
    let frames = hottest(profile, module);
    let found: Vec<_> = frames
        .iter()
        .map(|frame| (&*frame.function, frame.line))
        .collect();
    let lines = ["// hot line", "// calling line"].map(|mark| line_of(source, mark));
    assert_eq!(
        found,
        [("checksum", lines[0]), ("parse", lines[1])],
        "in {module}"
    );
    for frame in frames {
        assert!(
            frame
                .file
                .as_ref()
                .is_some_and(|file| file.ends_with("source.c")),
            "{frame:?} in {module}"
        );
    }
}

/// For a build of `debug_files.c` that has symbols and no DWARF.
#[track_caller]
pub fn assert_bare(recording: &Recording) {
    recording.assert_whole(&BARE);
    assert_eq!(
        recording.count(|stack| stack.has("checksum_[i]") || stack.has_part("other_build")),
        0
    );
}
