//! `--within` and `--lines`.

mod host_only {
    use tempfile::TempDir;

    use crate::support::programs::program;
    use crate::support::{Recording, profiler, recorder};

    fn line_of(words: &str) -> usize {
        let mut lines = include_str!("../programs/inlined.c").lines();
        1 + lines.position(|line| line.contains(words)).unwrap()
    }

    #[test]
    fn function_keeps_its_callees_and_says_its_share() {
        let flags = ["--profile=wall", "--within=nap"];
        let recording = Recording::of(recorder().args(flags).arg(program("waits.c")).arg("cycle"));
        recording.assert_share(1.0, |stack| stack.has("nap"));
        let seconds = recording.reported(" s of wall time, which");
        let ratio = seconds * 1e6 / recording.reported(" in nap");
        assert!((0.85..1.15).contains(&ratio), "{recording}");
        let share = 100.0 * seconds / recording.reported(" s of wall time:");
        assert!(
            (recording.reported(" of the whole") - share).abs() < 0.2,
            "{recording}"
        );
    }

    #[test]
    fn missed_region_loses_nothing_and_report_finds_inlined_code_and_lines() {
        let folder = TempDir::new().unwrap();
        let file = folder.path().join("all.pb.gz");
        let mut record = profiler();
        record.args(["record", "--within=absent", "-o"]).arg(&file);
        let output = record.arg(program("inlined.c")).output().unwrap();
        let error = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(1), "{error}");
        assert!(
            error.contains(r#"no sample has a function named "absent""#),
            "{error}"
        );

        let report = |flag: &str| {
            let mut report = profiler();
            report.args(["report", "--format=folded", flag]).arg(&file);
            report.output().unwrap()
        };
        let (hot, calling) = (line_of("hot line"), line_of("calling line"));
        for flag in [
            "--within=checksum".to_owned(),
            format!("--lines=inlined.c:{hot}"),
            format!("--lines=./inlined.c:{}-{calling}", hot + 1),
        ] {
            let part = Recording::from_output(&report(&flag));
            part.assert_share(1.0, |stack| stack.has("parse"));
            assert!(part.reported(" of the whole") > 80.0, "{part}");
        }
        for (flag, cause) in [
            (
                "--lines=inlined.c:1-2",
                "the nearest line that was sampled is",
            ),
            (
                "--lines=lined.c:1-99",
                "no line data for a file of that name",
            ),
            ("--lines=inlined.c", "expected a file and lines"),
        ] {
            let output = report(flag);
            let error = String::from_utf8_lossy(&output.stderr);
            assert!(!output.status.success() && error.contains(cause), "{error}");
            assert!(output.stdout.is_empty());
        }
    }
}
