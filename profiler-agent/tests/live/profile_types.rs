//! Each type of profile, from one agent to every client.

mod host_only {
    use std::collections::BTreeMap;
    use std::fs;
    use std::process::Command;

    use serde_json::{Value, json};

    use crate::export::collector::{Collector, count, patiently};
    use crate::support::agent::{Agent, integer, scratch};
    use crate::support::clients::{client, in_browser};
    use crate::support::programs::program;
    use crate::support::{Running, profiler, run};

    /// With its unit, its ID in Grafana, how a table shows it, and a function that has much of it.
    const TYPES: [[&str; 5]; 3] = [
        [
            "off-cpu",
            "nanoseconds",
            "off_cpu:off_cpu:nanoseconds::",
            "s of off-CPU time",
            "nap",
        ],
        [
            "wall",
            "nanoseconds",
            "wall:wall:nanoseconds::",
            "s of wall time",
            "nap",
        ],
        [
            "page-faults",
            "bytes",
            "page_faults:page_faults:bytes::",
            "MiB of memory touched",
            "touch",
        ],
    ];

    fn totals(agent: &Agent) -> BTreeMap<&'static str, u64> {
        BTreeMap::from(["cpu", "off-cpu", "wall", "page-faults"].map(|name| {
            let selection = json!({"selection": {"last": "3600s", "profileType": name}});
            let status = agent.call("profiler.v1.Profiler/Status", selection);
            (name, integer(&status["total"]["value"]))
        }))
    }

    #[track_caller]
    fn complaint(command: &mut Command) -> String {
        let output = command.output().unwrap();
        assert_eq!(output.status.code(), Some(1), "{output:?}");
        String::from_utf8(output.stderr).unwrap()
    }

    #[test]
    fn each_type_reaches_every_client_with_its_unit_and_total() {
        let collector = Collector::new("grpc", "127.0.0.1");
        let _receiver = collector.start(json!({}));
        let target = Running::ready(Command::new(program("waits.c")).arg("serve"));
        let mut agent = Agent::start_on(target, scratch(), |agent| {
            collector.aim(agent.arg("--profile=off-cpu,page-faults"), "http");
        });
        patiently("20 rounds", || {
            (totals(&agent)["page-faults"] > 20 << 20).then_some(())
        });
        agent.target.signal("KILL");
        agent.target.0.wait().unwrap();

        // The export waits for the last window to close, after which no total can change.
        let totals = patiently("the export to catch up", || {
            let (totals, profiles) = (totals(&agent), collector.profiles());
            let sent = |of: [&str; 4]| {
                let profiles = profiles
                    .iter()
                    .filter(|profile| profile["type"] == json!(of));
                let by_id = profiles.map(|profile| (profile["id"].as_str(), count(profile)));
                BTreeMap::from_iter(by_id).into_values().sum::<u64>()
            };
            let is_sent = sent(["off_cpu", "nanoseconds", "", ""]) == totals["off-cpu"]
                && sent(["page_faults", "bytes", "page_faults", "bytes"]) == totals["page-faults"];
            is_sent.then_some(totals)
        });
        assert_eq!(totals["wall"], totals["cpu"] + totals["off-cpu"]);

        let url = format!("http://{}", agent.address);
        let grafana = run(client("grafana").args([url, agent.token()]));
        let grafana: Value = serde_json::from_str(&grafana).unwrap();
        let command = |name: &str, words: &[&str]| {
            let mut command = agent.client(name);
            command.args(words).current_dir(&agent.folder);
            command
        };
        for [name, unit, id, words, function] in TYPES {
            let total = totals[name];
            assert_eq!(grafana["totals"][id], total, "{}", grafana["totals"]);

            let [file, page] = ["pb.gz", "html"].map(|end| format!("{name}.{end}"));
            run(&mut command(
                "report",
                &["--profile", name, "-o", &file, "-o", &page],
            ));
            let top = run(Command::new("go")
                .args(["tool", "pprof", "-top", "-unit", unit, &file])
                .current_dir(&agent.folder));
            let symbol = if unit == "bytes" { "B" } else { "ns" };
            assert!(top.contains(&format!("Type: {name}\n")), "{top}");
            assert!(top.contains(&format!("of {total}{symbol} total")), "{top}");

            for from in [&["--profile", name][..], &[&file]] {
                let table = run(&mut command("top", from));
                let (own, _) = table.split_once("All code").unwrap();
                assert!(own.contains(words) && own.contains(function), "{table}");
                let answer = run(command("top", from).arg("--json"));
                let answer: Value = serde_json::from_str(&answer).unwrap();
                assert_eq!(
                    answer["coverage"]["profile_type"],
                    json!({"name": name, "unit": unit})
                );
                assert_eq!(answer["total"]["value"], total);
            }
            let diff = run(&mut command("diff", &[&file]));
            assert_eq!(diff.matches(words).count(), 2, "{diff}");
        }
        let unlike = complaint(&mut command("diff", &["wall.pb.gz", "off-cpu.pb.gz"]));
        assert!(
            unlike.contains("off-CPU time cannot be compared with the wall time"),
            "{unlike}"
        );
        let other = complaint(&mut command("top", &["--profile=cpu", "wall.pb.gz"]));
        assert!(
            other.contains("is a profile of wall, and not of cpu"),
            "{other}"
        );

        fs::write(
            agent.folder.path().join("totals.json"),
            json!(totals).to_string(),
        )
        .unwrap();
        in_browser("types.js", &agent);
    }

    #[test]
    fn type_that_is_not_collected_is_refused_with_the_flag() {
        let error = complaint(Agent::start().top().arg("--profile=wall"));
        assert!(
            error.contains("Start the agent with --profile wall"),
            "{error}"
        );
    }

    #[test]
    fn record_counts_the_samples_that_it_took_and_not_their_periods() {
        let output = profiler()
            .args(["record", "--profile=off-cpu", "sleep", "0.5"])
            .output();
        let verdict = String::from_utf8(output.unwrap().stderr).unwrap();
        for words in ["s of off-CPU time", "too few samples", "Each wait is timed"] {
            assert!(verdict.contains(words), "{verdict}");
        }
    }
}
