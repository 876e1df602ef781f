//! `profiler agent`, as its clients see it.

mod access;
mod api;
mod history;
mod limits;

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Output};

use base64::prelude::{BASE64_STANDARD, Engine};
use tempfile::TempDir;

use crate::support::agent::{Agent, value};
use crate::support::{Running, eventually, profiler, run};

/// The messages of a command that must fail.
#[track_caller]
fn complaint(command: &mut Command) -> String {
    let Output { status, stderr, .. } =
        (command.output()).unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(!status.success(), "{command:?} succeeded");
    String::from_utf8(stderr).unwrap()
}

#[test]
fn top_shows_the_hot_function_and_its_stack() {
    let agent = Agent::start();
    agent.wait_for_samples();
    let table = run(&mut agent.top());
    let mut rows = table.lines().skip_while(|line| !line.ends_with("FUNCTION"));
    assert!(rows.nth(1).unwrap().ends_with("  inner"), "{table}");
    assert!(!table.contains('\x1b'), "{table:?}");

    let selector = format!("{{pid='{}'}}", agent.target.pid());
    let stacks = run(agent
        .top()
        .args(["--stacks", "-n", "1", "--selector", &selector]));
    let lines: Vec<_> = stacks.lines().map(str::trim).collect();
    assert!(
        lines
            .windows(3)
            .any(|chain| chain == ["inner", "outer", "main"]),
        "{stacks}"
    );

    let nothing = run(agent.top().args(["--selector", "{process!='chain'}"]));
    assert!(nothing.ends_with("No samples.\n"), "{nothing}");
}

#[test]
fn diff_compares_selectors_and_refuses_a_range_without_data() {
    let agent = Agent::start();
    agent.wait_for_samples();
    let table = run(agent
        .client("diff")
        .args(["--base-selector", "process='other'"]));
    let mut rows = table.lines().skip_while(|line| !line.ends_with("FUNCTION"));
    assert!(rows.nth(1).unwrap().ends_with("*  inner"), "{table}");

    let arguments = ["--base-since", "2020-02-03 04:05", "--since", "1h"];
    let error = complaint(agent.client("diff").args(arguments).env("TZ", "XXX-2"));
    assert!(
        error.contains("first side, 2020-02-03 04:05:00 +02:00 to"),
        "{error}"
    );
}

#[test]
fn only_health_checks_and_the_page_are_answered_without_the_token() {
    let agent = Agent::start();
    let token = agent.token();
    let basic =
        |password: &str| format!("Basic {}", BASE64_STANDARD.encode(format!("me:{password}")));
    assert_eq!(agent.get("/healthz", None).0, 200);
    for path in [
        "/metrics",
        "/absent",
        "/healthz/../metrics",
        "/profiler.v1.Profiler/HotStacks",
    ] {
        assert_eq!(agent.get(path, None).0, 401, "{path}");
    }
    for wrong in [
        "Bearer",
        &token,
        &format!("Bearer {}", &token[1..]),
        &basic(""),
    ] {
        assert_eq!(agent.get("/metrics", Some(wrong)).0, 401, "{wrong}");
    }
    assert_eq!(agent.get("/metrics", Some(&basic(&token))).0, 200);
    assert_eq!(agent.get("/absent", Some(&basic(&token))).0, 404);

    let other = agent.folder.path().join("other");
    let error = complaint(agent.top().env("PROFILER_DATA_DIR", &other));
    assert!(
        error.contains("needs a token") && error.contains("--token-file"),
        "{error}"
    );
    fs::write(&other, "a-guess-that-is-wrong").unwrap();
    let error = complaint(agent.top().arg("--token-file").arg(&other));
    assert!(error.contains("refused the token"), "{error}");
}

#[test]
fn connections_without_a_token_give_way_to_new_ones() {
    let agent = Agent::start();
    let ask = |stream: &mut TcpStream, header: &str| {
        let request = format!("HEAD /metrics HTTP/1.1\r\nHost: agent\r\n{header}\r\n");
        stream.write_all(request.as_bytes()).unwrap();
        let lines = BufReader::new(stream).lines().map(Result::unwrap);
        lines
            .take_while(|line| !line.is_empty())
            .collect::<String>()
    };
    let connect = || TcpStream::connect(&agent.address).unwrap();
    let (mut admitted, token) = (
        connect(),
        format!("Authorization: Bearer {}\r\n", agent.token()),
    );
    assert!(ask(&mut admitted, &token).starts_with("HTTP/1.1 200"));
    let mut idle = Vec::new();
    for _ in 0..300 {
        assert!(ask(idle.push_mut(connect()), "").starts_with("HTTP/1.1 401"));
    }
    assert!(ask(&mut connect(), &token).starts_with("HTTP/1.1 200"));
    assert!(ask(&mut admitted, &token).starts_with("HTTP/1.1 200"));
}

#[test]
fn token_is_private_and_outlives_a_clean_stop() {
    let agent = Agent::start();
    let token = agent.token();
    let mode = fs::metadata(agent.token_file())
        .unwrap()
        .permissions()
        .mode();
    assert_eq!(mode & 0o777, 0o600);
    // A client that stays connected must not hold the agent up.
    let _idle = TcpStream::connect(&agent.address).unwrap();
    let mut top = agent.top();
    let folder = agent.stop("TERM");
    assert!(
        !fs::read_to_string(folder.path().join("log"))
            .unwrap()
            .contains(&token)
    );
    assert!(complaint(&mut top).contains("no agent answers"));

    let again = Agent::start_in(folder, |_| {});
    assert_eq!(again.token(), token);
    again.stop("INT");
}

#[test]
fn variable_wins_over_the_configuration_file() {
    let folder = TempDir::new().unwrap();
    let config = folder.path().join("profiler.toml");
    fs::write(&config, "no-auth = true\nmax-series = 50\n").unwrap();
    let agent = Agent::start_in(folder, |command| {
        command
            .env("PROFILER_CONFIG", config)
            .env("PROFILER_MAX_SERIES", "1");
    });
    let metrics = eventually("CPU time in the one series", || {
        let (_, metrics) = agent.get("/metrics", None);
        let other = value(
            &metrics,
            r#"profiler_cpu_seconds_total{service_name="other"}"#,
        );
        (other > 0.0).then_some(metrics)
    });
    assert_eq!(
        metrics.matches("\nprofiler_cpu_seconds_total").count(),
        1,
        "{metrics}"
    );
    assert!(!agent.token_file().exists());
}

#[test]
fn taken_port_is_one_message_with_the_remedy() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    let own = std::process::id().to_string();
    let error = complaint(profiler().args(["agent", "--listen", &address, "--pid", &own]));
    assert_eq!(error.lines().count(), 1, "{error}");
    for part in ["error: ", &address, "in use", "--listen"] {
        assert!(error.contains(part), "{error}");
    }
}

mod host_only {
    use std::process::Stdio;

    use prost_types::Timestamp;
    use serde_json::{Value, json};

    use super::*;
    use crate::support::profiler_path;

    impl Agent {
        pub(super) fn grpcurl(&self, method: &str, request: &Value) -> Command {
            let mut command = Command::new("grpcurl");
            command.args(["-plaintext", "-emit-defaults", "-d", &request.to_string()]);
            command.args(["-H", &format!("authorization: Bearer {}", self.token())]);
            command.args([&self.address, method]);
            command
        }

        fn hot_stacks(&self, request: &Value) -> Value {
            serde_json::from_str(&run(&mut self.grpcurl(HOT_STACKS, request))).unwrap()
        }
    }

    const HOT_STACKS: &str = "profiler.v1.Profiler/HotStacks";

    /// JSON has 64-bit numbers as strings.
    pub(super) fn number(value: &Value) -> u64 {
        value.as_str().unwrap().parse().unwrap()
    }

    #[test]
    fn grpcurl_gets_the_hot_stack_through_reflection() {
        let agent = Agent::start();
        agent.wait_for_samples();
        let answer = agent.hot_stacks(&json!({}));
        let hottest = &answer["stacks"][0];
        let frames = hottest["frames"].as_array().unwrap();
        let names: Vec<_> = frames.iter().map(|frame| &frame["function"]).collect();
        assert_eq!(names[..3], ["inner", "outer", "main"], "{answer:#}");
        assert_eq!(hottest["truncated"], "");
        assert_eq!(hottest["labels"]["process"], "chain");
        assert!(hottest["share"].as_f64().unwrap() > 0.8, "{answer:#}");
    }

    #[test]
    fn windows_stacks_and_metrics_add_up_to_the_same_total() {
        let agent = Agent::start();
        agent.wait_for_samples();
        let time = |answer: &Value, end: &str| -> Timestamp {
            answer["coverage"][end].as_str().unwrap().parse().unwrap()
        };
        let newest = json!({"selection": {"last": "0.001s"}});
        let first = time(&agent.hot_stacks(&newest), "start");
        assert_eq!((first.seconds % 10, first.nanos), (0, 0));
        let boundary = eventually("the next window", || {
            let answer = agent.hot_stacks(&newest);
            let start = time(&answer, "start");
            (start != first && number(&answer["total"]["samples"]) > 0).then(|| start.to_string())
        });
        let metrics = agent.settle();

        let all = agent.hot_stacks(&json!({"limit": 1}));
        let total = number(&all["total"]["value"]);
        assert_eq!(
            number(&all["stacks"][0]["weight"]["value"]) + number(&all["other"]["value"]),
            total
        );
        let parts = ["start", "end"].map(|side| {
            number(&agent.hot_stacks(&json!({"selection": {side: boundary}}))["total"]["value"])
        });
        assert!(parts[0] > 0 && parts[1] > 0, "{parts:?}");
        assert_eq!(parts[0] + parts[1], total);

        let series = metrics
            .lines()
            .filter(|line| line.starts_with("profiler_cpu_seconds_total{"));
        let seconds: f64 = series
            .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
            .sum();
        assert!(
            (seconds - total as f64 / 1e9).abs() < 1e-6,
            "{total} ns\n{metrics}"
        );
        assert_eq!(
            value(&metrics, "profiler_samples_total"),
            number(&all["total"]["samples"]) as f64
        );

        let before = agent.hot_stacks(&json!({"selection": {"end": "2001-01-01T00:00:00Z"}}));
        assert_eq!(before["coverage"]["observed"], "0s");
    }

    #[test]
    fn grpc_without_the_token_gets_health_and_nothing_else() {
        let agent = Agent::start();
        let reflect = format!("authorization: Bearer {}", agent.token());
        // Only reflection carries the token.
        let anonymous = |method| {
            let mut command = Command::new("grpcurl");
            command.args([
                "-plaintext",
                "-reflect-header",
                &reflect,
                &agent.address,
                method,
            ]);
            command
        };
        assert!(run(&mut anonymous("grpc.health.v1.Health/Check")).contains(r#""SERVING""#));
        assert!(complaint(&mut anonymous(HOT_STACKS)).contains("Unauthenticated"));
        let list = complaint(Command::new("grpcurl").args(["-plaintext", &agent.address, "list"]));
        assert!(list.contains("Unauthenticated"), "{list}");
    }

    #[test]
    fn both_versions_of_reflection_serve_buf() {
        let agent = Agent::start();
        let header = format!("authorization: Bearer {}", agent.token());
        for version in ["grpc-v1", "grpc-v1alpha"] {
            let answer = run(Command::new("buf")
                .args(["curl", "--protocol", "grpc", "--http2-prior-knowledge"])
                .args([
                    "--reflect-protocol",
                    version,
                    "--reflect-header",
                    "*",
                    "-H",
                    &header,
                ])
                .arg(format!(
                    "http://{}/profiler.v1.Profiler/HotFunctions",
                    agent.address
                )));
            assert!(answer.contains("coverage"), "{answer}");
        }
    }

    #[test]
    fn proto_passes_buf_lint() {
        let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/proto");
        assert_eq!(run(Command::new("buf").arg("lint").current_dir(folder)), "");
    }

    #[test]
    fn promtool_accepts_the_metrics() {
        let agent = Agent::start();
        agent.wait_for_samples();
        let metrics = agent.metrics();
        let page = agent.folder.path().join("metrics");
        fs::write(&page, &metrics).unwrap();
        run(Command::new("promtool")
            .args(["check", "metrics"])
            .stdin(File::open(page).unwrap()));
        for series in [
            r#"profiler_walks_total{ending="root"}"#,
            "profiler_unwound_in_kernel_ratio",
            r#"profiler_self_cpu_seconds_total{part="agent"}"#,
            r#"profiler_self_memory_bytes{part="maps"}"#,
        ] {
            assert!(value(&metrics, series) > 0.0, "{series} in\n{metrics}");
        }
        assert!(
            metrics.contains("profiler_lost_samples_total{reason="),
            "{metrics}"
        );
    }

    #[test]
    fn top_redraws_on_a_terminal_until_q_and_restores_it() {
        let agent = Agent::start();
        agent.wait_for_samples();
        let screen = agent.folder.path().join("screen");
        let mut terminal = Running::start(
            Command::new("script")
                .args(["-qec", r#""$TOP" top --interval 100ms"#, "/dev/null"])
                .env("TOP", profiler_path())
                .env("PROFILER_SERVER", &agent.address)
                .env("PROFILER_TOKEN_FILE", agent.token_file())
                .stdin(Stdio::piped())
                .stdout(File::create(&screen).unwrap()),
        );
        let shown = || String::from_utf8_lossy(&fs::read(&screen).unwrap()).into_owned();
        eventually("three tables", || {
            (shown().matches(" inner\r\n").count() >= 3).then_some(())
        });
        terminal.0.stdin.as_mut().unwrap().write_all(b"q").unwrap();
        assert!(eventually("top to quit", || terminal.0.try_wait().unwrap()).success());
        assert!(shown().ends_with("\x1b[?25h\x1b[?1049l"), "{:?}", shown());
    }
}
