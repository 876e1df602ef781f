//! Tokens and TLS, as curl, grpcurl and the commands meet them.

use std::fs;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use super::complaint;
use crate::support::agent::Agent;
use crate::support::{eventually, profiler, run};

const QUERY: &str = "query-0123456789abcdef";
const NEXT_QUERY: &str = "query-fedcba9876543210";
const METRICS: &str = "metrics-0123456789abcdef";

/// As PowerShell's `>` writes it.
fn utf16(text: &str) -> Vec<u8> {
    let text = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

/// `profiler top`, told nothing of the agent but its data directory.
fn local_top(folder: &Path) -> Command {
    let mut top = profiler();
    top.arg("top").env("PROFILER_DATA_DIR", folder.join("data"));
    top
}

#[test]
fn flags_that_would_leave_the_agent_open_are_refused() {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("token"), QUERY).unwrap();
    fs::write(folder.path().join("short"), format!("{QUERY}\nsecret")).unwrap();
    let own = std::process::id().to_string();
    for (flags, expected) in [
        ("--listen 0.0.0.0:0", "--allow-plaintext"),
        ("--listen [::]:0 --no-auth", "--allow-plaintext"),
        ("--tls-cert token", "--tls-key"),
        ("--tls-client-ca token", "needs --tls-cert"),
        ("--tls-cert token --tls-key token", "holds no certificate"),
        ("--no-auth --metrics-token-file token", "--no-auth cannot"),
        ("--query-token-file absent", "cannot read absent"),
        ("--query-token-file short", "short, line 2"),
        (
            "--query-token-file token --metrics-token-file token",
            "could read stacks",
        ),
    ] {
        let error = complaint(
            profiler()
                .args(["agent", "--pid", &own, "--data-dir", "data"])
                .args(flags.split(' '))
                .env("PROFILER_LISTEN", "127.0.0.1:0")
                .current_dir(&folder),
        );
        assert!(error.contains(expected), "{flags}: {error}");
        assert!(
            !error.contains(QUERY) && !error.contains("secret"),
            "{error}"
        );
    }
}

mod host_only {
    use std::os::unix::fs::symlink;
    use std::process::Stdio;

    use super::*;
    use crate::support::certificates::{authority, issue};
    use crate::support::{Running, profiler_path};

    const STATUS: &str = "profiler.v1.Profiler/Status";

    /// Replaces the files of `folder/secret` at once, as a kubelet does.
    fn publish(folder: &Path, files: &[(&str, &[u8])]) {
        let secret = folder.join("secret");
        fs::create_dir_all(&secret).unwrap();
        let version = TempDir::with_prefix_in("..", &secret).unwrap().keep();
        for (name, bytes) in files {
            fs::write(version.join(name), bytes).unwrap();
            if !secret.join(name).is_symlink() {
                symlink(format!("..data/{name}"), secret.join(name)).unwrap();
            }
        }
        symlink(version, secret.join("..data_tmp")).unwrap();
        fs::rename(secret.join("..data_tmp"), secret.join("..data")).unwrap();
    }

    fn start(folder: TempDir, flags: &str) -> Agent {
        let path = folder.path().to_owned();
        Agent::start_in(folder, |command| {
            command.current_dir(path).args(flags.split(' '));
        })
    }

    impl Agent {
        /// `words`, run in the agent's folder, with its address in place of `ADDRESS`.
        fn tool(&self, words: &str) -> Command {
            let words = words.replace("ADDRESS", &self.address);
            let mut words = words.split_whitespace();
            let mut command = match words.next().unwrap() {
                "profiler" => profiler(),
                other => Command::new(other),
            };
            command.args(words).current_dir(&self.folder);
            command
        }

        /// The HTTP status, which is 000 if there is none.
        fn curl(&self, words: &str) -> String {
            let words = format!("curl -s --noproxy * -o /dev/null -w %{{http_code}} {words}");
            String::from_utf8(self.tool(&words).output().unwrap().stdout).unwrap()
        }

        /// Makes a change, and waits for the agent to say `news` once more.
        fn hears(&self, news: &str, change: impl FnOnce()) {
            let before = self.log().matches(news).count();
            change();
            eventually(news, || {
                (self.log().matches(news).count() > before).then_some(())
            });
        }

        /// A stream that the agent has begun to answer.
        fn watcher(&self, flags: &str, token: &str) -> Running {
            let mut grpcurl = self.tool(&format!("grpcurl -v {flags}"));
            grpcurl.args(["-H", &format!("authorization: Bearer {token}")]);
            grpcurl.args([&self.address, "profiler.v1.Profiler/Watch"]);
            let output = tempfile::NamedTempFile::new().unwrap();
            let mut watcher = Running::start(
                grpcurl
                    .stdout(output.reopen().unwrap())
                    .stderr(Stdio::null()),
            );
            eventually("the stream to open", || {
                assert!(watcher.0.try_wait().unwrap().is_none());
                let output = fs::read_to_string(&output).unwrap();
                output.contains("Response headers received").then_some(())
            });
            watcher
        }
    }

    #[test]
    fn tokens_have_their_own_rights_and_rotate() {
        let folder = TempDir::new().unwrap();
        let path = folder.path().to_owned();
        let metrics = utf16(&format!("{METRICS} \n\n"));
        let provide =
            |query: &str| publish(&path, &[("query", query.as_bytes()), ("metrics", &metrics)]);
        provide(QUERY);
        let agent = start(
            folder,
            "--query-token-file secret/query --metrics-token-file secret/metrics",
        );
        assert!(!agent.token_file().exists());
        let scrape = |token: &str| agent.curl(&format!("--oauth2-bearer {token} ADDRESS/metrics"));
        assert_eq!(
            [METRICS, QUERY, NEXT_QUERY].map(scrape),
            ["200", "200", "401"]
        );

        for request in [
            "ADDRESS/metrics/",
            "--path-as-is ADDRESS/metrics/../profiler.v1.Profiler/Status",
            "--http2-prior-knowledge ADDRESS/profiler.v1.Profiler/Status?/metrics",
            "--json {} ADDRESS/querier.v1.QuerierService/LabelNames",
            "--json {} ADDRESS/metrics",
        ] {
            assert_eq!(
                agent.curl(&format!("-u me:{METRICS} {request}")),
                "403",
                "{request}"
            );
        }
        let grpc = |reflect: &str, call: &str| {
            let mut grpcurl = agent.tool("grpcurl -plaintext");
            grpcurl.args([
                "-reflect-header",
                &format!("authorization: Bearer {reflect}"),
            ]);
            grpcurl.args(["-rpc-header", &format!("authorization: Bearer {call}")]);
            grpcurl.args([&agent.address, STATUS]);
            grpcurl
        };
        run(&mut grpc(QUERY, QUERY));
        for (reflect, call) in [(QUERY, METRICS), (METRICS, QUERY)] {
            assert!(complaint(&mut grpc(reflect, call)).contains("PermissionDenied"));
        }
        let top = |file: &str| {
            agent.tool(&format!(
                "profiler top --server ADDRESS --token-file {file}"
            ))
        };
        assert!(complaint(&mut top("secret/metrics")).contains("only /metrics"));
        run(&mut local_top(&path));

        let reloaded = "Reloaded the query tokens";
        agent.hears(reloaded, || {
            provide(&format!("# new\n{NEXT_QUERY}\n{QUERY}\n"))
        });
        assert_eq!([QUERY, NEXT_QUERY].map(scrape), ["200", "200"]);
        run(&mut top("secret/query"));
        let [mut old, mut new] =
            [QUERY, NEXT_QUERY].map(|token| agent.watcher("-plaintext", token));

        for (bad, why) in [(&QUERY[..9], "line 1"), (METRICS, "could read stacks")] {
            agent.hears(why, || provide(bad));
            assert_eq!([QUERY, NEXT_QUERY].map(scrape), ["200", "200"]);
        }
        assert!(
            agent
                .log()
                .contains("warning: keeping the old query tokens")
        );

        agent.hears(reloaded, || {
            fs::write(path.join("secret/query"), NEXT_QUERY).unwrap()
        });
        assert_eq!([QUERY, NEXT_QUERY].map(scrape), ["401", "200"]);
        eventually("the old token's stream to end", || {
            old.0.try_wait().unwrap()
        });
        assert!(new.0.try_wait().unwrap().is_none());
        assert!(!agent.log().contains("0123456789"), "{}", agent.log());
    }

    #[test]
    fn mutual_tls_admits_probes_to_health_alone_and_rotates() {
        let folder = TempDir::new().unwrap();
        let path = folder.path().to_owned();
        for name in ["old", "new"] {
            authority(&path, name);
            issue(&path, name, &format!("{name}-agent"), 2);
            issue(&path, name, &format!("{name}-client"), 2);
        }
        // It is good only for this second.
        issue(&path, "new", "expired", 0);
        let text = |name: &str| fs::read_to_string(path.join(name)).unwrap();
        let provide = |chain: &str, key: &str, ca: &str| {
            let [chain, key, ca] = [chain, &text(key), &text(ca)].map(utf16);
            publish(&path, &[("crt", &chain), ("key", &key), ("ca", &ca)]);
        };
        provide(&text("old-agent.crt"), "old-agent.key", "old.crt");
        let agent = start(
            folder,
            "--tls-cert secret/crt --tls-key secret/key --tls-client-ca secret/ca",
        );
        let token = agent.token();
        let scrape = |ca: &str, client: &str| {
            agent.curl(&format!(
                "--cacert {ca}.crt --cert {client}-client.crt --key {client}-client.key \
                 --oauth2-bearer {token} https://ADDRESS/metrics"
            ))
        };
        assert_eq!([scrape("old", "old"), scrape("old", "new")], ["200", "000"]);
        for (request, status) in [
            ("-k https://ADDRESS/healthz", "200"),
            ("-k --http1.1 --tls-max 1.2 https://ADDRESS/healthz", "200"),
            (&format!("-k -u :{token} https://ADDRESS/metrics"), "403"),
            (
                "-k --cert old-client.crt --key old-client.key https://ADDRESS/metrics",
                "401",
            ),
            (&format!("-u :{token} http://ADDRESS/metrics"), "400"),
        ] {
            assert_eq!(agent.curl(request), status, "{request}");
        }

        let command =
            |words: &str| agent.tool(&format!("profiler {words} --token-file data/token"));
        let certified = "--ca-file old.crt --cert-file old-client.crt --key-file old-client.key";
        eventually("the hot function", || {
            let top = run(&mut command(&format!("top --server ADDRESS {certified}")));
            top.contains("  inner").then_some(())
        });
        for words in ["report --format folded", "diff --base-selector pid='1'"] {
            let words =
                format!("{words} --server https://ADDRESS --server-name profiler {certified}");
            assert!(run(&mut command(&words)).contains("inner"));
        }
        assert!(run(&mut local_top(&path)).contains("  inner"));
        for (words, remedy) in [
            ("", "https://"),
            ("--ca-file new.crt", "--ca-file"),
            ("--ca-file old.crt", "needs a client certificate"),
            ("--ca-file old.crt --server-name another", "--server-name"),
            (
                "--ca-file old.crt --cert-file new-client.crt --key-file new-client.key",
                "--cert-file",
            ),
        ] {
            let error = complaint(&mut command(&format!("top --server ADDRESS {words}")));
            assert!(error.contains(remedy), "{words}: {error}");
        }

        let mut watcher = agent.watcher(
            "-cacert old.crt -cert old-client.crt -key old-client.key",
            &token,
        );
        let chain = text("new-agent.crt");
        for (chain, key, why) in [
            (&chain[..300], "new-agent.key", "cut short"),
            (&chain, "old-agent.key", "is not that of"),
            (&text("expired.crt"), "expired.key", "has expired"),
        ] {
            agent.hears(why, || provide(chain, key, "new.crt"));
            assert_eq!(scrape("old", "old"), "200", "{why}");
        }
        assert!(watcher.0.try_wait().unwrap().is_none());
        agent.hears("Reloaded the certificates", || {
            provide(&chain, "new-agent.key", "new.crt")
        });
        assert_eq!(
            [
                scrape("new", "new"),
                scrape("new", "old"),
                scrape("old", "new")
            ],
            ["200", "000", "000"]
        );
        eventually("the old client's stream to end", || {
            watcher.0.try_wait().unwrap()
        });
    }

    #[test]
    fn plaintext_beyond_loopback_starts_when_allowed_and_after_a_kill() {
        let folder = TempDir::new().unwrap();
        let own = std::process::id().to_string();
        for _ in 0..2 {
            // In a network of its own, which nothing can reach.
            let log = folder.path().join("log");
            let _agent = Running::start(
                Command::new("unshare")
                    .arg("--net")
                    .arg(profiler_path())
                    .args(["agent", "--listen", "0.0.0.0:0", "--allow-plaintext"])
                    .args(["--pid", &own, "--data-dir", "data"])
                    .current_dir(&folder)
                    .stderr(fs::File::create(&log).unwrap()),
            );
            let log = eventually("the agent to listen", || {
                Some(fs::read_to_string(&log).unwrap()).filter(|log| log.contains("Listening"))
            });
            assert!(
                log.contains("not encrypted") && !log.contains("cannot listen"),
                "{log}"
            );
            run(&mut local_top(folder.path()));
        }
    }
}
