//! Requests of our API, Pyroscope's and the page's, in binary and in JSON, and their answers.
#![no_main]

use profiler::fuzz::{request, to_binary};
use profiler_fuzz::history::{FIXTURE, NOW};
use profiler_fuzz::{Input, seed};

const EXAMPLES: [(&str, &str); 21] = [
    (
        "profiler.v1.Profiler/HotStacks",
        r#"{"selection":OURS,"limit":5}"#,
    ),
    (
        "profiler.v1.Profiler/HotFunctions",
        r#"{"selection":OURS,"grouping":2}"#,
    ),
    (
        "profiler.v1.Profiler/Calls",
        r#"{"selection":OURS,"function":"main"}"#,
    ),
    (
        "profiler.v1.Profiler/FlameGraph",
        r#"{"selection":OURS,"limit":3}"#,
    ),
    (
        "profiler.v1.Profiler/TimeSeries",
        r#"{"selection":OURS,"step":"60s","groupBy":["process"]}"#,
    ),
    (
        "profiler.v1.Profiler/Diff",
        r#"{"before":OURS,"after":{"last":"90s"},"measure":1}"#,
    ),
    ("profiler.v1.Profiler/LabelNames", r#"{"selection":OURS}"#),
    (
        "profiler.v1.Profiler/LabelValues",
        r#"{"selection":OURS,"name":"process"}"#,
    ),
    ("profiler.v1.Profiler/Pprof", "{}"),
    (
        "querier.v1.QuerierService/LabelNames",
        r#"{"matchers":["{a!='b'}"],RANGE}"#,
    ),
    (
        "querier.v1.QuerierService/LabelValues",
        r#"{"name":"process",RANGE}"#,
    ),
    (
        "querier.v1.QuerierService/Series",
        r#"{"labelNames":["process"],RANGE}"#,
    ),
    (
        "querier.v1.QuerierService/SelectMergeStacktraces",
        r#"{THEIRS,"maxNodes":3,"format":2}"#,
    ),
    (
        "querier.v1.QuerierService/SelectMergeProfile",
        r#"{THEIRS,"maxNodes":3}"#,
    ),
    (
        "querier.v1.QuerierService/SelectSeries",
        r#"{THEIRS,"step":15,"limit":1,"groupBy":["a"]}"#,
    ),
    (
        "querier.v1.QuerierService/Diff",
        r#"{"left":{THEIRS},"right":{THEIRS}}"#,
    ),
    (
        "pyroscope/render",
        "query=TYPE{}&from=now-1h&until=1799002830&groupBy=process&maxNodes=3",
    ),
    (
        "pyroscope/render-diff",
        "leftQuery=TYPE{}&leftFrom=now-1h&rightQuery=TYPE{}",
    ),
    ("page/labels", r#"{"choice":CHOICE,"name":"process"}"#),
    (
        "page/stacks",
        r#"{"base":CHOICE,"choice":CHOICE,"shape":{"kind":"callers","name":"main"}}"#,
    ),
    ("page/timeline", r#"{"choice":CHOICE,"by":"process"}"#),
];

/// Each may use those after it.
const PARTS: [(&str, &str); 5] = [
    (
        "OURS",
        r#"{"start":"2027-01-03T18:00:00Z","end":"2027-01-03T20:00:00Z","focus":"ma.n"}"#,
    ),
    (
        "THEIRS",
        r#""profileTypeID":"TYPE","labelSelector":"{process=~'a.*'}",RANGE"#,
    ),
    (
        "CHOICE",
        r#"{"type":"cpu",RANGE,"selector":"","focus":"","ignore":"x"}"#,
    ),
    ("RANGE", r#""start":1799002000000,"end":1799002830000"#),
    ("TYPE", "process_cpu:cpu:nanoseconds:cpu:nanoseconds"),
];

fn seeds() -> impl Iterator<Item = Vec<u8>> {
    (0..).zip(EXAMPLES).flat_map(|(number, (path, text))| {
        let text = (PARTS.iter()).fold(text.to_owned(), |text, (name, part)| {
            text.replace(name, part)
        });
        let bodies = [to_binary(path, text.as_bytes()), Some(text.into())];
        (bodies.into_iter().flatten()).map(move |body| [vec![number], body].concat())
    })
}

libfuzzer_sys::fuzz_target!(init: seed(seeds), |bytes| {
    let mut input = Input(bytes);
    let (path, _) = input.choose(&EXAMPLES);
    request(path, input.0, &*FIXTURE, NOW);
});
