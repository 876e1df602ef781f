//! The web page in Chromium. The browser's side of each test is in `ui/tests`.

mod host_only {
    use std::fs;
    use std::process::Command;

    use tempfile::TempDir;

    use crate::support::agent::{Agent, scratch, value};
    use crate::support::clients::in_browser;
    use crate::support::programs::program;
    use crate::support::{Running, eventually, profiler, profiler_path, run};

    fn workload(arguments: &[&str]) -> Running {
        Running::ready(Command::new(program("page.c")).args(arguments))
    }

    /// An agent with at least so many samples, and no more to come.
    fn settled_agent(arguments: &[&str], samples: f64) -> Agent {
        let agent = Agent::start_on(workload(arguments), scratch(), |_| {});
        eventually("samples", || {
            (value(&agent.metrics(), "profiler_samples_total") >= samples).then_some(())
        });
        agent.settle();
        agent
    }

    #[test]
    fn served_and_saved_pages_show_what_the_command_line_does() {
        let agent = settled_agent(&[], 3000.0);
        assert!(!agent.log().contains(&agent.token()));
        let client = |name: &str, words: &[&str]| {
            run(agent.client(name).args(words).current_dir(&agent.folder))
        };
        client("report", &["-o", "report.html"]);
        client("report", &[r#"--selector={pid="0"}"#, "-o", "empty.html"]);
        let sides = [
            r#"--base-selector={thread="page"}"#,
            r#"--selector={thread!="page"}"#,
        ];
        client("diff", &[sides[0], sides[1], "-o", "diff.html"]);
        let target = workload(&[]);
        run(profiler()
            .args([
                "record",
                "-d",
                "2s",
                "-o",
                "record.html",
                "-o",
                "record.folded",
            ])
            .args(["--pid", &target.pid().to_string()])
            .current_dir(&agent.folder));
        drop(target);
        in_browser("page.js", &agent);
    }

    #[test]
    fn figures_stay_exact_when_the_tree_is_too_large_to_send() {
        in_browser("pruned.js", &settled_agent(&["wander"], 1500.0));
    }

    #[test]
    fn agent_on_a_terminal_prints_a_link_with_its_token() {
        let (folder, target) = (TempDir::new().unwrap(), workload(&[]));
        let token = "with&every=odd#sign+%";
        fs::write(folder.path().join("token"), token).unwrap();
        let agent = format!(
            r#"exec "$AGENT" agent --listen 127.0.0.1:0 --data-dir . --pid {}"#,
            target.pid()
        );
        let _terminal = Running::start(
            Command::new("script")
                .args(["--quiet", "--flush", "--command", &agent, "screen"])
                .env("AGENT", profiler_path())
                .stdin(std::process::Stdio::null())
                .stdout(std::process::Stdio::null())
                .current_dir(&folder),
        );
        let link = eventually("the link", || {
            let screen = fs::read_to_string(folder.path().join("screen")).ok()?;
            let (link, _) = screen.split_once("The page: ")?.1.split_once('\r')?;
            Some(link.to_owned())
        });
        assert!(link.starts_with("http://127.0.0.1:"), "{link}");
        assert!(
            link.ends_with("/#token=with%26every%3Dodd%23sign%2B%25"),
            "{link}"
        );
    }
}
