//! What the agent could read, and must not pass on.

use std::fs;

use serde_json::json;

use super::scene::Scene;
use crate::support::agent::value;
use crate::support::run;

const SECRET: &str = "hunter2-marker";

#[test]
fn private_source_arguments_environment_and_stack_are_in_no_answer_file_or_log() {
    let mut scene = Scene::start(|agent| {
        agent.env("PROFILER_LOG", "trace");
    });
    scene.run(&format!(
        r#"umask 77; cat >private.c <<END
#include <string.h>
int main(int count, char **words) {{
  char copy[64]; strcpy(copy, words[1]);
  for (;;) __asm__ volatile("" :: "r"(copy) : "memory"); // {SECRET}
}}
END
        gcc -O2 -g private.c -o private; TOKEN={SECRET} ./private {SECRET} & pid=$!"#
    ));
    scene.stacks_with(|stack| stack.process == "private" && stack.has("main"));
    let metrics = scene.wait_for("samples", |metrics| {
        value(metrics, "profiler_samples_total") > 200.0
    });
    scene.run("kill $pid");

    let mut texts = vec![metrics];
    for (method, request) in [
        ("HotStacks", json!({})),
        ("HotFunctions", json!({"grouping": "GROUPING_LINE"})),
        ("Calls", json!({"function": "main"})),
        ("FlameGraph", json!({})),
        ("LabelNames", json!({})),
        ("Status", json!({})),
    ] {
        texts.push(scene.ask(method, request).to_string());
    }
    let agent = scene.agent;
    // This has every label, name and path that the history's compressed files hold.
    let saved = agent.folder.path().join("all.pb.gz");
    run(agent.client("report").arg("-o").arg(&saved));
    let profile = profiler_store::format::read_pprof(&fs::read(saved).unwrap()).unwrap();
    texts.push(format!("{profile:?}"));
    assert!(texts.last().unwrap().contains("private.c"));
    assert!(texts.iter().all(|text| !text.contains(SECRET)));

    let folder = agent.stop("TERM");
    let mut grep = std::process::Command::new("grep");
    let found = grep
        .args(["-r", SECRET])
        .arg(folder.path())
        .output()
        .unwrap();
    assert_eq!(found.status.code(), Some(1), "{found:?}");
}
