//! The files of `deploy/prometheus` and `deploy/grafana`.

mod fleet;
mod prometheus;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use super::deploy;
use crate::support::run;

fn dashboards() -> Vec<PathBuf> {
    let entries = fs::read_dir(deploy("grafana/dashboards")).unwrap();
    let paths = Vec::from_iter(entries.map(|entry| entry.unwrap().path()));
    assert_eq!(paths.len(), 3);
    paths
}

#[test]
fn alert_rules_pass_their_tests() {
    let tests = deploy("prometheus/alerts.test.yml");
    run(Command::new("promtool").args(["test", "rules"]).arg(tests));
}

#[test]
fn dashboards_fit_grafanas_schema() {
    let folder = TempDir::new().unwrap();
    let checker = folder.path().join("checker");
    run(Command::new("go")
        .args(["build", "-buildvcs=false", "-o"])
        .arg(&checker)
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/dashboards")));
    run(Command::new(&checker).args(dashboards()));

    // The checker must reach into panels, their options and both kinds of query.
    let good = fs::read_to_string(deploy("grafana/dashboards/service.json")).unwrap();
    for key in [
        "gridPos",
        "fillOpacity",
        "showHeader",
        "legendFormat",
        "maxNodes",
    ] {
        let bad = folder.path().join("bad.json");
        fs::write(&bad, good.replace(key, "misspelt")).unwrap();
        let output = Command::new(&checker).arg(&bad).output().unwrap();
        assert!(
            String::from_utf8_lossy(&output.stderr).contains("misspelt"),
            "{key}"
        );
    }
}
