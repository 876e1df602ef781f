//! The programs, and their loads.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread;

use tempfile::TempDir;

use super::compare::assert_same_frames;
use crate::real_programs::{busy_clang, busy_redis};
use crate::support::agent::Agent;
use crate::support::{Running, eventually, run};

const NOBODY: u32 = 65534;

fn quietly(command: &mut Command) -> Running {
    Running::start(command.stdout(Stdio::null()).stderr(Stdio::null()))
}

#[test]
fn redis() {
    let scratch = TempDir::new().unwrap();
    let (server, _load) = busy_redis(&scratch);
    assert_same_frames(server.pid());
}

#[test]
fn clang() {
    let scratch = TempDir::new().unwrap();
    let clang = busy_clang(&scratch);
    assert_same_frames(clang.pid());
}

/// SIGKILL would leave its shared memory behind.
struct Postmaster(Running);

impl Drop for Postmaster {
    fn drop(&mut self) {
        self.0.signal("QUIT");
        let _ = self.0.0.wait();
    }
}

#[test]
fn postgresql() {
    // It refuses to run as root, and another user may not be able to reach where it was unpacked.
    let scratch = TempDir::new().unwrap();
    let copy = r#"
        home=$(dirname "$(dirname "$(readlink -f "$(command -v postgres)")")")
        version=${home##*/}
        mkdir -p lib/postgresql share/postgresql
        cp -a "$home" lib/postgresql
        cp -a "$home/../../../share/postgresql/$version" share/postgresql
        ln -s "lib/postgresql/$version/bin" bin
        chown "$0" ."#;
    run(Command::new("sh")
        .args(["-ec", copy, &NOBODY.to_string()])
        .current_dir(&scratch));
    let tool = |name: &str, arguments: &[&str]| {
        let mut command = Command::new(scratch.path().join("bin").join(name));
        command
            .args(arguments)
            .current_dir(&scratch)
            .uid(NOBODY)
            .gid(NOBODY);
        command
            .env_clear()
            .env("PGHOST", scratch.path())
            .env("PGDATABASE", "postgres");
        command
    };

    run(&mut tool("initdb", &["--no-sync", "data"]));
    let settings = [
        "-D",
        "data",
        "--listen_addresses=",
        "--fsync=off",
        "--jit=off",
        "-k",
    ];
    let _server = Postmaster(quietly(tool("postgres", &settings).arg(scratch.path())));
    eventually("PostgreSQL to listen", || {
        tool("pg_isready", &["-q"])
            .status()
            .unwrap()
            .success()
            .then_some(())
    });
    run(&mut tool("pgbench", &["--initialize"]));
    let report = "select md5(bid::text || aid % 50), count(*), avg(abalance) from pgbench_accounts
        where aid < 2000 and filler !~ 'x+' group by 1 order by 2;";
    fs::write(scratch.path().join("report.sql"), report).unwrap();
    let load = [
        "--no-vacuum",
        "--time=600",
        "--builtin=tpcb-like",
        "--file=report.sql",
    ];
    let _load = quietly(&mut tool("pgbench", &load));
    let busy = "select pid from pg_stat_activity where query like 'select md5%'";
    assert_same_frames(eventually("a busy backend", || {
        run(&mut tool("psql", &["-XAtc", busy])).trim().parse().ok()
    }));
}

/// The agent is one.
#[test]
fn tokio_server() {
    let idle = Running::start(Command::new("sleep").arg("600"));
    let agent = Agent::start_on(idle, TempDir::new().unwrap(), |_| {});
    let pid = agent.process.pid();
    thread::scope(|scope| {
        let comparison = scope.spawn(move || assert_same_frames(pid));
        while !comparison.is_finished() {
            agent.metrics();
        }
    });
}

#[test]
fn go_server() {
    let scratch = TempDir::new().unwrap();
    let server = scratch.path().join("server");
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/live/gdb/server.go");
    run(Command::new("go")
        .env("CGO_ENABLED", "0")
        .args(["build", "-o"])
        .arg(&server)
        .arg(source));
    let server = Running::ready(&mut Command::new(server));
    assert_same_frames(server.pid());
}
