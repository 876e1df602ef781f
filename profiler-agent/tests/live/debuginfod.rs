//! Debug files from servers: the real `debuginfod`, and others that are slow, wrong or encrypted.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::mpsc::{self, Receiver};

use tempfile::{TempDir, tempdir};

use crate::support::agent::Agent;
use crate::support::names::{DESCRIBED, build_id, built, reporter, saver};
use crate::support::{Recording, Running, eventually, recorder, run};

/// A server on loopback, which tells of each request for the stripped program's debug file.
pub struct Mock {
    pub url: String,
    pub requests: Receiver<()>,
}

impl Mock {
    /// `answer` gives the whole response to those. It has no other file.
    pub fn start(answer: impl Fn() -> Vec<u8> + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let wanted = format!("GET /buildid/{}/debuginfo ", build_id(&built("stripped")));
        let (tell, requests) = mpsc::channel();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: String = lines.take_while(|line| !line.is_empty()).collect();
                let is_wanted = head.starts_with(&wanted) && tell.send(()).is_ok();
                // The client may have given up.
                let _ = stream.write_all(&if is_wanted {
                    answer()
                } else {
                    response("404 Not Found", b"")
                });
            }
        });
        Self { url, requests }
    }
}

fn response(status: &str, body: &[u8]) -> Vec<u8> {
    let head = format!(
        "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n",
        body.len()
    );
    [head.as_bytes(), body].concat()
}

pub fn file_response(name: &str) -> Vec<u8> {
    response("200 OK", &fs::read(built(name)).unwrap())
}

/// A profile of the stripped program, and a cache.
struct Saved(TempDir);

impl Saved {
    fn record() -> Self {
        let saved = Self(tempdir().unwrap());
        run(saver(&saved.at("profile.pb.gz")).arg(built("stripped")));
        saved
    }

    fn at(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn reporter(&self, url: &str) -> Command {
        let mut command = reporter(&self.at("profile.pb.gz"));
        command
            .args(["--debuginfod", url, "--debuginfod-cache"])
            .arg(self.at("cache"));
        command
    }
}

fn bytes_in(folder: &Path) -> u64 {
    fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().metadata().unwrap().len())
        .sum()
}

#[test]
fn server_is_asked_once_whether_it_has_the_file_or_not() {
    let saved = Saved::record();
    let lacking = Mock::start(|| response("404 Not Found", b""));
    let having = Mock::start(|| file_response("plain.debug"));
    for _ in 0..2 {
        let unnamed = Recording::of(&mut saved.reporter(&lacking.url));
        assert!(
            !unnamed.stderr.contains("warning") && unnamed.count(|stack| stack.has("parse")) == 0
        );
    }
    for _ in 0..2 {
        Recording::of(&mut saved.reporter(&format!("{},{}/", lacking.url, having.url)))
            .assert_whole(&DESCRIBED);
    }
    assert_eq!(
        [lacking, having].map(|server| server.requests.try_iter().count()),
        [1, 1]
    );
}

#[test]
fn debug_file_from_a_server_gives_a_stripped_programs_instructions_their_lines() {
    let saved = Saved::record();
    let server = Mock::start(|| file_response("plain.debug"));
    let mut command = crate::support::profiler();
    command.arg("report").arg(saved.at("profile.pb.gz"));
    command.args(["--disassemble=checksum", "--debuginfod", &server.url]);
    let listing = run(command.arg("--debuginfod-cache").arg(saved.at("cache")));
    assert!(
        listing.contains("inlined in parse") && listing.contains("source.c:"),
        "{listing}"
    );
}

#[test]
fn bad_answers_cost_only_the_names_and_are_not_kept() {
    let saved = Saved::record();
    let elsewhere = Mock::start(|| file_response("plain.debug"));
    let whole = file_response("plain.debug");
    for (answer, size, complaint) in [
        (file_response("other.debug"), "1MiB", "a wrong file"),
        (response("200 OK", b"<html>"), "1MiB", "a wrong file"),
        (whole[..whole.len() / 2].to_vec(), "1MiB", "cannot fetch"),
        (response("503 Service Unavailable", b""), "1MiB", "503"),
        (
            response(&format!("302 Found\r\nLocation: {}", elsewhere.url), b""),
            "1MiB",
            "redirects",
        ),
        (whole.clone(), "1KiB", "larger than"),
        (
            [b"HTTP/1.0 200 OK\r\n\r\n", &whole[..]].concat(),
            "1KiB",
            "larger than",
        ),
    ] {
        let server = Mock::start(move || answer.clone());
        let report = Recording::of(
            saved
                .reporter(&server.url)
                .args(["--debuginfod-cache-size", size]),
        );
        assert!(
            report.stderr.contains(complaint),
            "no {complaint:?} in\n{report}"
        );
        report.assert_share(1.0, |stack| !stack.has("parse"));
        assert_eq!(bytes_in(&saved.at("cache")), 0);
    }
    assert_eq!(elsewhere.requests.try_iter().count(), 0);
}

#[test]
fn cache_makes_room_and_spares_files_that_are_not_its_own() {
    let saved = Saved::record();
    fs::create_dir(saved.at("cache")).unwrap();
    for name in ["buildid-00.debuginfo", "notes"] {
        fs::write(saved.at("cache").join(name), [0; 64 << 10]).unwrap();
    }
    let server = Mock::start(|| file_response("plain.debug"));
    Recording::of(
        saved
            .reporter(&server.url)
            .args(["--debuginfod-cache-size", "64KiB"]),
    )
    .assert_whole(&DESCRIBED);
    assert!(!saved.at("cache/buildid-00.debuginfo").exists() && saved.at("cache/notes").exists());
}

/// A server that answers once the sender is dropped.
fn stalled_server() -> (Mock, mpsc::Sender<()>) {
    let (hold, held) = mpsc::channel();
    let server = Mock::start(move || {
        held.recv().unwrap_err();
        file_response("plain.debug")
    });
    (server, hold)
}

#[test]
fn agent_goes_on_while_a_server_stalls_and_then_gains_names() {
    let (server, hold) = stalled_server();
    let target = Running::ready(Command::new(built("stripped")).arg("forever"));
    let agent = Agent::start_on(target, tempdir().unwrap(), |command| {
        command.env("PROFILER_DEBUGINFOD", &server.url);
    });
    let shows = |text| run(agent.top().arg("--once")).contains(text).then_some(());
    eventually("a request", || {
        shows("stripped+0x").and_then(|()| server.requests.try_recv().ok())
    });
    eventually("an answer meanwhile", || shows("stripped+0x"));
    drop(hold);
    eventually("names", || shows("checksum"));
    assert!(bytes_in(&agent.folder.path().join("data/debuginfod")) > 0);
}

#[test]
fn interrupt_ends_the_wait_of_record_and_keeps_the_profile() {
    let ((server, _hold), scratch) = (stalled_server(), tempdir().unwrap());
    let at = |name| scratch.path().join(name);
    let mut command = recorder();
    command
        .args(["--debuginfod", &server.url, "--debuginfod-cache"])
        .arg(at("cache"))
        .arg(built("stripped"));
    command
        .stdout(fs::File::create(at("out")).unwrap())
        .stderr(fs::File::create(at("log")).unwrap());
    let mut recorder = Running::start(&mut command);
    eventually("progress", || {
        fs::read_to_string(at("log"))
            .unwrap()
            .contains("Fetching debug files")
            .then_some(())
    });
    recorder.signal("INT");
    assert!(recorder.0.wait().unwrap().success());
    let recording = Recording::parse(&fs::read_to_string(at("out")).unwrap());
    recording.assert_share(0.5, |stack| stack.has_part("stripped+0x"));
}

mod host_only {
    use super::*;
    use crate::support::names::install;
    use crate::support::profiler_path;

    /// A server in a network of its own, which has only loopback.
    fn start_isolated(folder: &Path, server: &str) -> Running {
        let script = format!("ip link set lo up; echo ready; exec {server} >log 2>&1");
        let mut command = Command::new("unshare");
        command
            .args(["--net", "sh", "-ec", &script])
            .env_remove("DEBUGINFOD_URLS");
        Running::ready(command.current_dir(folder))
    }

    /// The same command, in the server's network.
    fn beside(server: &Running, command: &Command) -> Command {
        let mut entered = Command::new("nsenter");
        entered
            .args(["--net", "--target", &server.pid().to_string()])
            .arg(profiler_path());
        entered.args(command.get_args()).env_remove("SUDO_UID");
        entered
    }

    #[test]
    fn real_server_names_a_recording_and_a_saved_profile() {
        const URL: &str = "http://127.0.0.1:8002";
        let saved = Saved::record();
        // A debug file whose supplement must be fetched in turn.
        for name in ["dwz", "dwz.common"] {
            install(name, saved.at("files").join(name));
        }
        let server = start_isolated(&saved.at(""), "debuginfod -F files -d :memory: -p 8002");
        eventually("the server to index its files", || {
            let _ = fs::remove_dir_all(saved.at("cache"));
            let report = Recording::of(&mut beside(&server, &saved.reporter(URL)));
            (report.count(|stack| stack.has_chain(&DESCRIBED)) > report.total() / 2).then_some(())
        });

        let mut command = recorder();
        command
            .args(["--debuginfod", URL, "--debuginfod-cache"])
            .arg(saved.at("fresh"))
            .arg(built("stripped"));
        Recording::of(&mut beside(&server, &command)).assert_whole(&DESCRIBED);
    }

    #[test]
    fn https_needs_a_trusted_certificate() {
        let saved = Saved::record();
        install(
            "plain.debug",
            saved.at(&format!(
                "buildid/{}/debuginfo",
                build_id(&built("stripped"))
            )),
        );
        for name in ["own", "other"] {
            run(Command::new("openssl")
                .args([
                    "req",
                    "-x509",
                    "-newkey",
                    "ed25519",
                    "-nodes",
                    "-subj",
                    &format!("/CN={name}"),
                ])
                .args([
                    "-addext",
                    "subjectAltName=IP:127.0.0.1",
                    "-addext",
                    "basicConstraints=CA:FALSE",
                ])
                .args([
                    "-keyout",
                    &format!("{name}.key"),
                    "-out",
                    &format!("{name}.pem"),
                ])
                .current_dir(saved.at("")));
        }
        let server = start_isolated(
            &saved.at(""),
            "openssl s_server -WWW -accept 127.0.0.1:8443 -cert own.pem -key own.key",
        );
        eventually("the server to listen", || {
            fs::read_to_string(saved.at("log"))
                .ok()?
                .contains("ACCEPT")
                .then_some(())
        });
        let report = |trusted: &str| {
            let mut command = beside(&server, &saved.reporter("https://127.0.0.1:8443"));
            Recording::of(
                command
                    .env("SSL_CERT_FILE", saved.at(trusted))
                    .env_remove("SSL_CERT_DIR"),
            )
        };
        let refused = report("other.pem");
        assert!(refused.stderr.contains("certificate"), "{refused}");
        report("own.pem").assert_whole(&DESCRIBED);
    }
}
