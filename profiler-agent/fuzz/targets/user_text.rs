//! Text that people write: selectors, patterns, rules for labels, times, tokens and headers.
#![no_main]

use profiler::fuzz::{headers, operator_text, relabel_rules};
use profiler_fuzz::seed;
use profiler_store::{FunctionPattern, Labels, Selector};

const SEEDS: [&str; 10] = [
    r#"{process=~"(a)p+", "k8s.app"!='\x41\u00e9', pod!~`\d`}"#,
    "set service_name=\"$1-${process}\" if {process=~'(a).*'}\nrename pod to p\nremove pid",
    "drop if process='app'",
    "2027-01-02T14:30:00.5+01:00",
    "1798999200.5",
    "1h 30m ago",
    "Basic bWU6c2VjcmV0",
    "[::1]:4747, gzip;q=0.5",
    "# a comment\na-token-that-is-long-enough\n",
    "-----BEGIN CERTIFICATE-----\nMAMCAQE=\n-----END CERTIFICATE-----\n",
];

libfuzzer_sys::fuzz_target!(init: seed(|| SEEDS), |bytes| {
    headers(bytes);
    let text = String::from_utf8_lossy(bytes);
    let labels = [("process", "app"), ("pod", "é-1")];
    let labels = Labels::from(labels.map(|(name, value)| (name.into(), value.into())));
    match text.parse::<Selector>() {
        Ok(selector) => drop((selector.matches(&labels), selector.groups(&labels))),
        Err(error) => assert!(error.column <= text.chars().count() + 1),
    }
    let _ = text.parse::<FunctionPattern>();
    operator_text(&text);
    relabel_rules(&text, labels);
});
