//! Real clients: Chromium, and the Go programs in `tests/clients`, which are built on other
//! projects' own libraries.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use super::agent::Agent;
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

/// Runs a file of tests, which finds the agent's files in its current folder.
pub fn in_browser(tests: &str, agent: &Agent) {
    let report = run(agent.client("report").args(["--json", "-n", "1000"]));
    fs::write(agent.folder.path().join("report.json"), report).unwrap();
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("ui/tests");
    run(Command::new("node")
        .arg(folder.join(tests))
        .current_dir(&agent.folder)
        .env("PAGE", format!("http://{}/", agent.address))
        .env("TOKEN", agent.token()));
}
