//! The programs, and their loads.

use std::fs;
use std::net::{TcpListener, TcpStream};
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

#[test]
fn nginx_with_tls() {
    let scratch = TempDir::new().unwrap();
    let address = TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap();
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
    let temporary = temporary
        .map(|kind| format!("{kind}_temp_path .;"))
        .concat();
    let configuration = format!(
        "daemon off; master_process off; pid pid; user root; events {{}}
         http {{
             {temporary} access_log off; default_type text/html; ssi on;
             server {{ listen {address} ssl; ssl_certificate crt; ssl_certificate_key key; root .; }}
         }}"
    );
    fs::write(scratch.path().join("nginx.conf"), configuration).unwrap();
    fs::write(
        scratch.path().join("page"),
        r#"text <!--# echo var="uri" -->"#.repeat(500) + &"text ".repeat(100_000),
    )
    .unwrap();
    let command = |line: &str| {
        let mut command = Command::new("sh");
        command
            .args(["-c", &format!("exec {line}")])
            .current_dir(&scratch);
        command
    };
    run(&mut command(
        "openssl req -x509 -nodes -subj /CN=localhost -keyout key -out crt",
    ));

    let server = Running::start(&mut command(r#"nginx -e stderr -p "$PWD" -c nginx.conf"#));
    eventually("nginx to listen", || TcpStream::connect(address).ok());
    let load = format!("openssl s_time -connect {address} -new -www /page -time 600");
    let _load = quietly(&mut command(&load));
    assert_same_frames(server.pid());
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
