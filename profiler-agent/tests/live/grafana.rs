//! Connect, and Pyroscope's query API as Grafana, Drilldown and profilecli call it.

mod host_only {
    use std::collections::BTreeMap;
    use std::fs;
    use std::io::Write;
    use std::path::Path;
    use std::process::Command;
    use std::time::SystemTime;

    use flate2::write::GzEncoder;
    use serde_json::{Value, json};

    use crate::support::agent::{Agent, integer, list};
    use crate::support::clients::client;
    use crate::support::{eventually, run};

    const CPU: &str = "process_cpu:cpu:nanoseconds:cpu:nanoseconds";

    fn settled_agent() -> Agent {
        let agent = Agent::start();
        agent.wait_for_samples();
        agent.settle();
        agent
    }

    /// The self and total value of each path, from nodes that come depth first.
    fn paths<'a>(
        nodes: impl Iterator<Item = (u64, &'a Value, [u64; 2])>,
    ) -> BTreeMap<String, [u64; 2]> {
        let (mut all, mut path) = (BTreeMap::<_, [u64; 2]>::new(), Vec::new());
        for (depth, name, [own, total]) in nodes {
            path.truncate(depth as usize);
            path.push(name.as_str().unwrap());
            let sums = all.entry(path[1..].join(";")).or_default();
            *sums = [sums[0] + own, sums[1] + total];
        }
        all
    }

    #[test]
    fn grafana_gets_our_own_flame_graph_and_its_panel_draws_it() {
        let agent = settled_agent();
        let url = format!("http://{}", agent.address);
        let seen: Value =
            serde_json::from_str(&run(client("grafana").args([url, agent.token()]))).unwrap();
        assert_eq!(seen["health"], seen["types"]);
        assert_eq!(seen["types"][0]["ID"], CPU);
        assert_eq!(seen["types"][0]["sample_unit"], "nanoseconds");
        assert!(list(&seen["names"]).contains(&json!("service_name")));
        assert_eq!(seen["values"], json!(["chain"]));
        assert_eq!(seen["empty"], Value::Null);

        let own = agent.call(
            "profiler.v1.Profiler/FlameGraph",
            json!({"selection": {"last": "3600s"}}),
        );
        let own = paths(list(&own["nodes"]).iter().map(|node| {
            let name = &own["frames"][integer(&node["frame"]) as usize]["function"];
            let weights = ["selfWeight", "totalWeight"].map(|key| integer(&node[key]["value"]));
            (integer(&node["depth"]), name, weights)
        }));
        let decoded = paths(list(&seen["rows"]).iter().map(|row| {
            let values = ["self", "value"].map(|key| integer(&row[key]));
            (integer(&row["level"]), &row["label"], values)
        }));
        assert_eq!(decoded, own);
        assert!(own.keys().any(|path| path.ends_with("main;outer;inner")));

        let total = own[""][1];
        let series = &seen["series"][0];
        assert_eq!(
            series["labels"],
            json!([{"name": "service_name", "value": "chain"}])
        );
        let points = list(&series["points"]).iter();
        let sum: f64 = points.map(|point| point["value"].as_f64().unwrap()).sum();
        assert!((sum - total as f64).abs() < 1.0, "{sum} and {total}");
        let samples = list(&seen["pprof"]["sample"]).iter();
        assert_eq!(
            samples
                .map(|sample| integer(&sample["value"][0]))
                .sum::<u64>(),
            total
        );
        assert_eq!(
            seen["diff"]["levels"][0]["values"],
            json!([0, 0, 0, 0, total, 0, 0])
        );
        let refusals = [
            "invalid_argument: label_selector: at column 4",
            "unimplemented: trace_id_selector",
            "unimplemented: ",
            "unimplemented: ",
            "unauthenticated: the token",
        ];
        for (at, start) in refusals.iter().enumerate() {
            let refusal = seen["refusals"][at].as_str().unwrap();
            assert!(refusal.starts_with(start), "{refusal}");
        }

        let rows = agent.folder.path().join("rows.json");
        fs::write(&rows, seen["rows"].to_string()).unwrap();
        let painted = run(Command::new("node")
            .arg(concat!(
                env!("CARGO_MANIFEST_DIR"),
                "/tests/flamegraph/draw.js"
            ))
            .arg(rows)
            .arg(Path::new(env!("CARGO_TARGET_TMPDIR")).join("grafana.png")));
        for name in ["total", "main", "outer", "inner"] {
            let is_bar =
                |text: &str| text.starts_with(&format!("{name} (")) && text.ends_with("s)");
            assert!(painted.lines().any(is_bar), "{painted}");
        }
    }

    #[test]
    fn drilldown_is_answered_in_json() {
        let agent = settled_agent();
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64;
        let (start, end) = (now - 3_600_000, now + 60_000);
        let ask = |method, mut request: Value| {
            // It mixes both spellings of names, and both of numbers.
            (request["start"], request["end"]) = (start.into(), end.to_string().into());
            request["profile_typeID"] = CPU.into();
            request["labelSelector"] = format!(r#"{{__profile_type__="{CPU}", }}"#).into();
            agent.call(&format!("querier.v1.QuerierService/{method}"), request)
        };
        let stats = ask("GetProfileStats", json!({}));
        assert_eq!(stats["dataIngested"], true);
        assert!((start..=now).contains(&integer(&stats["oldestProfileTime"])));
        assert_eq!(ask("AnalyzeQuery", json!({})), json!({}));
        assert_eq!(ask("ProfileTypes", json!({}))["profileTypes"][0]["ID"], CPU);
        let sets = ask(
            "Series",
            json!({"labelNames": ["service_name", "__profile_type__"]}),
        );
        let labels = [("__profile_type__", CPU), ("service_name", "chain")];
        let labels = labels.map(|(name, value)| json!({"name": name, "value": value}));
        assert_eq!(sets["labelsSet"][0]["labels"], json!(labels));
        let matchers = [format!(
            r#"{{__profile_type__="{CPU}",service_name="chain"}}"#
        )];
        let pids = ask("LabelValues", json!({"name": "pid", "matchers": matchers}));
        assert_eq!(pids["names"], json!([agent.target.pid().to_string()]));

        // An unknown format gets a flame graph, at which it falls back.
        let graph = &ask(
            "SelectMergeStacktraces",
            json!({"format": "PROFILE_FORMAT_FUNCTIONS"}),
        )["flamegraph"];
        assert!(graph["total"].is_string() && graph["maxSelf"].is_string());
        let total = integer(&graph["total"]);
        let first = list(&graph["levels"][1]["values"]).chunks(4);
        let first = first.max_by_key(|node| integer(&node[1])).unwrap();
        let call_site = json!([{"name": graph["names"][integer(&first[3]) as usize]}]);
        let details = ask(
            "SelectMergeProfile",
            json!({"stackTraceSelector": {"call_site": call_site}}),
        );
        let values = list(&details["sample"])
            .iter()
            .map(|sample| integer(&sample["value"][0]));
        assert_eq!(values.sum::<u64>(), integer(&first[1]));
        assert!(list(&details["stringTable"]).contains(&json!("inner")));
        let pgo = json!({"goPgo": {"keepLocations": 2, "aggregateCallees": true}});
        let edges = ask("SelectMergeProfile", json!({"stackTraceSelector": pgo}));
        let depths = list(&edges["sample"])
            .iter()
            .map(|sample| list(&sample["locationId"]).len());
        assert_eq!(depths.max(), Some(2));

        let page = |path: String| {
            let (status, body) = agent.get(&path, Some(&format!("Bearer {}", agent.token())));
            assert_eq!(status, 200, "{body}");
            body
        };
        let json_page = |path| serde_json::from_str::<Value>(&page(path)).unwrap();
        let render = format!("/pyroscope/render?query={CPU}%7B%7D&from=now-1h&until={end}");
        let single = json_page(format!("{render}&groupBy=process&max-nodes=100"));
        assert_eq!(single["flamebearer"]["numTicks"], total);
        assert_eq!(single["metadata"]["sampleRate"], 1_000_000_000);
        let timeline = list(&single["groups"]["chain"]["samples"])
            .iter()
            .map(integer);
        assert!(timeline.sum::<u64>().abs_diff(total) < 100, "{single}");
        let dot = page(format!("{render}&format=dot"));
        assert!(dot.starts_with("digraph") && dot.contains("inner"), "{dot}");
        let double = json_page(format!(
            "/pyroscope/render-diff?leftQuery={CPU}%7B%7D&leftFrom={start}&leftUntil={start}\
             &rightQuery={CPU}%7Bprocess=%22chain%22%7D&rightFrom={start}"
        ));
        assert_eq!(double["metadata"]["format"], "double");
        assert_eq!(
            double["flamebearer"]["levels"][0],
            json!([0, 0, 0, 0, total, 0, 0])
        );
        assert_eq!(
            (double.get("leftTicks"), &double["rightTicks"]),
            (None, &json!(total))
        );
        assert_eq!(agent.get(&render, None).0, 401);

        let flags = agent.call(
            "capabilities.v1.FeatureFlagsService/GetFeatureFlags",
            json!({}),
        );
        assert!(list(&flags["featureFlags"]).contains(&json!({"name": "pyroscopeRuler"})));
        let settings = |agent: &Agent, method, request| {
            agent.call(&format!("settings.v1.SettingsService/{method}"), request)
        };
        let setting = json!({"name": "pluginSettings", "value": r#"{"maxNodes":99}"#});
        let saved = settings(&agent, "Set", json!({"setting": setting}));
        let agent = Agent::start_in(agent.stop("TERM"), |_| {});
        assert_eq!(
            settings(&agent, "Get", json!({}))["settings"],
            json!([saved["setting"]])
        );
        assert_eq!(saved["setting"]["value"], setting["value"]);
        settings(&agent, "Delete", json!({"name": "pluginSettings"}));
        assert_eq!(settings(&agent, "Get", json!({})), json!({}));
    }

    #[test]
    fn each_fault_of_a_connect_request_has_its_status() {
        const STATUS: &str = "profiler.v1.Profiler/Status";
        const JSON: (&str, &str) = ("content-type", "application/json; charset=utf-8");
        let agent = Agent::start();
        let mut bomb = GzEncoder::new(Vec::new(), Default::default());
        bomb.write_all(&[b' '; 1 << 20]).unwrap();
        let bomb = bomb.finish().unwrap();
        let (gzip, none) = (("content-encoding", "gzip"), ("accept", "*/*"));
        let cases: [(&str, _, &[u8], _, _); 9] = [
            (STATUS, none, b"{", 400, "invalid_argument"),
            (STATUS, gzip, b"{}", 400, "invalid_argument"),
            (STATUS, gzip, &bomb, 429, "resource_exhausted"),
            (
                STATUS,
                ("content-encoding", "br"),
                b"{}",
                501,
                "unimplemented",
            ),
            (
                STATUS,
                ("connect-timeout-ms", "soon"),
                b"{}",
                400,
                "invalid_argument",
            ),
            (
                STATUS,
                none,
                br#"{"selection": {"focus": "("}}"#,
                400,
                "invalid_argument",
            ),
            (
                "profiler.v1.Profiler/Watch",
                none,
                b"{}",
                501,
                "unimplemented",
            ),
            (
                "push.v1.PusherService/Push",
                none,
                b"{}",
                501,
                "unimplemented",
            ),
            (
                "settings.v1.SettingsService/Set",
                none,
                b"{}",
                400,
                "invalid_argument",
            ),
        ];
        for (method, header, body, status, code) in cases {
            let reply = agent.post(method, &[JSON, header], body);
            assert_eq!(reply.headers()["content-type"], "application/json");
            let error: Value = serde_json::from_slice(reply.body()).unwrap();
            assert_eq!(
                (reply.status().as_u16(), &error["code"]),
                (status, &json!(code)),
                "{error}"
            );
        }
        assert_eq!(
            agent
                .post(STATUS, &[("content-type", "text/plain")], b"{}")
                .status(),
            415
        );
        let bearer = format!("Bearer {}", agent.token());
        assert_eq!(agent.get(&format!("/{STATUS}"), Some(&bearer)).0, 405);
        let empty = agent.post(STATUS, &[("content-type", "application/proto")], b"");
        assert_eq!(empty.status(), 200);
        assert_eq!(empty.headers()["content-type"], "application/proto");
        eventually("a query to outlast its deadline", || {
            let reply = agent.post(STATUS, &[JSON, ("connect-timeout-ms", "0")], b"{}");
            (reply.status() == 504).then_some(())
        });
    }
}
