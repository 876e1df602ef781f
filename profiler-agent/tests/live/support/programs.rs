//! Building the programs in `tests/programs`.
//!
//! A source file says how it is built, in lines that start with `// build:`. They are run by `sh` in
//! an empty folder, with these variables set for the architecture under test:
//!
//! | variable | value |
//! |---|---|
//! | `SRC` | the source file |
//! | `CC`, `CXX` | the compiler, with `-O2 -fomit-frame-pointer` |
//! | `CROSS` | the prefix of the toolchain's commands, as in `${CROSS}strip` |
//! | `ARCH`, `GOARCH` | `x86_64` or `aarch64`, and Go's name for it |
//! | `JAVAC` | the Java compiler, if `cargo xtask test` provides one |

use std::env;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use super::{is_guest, run};

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs");
const MARK: &str = "// build:";

/// The program that a source file builds under its own name: `deep` for `deep.c`.
pub fn program(source: &str) -> PathBuf {
    folder(source).join(Path::new(source).file_stem().unwrap())
}

/// The folder with everything that a source file builds.
pub fn folder(source: &str) -> PathBuf {
    let arch = env::var("PROFILER_TEST_ARCH").unwrap_or(env::consts::ARCH.into());
    let own = Path::new(env!("CARGO_TARGET_TMPDIR"))
        .join("programs")
        .join(&arch);
    let all = env::var_os("PROFILER_TEST_PROGRAMS").map_or(own, PathBuf::from);
    let folder = all.join(source.replace('.', "_"));
    if !is_guest() {
        build(source, &arch, &folder);
    }
    assert!(folder.is_dir(), "{source} was not built for this guest");
    folder
}

/// Returns how many there are.
pub fn build_all() -> usize {
    if is_guest() {
        return fs::read_dir(env::var_os("PROFILER_TEST_PROGRAMS").unwrap())
            .unwrap()
            .count();
    }
    let names = fs::read_dir(SOURCES)
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap());
    names
        .filter(|name| text_of(name).contains(MARK))
        .inspect(|name| drop(folder(name)))
        .count()
}

fn text_of(source: &str) -> String {
    fs::read_to_string(Path::new(SOURCES).join(source)).unwrap_or_default()
}

fn build(source: &str, arch: &str, folder: &Path) {
    let text = text_of(source);
    let script: Vec<_> = text
        .lines()
        .filter_map(|line| line.strip_prefix(MARK))
        .collect();
    assert!(
        !script.is_empty(),
        "{source} is missing, or has no `{MARK}` line"
    );
    let mut hasher = DefaultHasher::new();
    (&text, ["burn.h", "loop.h"].map(text_of), arch, SOURCES).hash(&mut hasher);
    let version = hasher.finish().to_string();

    fs::create_dir_all(folder).unwrap();
    let lock = File::create(folder.with_extension("lock")).unwrap();
    lock.lock().unwrap();
    let stamp = folder.join(".version");
    if fs::read_to_string(&stamp).is_ok_and(|built| built == version) {
        return;
    }
    fs::remove_dir_all(folder).unwrap();
    fs::create_dir_all(folder).unwrap();
    let cross = if arch == env::consts::ARCH {
        String::new()
    } else {
        format!("{arch}-linux-gnu-")
    };
    run(Command::new("sh")
        .args(["-ec", &script.join("\n")])
        .current_dir(folder)
        .env("SRC", Path::new(SOURCES).join(source))
        .env("CC", format!("{cross}gcc -O2 -fomit-frame-pointer"))
        .env("CXX", format!("{cross}g++ -O2 -fomit-frame-pointer"))
        .env("CROSS", cross)
        .env("ARCH", arch)
        .env("GOARCH", if arch == "x86_64" { "amd64" } else { "arm64" }));
    fs::write(stamp, version).unwrap();
}
