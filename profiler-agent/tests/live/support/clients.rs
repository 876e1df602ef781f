//! The Go programs in `tests/clients`, which are built on other projects' own libraries.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::run;

/// xtask builds them beforehand, since root may have no Go modules. Without it, this does.
pub fn client(name: &str) -> Command {
    let built = env::var_os("PROFILER_TEST_CLIENTS").map(PathBuf::from);
    let folder = built.unwrap_or_else(|| {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("clients");
        run(Command::new("go")
            .args(["build", "-o"])
            .args([folder.join(name), format!("./{name}").into()])
            .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/clients")));
        folder
    });
    Command::new(folder.join(name))
}
