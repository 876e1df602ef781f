//! Every method of the API, through grpcurl.

mod host_only {
    use std::fs;
    use std::io::{BufRead, BufReader};
    use std::process::{Command, Stdio};

    use base64::prelude::{BASE64_STANDARD, Engine};
    use serde_json::{Value, json};

    use super::super::host_only::number;
    use super::super::{Agent, complaint};
    use crate::support::{Running, run};

    impl Agent {
        fn method(&self, method: &str, request: &Value) -> Command {
            self.grpcurl(&format!("profiler.v1.Profiler/{method}"), request)
        }

        fn ask(&self, method: &str, request: Value) -> Value {
            serde_json::from_str(&run(&mut self.method(method, &request))).unwrap()
        }
    }

    #[test]
    fn every_method_accounts_for_the_same_samples() {
        let agent = Agent::start();
        agent.wait_for_samples();
        agent.settle();
        let selection =
            json!({"selector": "{process='chain'}", "focus": "^inn", "ignore": "clock"});
        let ask = |method, mut request: Value| {
            request["selection"] = selection.clone();
            agent.ask(method, request)
        };
        let total = &ask("HotStacks", json!({}))["total"];
        assert!(number(&total["samples"]) > 100, "{total}");

        let lines = ask("HotFunctions", json!({"grouping": "GROUPING_LINE"}));
        assert_eq!(&lines["total"], total);
        assert!(
            lines["functions"][0]["file"]
                .as_str()
                .unwrap()
                .ends_with("chain.c"),
            "{lines:#}"
        );
        let calls = ask("Calls", json!({"function": "outer"}));
        for (side, name) in [("callers", "main"), ("callees", "inner")] {
            assert_eq!(calls[side][0]["frame"]["function"], name, "{calls:#}");
            assert_eq!(calls[side][0]["weight"], calls["totalWeight"]);
        }
        assert_eq!(
            &ask("FlameGraph", json!({}))["nodes"][0]["totalWeight"],
            total
        );
        let series = ask(
            "TimeSeries",
            json!({"groupBy": ["process"], "function": "inner"}),
        );
        assert_eq!(series["series"][0]["labels"], json!({"process": "chain"}));
        let points = series["series"][0]["points"].as_array().unwrap().iter();
        assert_eq!(
            points
                .map(|point| number(&point["weight"]["value"]))
                .sum::<u64>(),
            number(&total["value"])
        );
        let names = ask("LabelNames", json!({}));
        assert!(
            names["names"]
                .as_array()
                .unwrap()
                .contains(&json!({"text": "pid", "weight": total}))
        );
        let pid = agent.target.pid().to_string();
        assert_eq!(
            ask("LabelValues", json!({"name": "pid"}))["values"],
            json!([{"text": pid, "weight": total}])
        );
        let status = ask("Status", json!({}));
        assert_eq!(&status["total"], total);
        assert!(status["storage"]["oldest"].is_string(), "{status:#}");
        let diff = agent.ask(
            "Diff",
            json!({"before": {"focus": "^nothing$"}, "after": selection}),
        );
        assert_eq!(diff["functions"][0]["function"], "inner");
        assert_eq!(
            diff["functions"][0]["selfChange"]["rate"]["significant"],
            true
        );
        assert_eq!(&diff["overall"]["after"], total);

        let [sent, reported] =
            ["sent.pb.gz", "reported.pb.gz"].map(|name| agent.folder.path().join(name));
        let data = BASE64_STANDARD.decode(ask("Pprof", json!({}))["data"].as_str().unwrap());
        fs::write(&sent, data.unwrap()).unwrap();
        run(agent
            .client("report")
            .args(["--focus", "^inn", "--ignore", "clock", "-o"])
            .arg(&reported));
        for file in [sent, reported] {
            let top = run(Command::new("go")
                .args(["tool", "pprof", "-top", "-sample_index=samples"])
                .arg(file));
            assert!(
                top.contains(&format!("of {} total", number(&total["samples"]))),
                "{top}"
            );
        }
    }

    #[test]
    fn watch_sends_a_window_when_it_closes_and_can_replay_it() {
        let agent = Agent::start();
        let mut watch = Running::start(agent.method("Watch", &json!({})).stdout(Stdio::piped()));
        let lines = BufReader::new(watch.0.stdout.take().unwrap())
            .lines()
            .map(Result::unwrap);
        let message: String = lines.take_while(|line| line != "}").collect();
        let window: Value = serde_json::from_str(&(message + "}")).unwrap();
        let coverage = &window["stacks"]["coverage"];
        let selection = json!({"start": coverage["start"], "end": coverage["end"]});
        let stored = agent.ask("HotStacks", json!({"selection": selection}));
        assert_eq!(window["functions"]["total"], stored["total"]);
        assert_eq!(*coverage, stored["coverage"]);
        // With an end, the stream ends.
        assert_eq!(agent.ask("Watch", json!({"selection": selection})), window);
    }

    #[test]
    fn bad_requests_are_invalid_arguments_that_name_the_field() {
        let agent = Agent::start();
        let selected = |selection| json!({"selection": selection});
        for (method, request, place) in [
            (
                "HotStacks",
                selected(json!({"selector": "{a=b}"})),
                "selection.selector: at column 4",
            ),
            (
                "FlameGraph",
                selected(json!({"last": "-1s"})),
                "selection.last",
            ),
            (
                "Pprof",
                selected(json!({"start": "9999-01-01T00:00:00Z"})),
                "selection.start",
            ),
            ("Watch", selected(json!({"focus": "("})), "selection.focus"),
            (
                "Status",
                selected(json!({"profileType": "heap"})),
                "one of: cpu",
            ),
            ("Diff", json!({"after": {"ignore": "["}}), "after.ignore"),
            ("HotFunctions", json!({"grouping": 9}), "grouping"),
            ("LabelNames", json!({"limit": 10_001}), "limit"),
            ("LabelValues", json!({}), "name"),
            ("Calls", json!({}), "function"),
            ("TimeSeries", json!({"step": "0s"}), "step"),
        ] {
            let error = complaint(&mut agent.method(method, &request));
            assert!(
                error.contains("InvalidArgument") && error.contains(place),
                "{method}: {error}"
            );
        }
    }
}
