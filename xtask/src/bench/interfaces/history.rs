//! All that asks an agent about its history: commands, our API, Grafana's, and the page.

use std::cell::OnceCell;
use std::ops::Range;
use std::process::Command;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use serde_json::{Value, json};

use super::agent::Agent;
use super::inputs::{FUNCTION, Inputs, WINDOW_SECONDS, once};
use super::page::first_paint;
use super::table::{Filter, Table, each};

const COMMANDS: [&str; 5] = [
    "top",
    "top --stacks",
    "report --format pprof",
    "report --format html",
    "diff",
];
const PROFILE_TYPE: &str = "process_cpu:cpu:nanoseconds:cpu:nanoseconds";
/// About as many as Grafana asks for.
const POINTS: u64 = 500;

/// An agent, and the seconds since the epoch that it holds.
struct Served {
    agent: Agent,
    range: Range<u64>,
}

impl Served {
    fn millis(&self) -> [u64; 2] {
        [self.range.start, self.range.end].map(|seconds| 1000 * seconds)
    }

    /// What is compared.
    fn halves(&self) -> [Range<u64>; 2] {
        let Range { start, end } = self.range;
        [start..start.midpoint(end), start.midpoint(end)..end]
    }
}

/// A name, of which the first word is the method, and the request.
type Call = (&'static str, fn(&Served) -> Value);

fn selection(range: &Range<u64>) -> Value {
    let time = |seconds| humantime::format_rfc3339(UNIX_EPOCH + Duration::from_secs(seconds));
    json!({"start": time(range.start).to_string(), "end": time(range.end).to_string()})
}

/// A request of our API for all that is held, with more `fields`.
fn ours(served: &Served, mut fields: Value) -> Value {
    fields["selection"] = selection(&served.range);
    fields
}

const RPCS: [Call; 12] = [
    ("HotStacks", |s| ours(s, json!({}))),
    ("HotFunctions", |s| ours(s, json!({}))),
    ("Calls", |s| ours(s, json!({"function": FUNCTION}))),
    ("FlameGraph", |s| ours(s, json!({}))),
    ("Pprof", |s| ours(s, json!({}))),
    ("TimeSeries", |s| {
        ours(s, json!({"group_by": ["service_name"]}))
    }),
    ("TimeSeries of a function", |s| {
        ours(s, json!({"function": FUNCTION}))
    }),
    ("Diff", |s| {
        let [before, after] = s.halves().each_ref().map(selection);
        json!({"before": before, "after": after})
    }),
    ("LabelNames", |s| ours(s, json!({}))),
    ("LabelValues", |s| ours(s, json!({"name": "service_name"}))),
    (
        "Watch of the last window",
        |s| json!({"selection": selection(&(s.range.end - WINDOW_SECONDS..s.range.end))}),
    ),
    ("Status", |s| ours(s, json!({}))),
];

/// A request of Pyroscope's API. Its methods ignore the fields that they do not have.
fn grafana(range: &Range<u64>, mut fields: Value) -> Value {
    fields["profileTypeID"] = PROFILE_TYPE.into();
    fields["labelSelector"] = "{}".into();
    fields["start"] = (1000 * range.start).into();
    fields["end"] = (1000 * range.end).into();
    fields
}

const GRAFANA_CALLS: [Call; 11] = [
    ("ProfileTypes", |_| json!({})),
    ("GetProfileStats", |_| json!({})),
    ("LabelNames", |s| grafana(&s.range, json!({}))),
    ("LabelValues", |s| {
        grafana(&s.range, json!({"name": "service_name"}))
    }),
    ("Series", |s| grafana(&s.range, json!({}))),
    ("SelectMergeStacktraces", |s| grafana(&s.range, json!({}))),
    ("SelectMergeStacktraces as DOT", |s| {
        grafana(&s.range, json!({"format": "PROFILE_FORMAT_DOT"}))
    }),
    ("SelectMergeProfile of 16,384 nodes", |s| {
        grafana(&s.range, json!({"maxNodes": 16_384}))
    }),
    ("SelectSeries", |s| {
        let step = ((s.range.end - s.range.start) / POINTS).max(WINDOW_SECONDS);
        grafana(&s.range, json!({"step": step, "groupBy": ["service_name"]}))
    }),
    ("Diff", |s| {
        let [left, right] = s.halves().map(|half| grafana(&half, json!({})));
        json!({"left": left, "right": right})
    }),
    ("AnalyzeQuery", |_| json!({})),
];

/// The parameters of `/pyroscope/render` that choose `range`, under these names.
fn rendered([query, from, until]: [&str; 3], range: &Range<u64>) -> String {
    let Range { start, end } = range;
    format!("{query}={PROFILE_TYPE}%7B%7D&{from}={start}&{until}={end}")
}

pub fn measure(inputs: &Inputs, filter: &Filter) -> Result<()> {
    let length = |seconds| humantime::format_duration(Duration::from_secs(seconds)).to_string();
    let mut table = Table::new(filter, "history", inputs.seconds.map(length));
    let serve = |&seconds: &u64| {
        let (data, range) = inputs.history(seconds)?;
        let agent = Agent::start(inputs, data, "")?;
        Ok(Served { agent, range })
    };
    let agents = OnceCell::new();
    let all = || once(&agents, || each(&inputs.seconds, serve));
    table.row("`agent`, from its start after a kill", || {
        each(all()?, |served| served.agent.cpu())
    })?;
    for words in COMMANDS {
        table.medians(&format!("`{words}`"), all, |served| {
            let Served { agent, range } = served;
            let [_, later] = served.halves();
            let Range { start, end } = if words == "diff" { &later } else { range };
            let mut client = inputs.profiler(&format!("{words} --since {start} --until {end}"));
            client.args(["--server", &agent.address]);
            client.env("PROFILER_DATA_DIR", agent.folder());
            Ok(agent.answer(&mut client)?.iter().sum())
        })?;
    }

    let mut ask = |name: &str, client: &dyn Fn(&Served) -> Command| {
        table.medians(name, all, |s| Ok(s.agent.answer(&mut client(s))?[0]))
    };
    let method = |name: &'static str| name.split(' ').next().unwrap_or(name);
    for (name, request) in RPCS {
        ask(&format!("gRPC: {name}"), &|s| {
            let method = format!("profiler.v1.Profiler/{}", method(name));
            s.agent.grpcurl(&method, &request(s).to_string())
        })?;
    }
    for (name, request) in GRAFANA_CALLS {
        ask(&format!("Grafana: {name}"), &|s| {
            let method = format!("querier.v1.QuerierService/{}", method(name));
            s.agent.grpcurl(&method, &request(s).to_string())
        })?;
    }
    ask("Grafana: SelectMergeStacktraces in JSON", &|s| {
        let path = "/querier.v1.QuerierService/SelectMergeStacktraces";
        s.agent.post(path, &grafana(&s.range, json!({})))
    })?;
    ask("Grafana: `render`", &|s| {
        let all = rendered(["query", "from", "until"], &s.range);
        s.agent.curl(&format!("/pyroscope/render?{all}"))
    })?;
    ask("Grafana: `render-diff`", &|s| {
        let [left, right] = s.halves();
        let left = rendered(["leftQuery", "leftFrom", "leftUntil"], &left);
        let right = rendered(["rightQuery", "rightFrom", "rightUntil"], &right);
        (s.agent).curl(&format!("/pyroscope/render-diff?{left}&{right}"))
    })?;

    ask("The page's stacks", &|s| {
        let [start, end] = s.millis();
        let choice = json!({
            "type": "cpu", "start": start, "end": end, "selector": "", "focus": "", "ignore": "",
        });
        let request = json!({"choice": choice, "by": "service_name", "shape": {"kind": "down"}});
        s.agent.post("/page/stacks", &request)
    })?;
    first_paint(&mut table, "The served page", || {
        each(all()?, |served| {
            let (Agent { address, token, .. }, [start, end]) = (&served.agent, served.millis());
            Ok(format!(
                "http://{address}/#token={token}&range={start}-{end}"
            ))
        })
    })
}
