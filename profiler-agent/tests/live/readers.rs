//! Our files in other people's readers, and theirs in ours.

mod host_only {
    use std::fs;
    use std::path::Path;
    use std::process::Command;

    use profiler_store::format::{Format, read_pprof};
    use profiler_store::{HotFunctions, Profile};
    use tempfile::TempDir;

    use crate::support::agent::Agent;
    use crate::support::names::saver;
    use crate::support::programs::program;
    use crate::support::{Recording, Running, eventually, profiler, run};

    /// The report of `go tool pprof`, which must have nothing to complain of.
    fn pprof(file: &Path, options: &[&str]) -> String {
        let mut command = Command::new("go");
        command
            .args(["tool", "pprof", "-nodefraction=0"])
            .args(options)
            .arg(file);
        let output = command.output().expect("cannot run go");
        let complaints = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.success() && complaints.is_empty(),
            "{complaints}"
        );
        String::from_utf8(output.stdout).unwrap()
    }

    /// The name, self count and total count of each function in pprof's flat profile.
    fn pprof_counts(file: &Path) -> Vec<(String, u64, u64)> {
        let report = pprof(file, &["-top", "-sample_index=samples"]);
        let rows = report
            .lines()
            .skip_while(|line| !line.contains("flat%"))
            .skip(1);
        let rows = rows.map(|row| {
            let cells: Vec<_> = row.split_whitespace().collect();
            (
                cells[5].to_owned(),
                cells[0].parse().unwrap(),
                cells[3].parse().unwrap(),
            )
        });
        rows.collect()
    }

    fn read(file: &Path) -> Profile {
        read_pprof(&fs::read(file).unwrap()).unwrap()
    }

    #[test]
    fn go_tool_pprof_opens_a_recording_without_its_binary() {
        let folder = TempDir::new().unwrap();
        let [binary, file, folded] =
            ["inlined", "cpu.pb.gz", "cpu.folded"].map(|name| folder.path().join(name));
        run(Command::new("cp").arg(program("inlined.c")).arg(&binary));
        run(profiler()
            .args(["record", "-o"])
            .arg(&file)
            .arg("-o")
            .arg(&folded)
            .arg("--")
            .arg(&binary));
        fs::remove_file(binary).unwrap();
        let folded = fs::read_to_string(folded).unwrap();
        let recording = Recording::parse(&folded);
        recording.assert_whole(&["main", "parse", "checksum_[i]"]);

        let counts = pprof_counts(&file);
        assert_eq!(
            counts.iter().map(|(_, own, _)| own).sum::<u64>(),
            recording.total()
        );
        assert_eq!(counts[0].0, "checksum");
        assert_eq!(
            counts[0].2,
            recording.count(|stack| stack.has("checksum_[i]"))
        );
        let lines = pprof(&file, &["-top", "-lines", "-tagfocus=process=inlined"]);
        for part in [
            "File: inlined",
            "Build ID: ",
            "Type: cpu",
            "inlined.c:7 (inline)",
        ] {
            assert!(lines.contains(part), "no {part:?} in\n{lines}");
        }

        let mut again = Vec::new();
        Format::Folded.write(&read(&file), &mut again).unwrap();
        assert_eq!(String::from_utf8(again).unwrap(), folded);
    }

    /// The time and samples in the first row of `callgrind_annotate` that has `part`.
    fn callgrind_cost(report: &str, part: &str) -> [u64; 2] {
        let row = report.lines().find(|row| row.contains(part));
        let cells = row
            .unwrap_or_else(|| panic!("no {part} in\n{report}"))
            .split_whitespace();
        let mut numbers = cells.filter_map(|cell| cell.replace(',', "").parse().ok());
        [(); 2].map(|()| numbers.next().unwrap())
    }

    #[test]
    fn every_reader_finds_the_same_totals_in_a_recursive_program() {
        let folder = TempDir::new().unwrap();
        let at = |name: &str| folder.path().join(name);
        let mut command = saver(&at("cpu.pb.gz"));
        for name in ["cpu.callgrind", "cpu.dot", "cpu.json", "cpu.gprof"] {
            command.arg("-o").arg(at(name));
        }
        run(command.arg(program("recursive.c")));
        let profile = read(&at("cpu.pb.gz"));
        let (total, counts) = (profile.total(), pprof_counts(&at("cpu.pb.gz")));
        assert_eq!(counts.iter().map(|row| row.1).sum::<u64>(), total.count);

        let annotate = |options: &[&str]| {
            let mut command = Command::new("callgrind_annotate");
            let output = (command.args(options).arg(at("cpu.callgrind")).output()).unwrap();
            assert_eq!(String::from_utf8_lossy(&output.stderr), "");
            String::from_utf8(output.stdout).unwrap()
        };
        let flat = annotate(&["--threshold=100", "--auto=no"]);
        let inclusive = annotate(&["--threshold=100", "--inclusive=yes"]);
        for (report, part) in [
            (&flat, "PROGRAM TOTALS"),
            (&inclusive, "[process recursive]"),
        ] {
            assert_eq!(callgrind_cost(report, part), [total.nanos, total.count]);
        }
        assert!(
            callgrind_cost(&inclusive, "SPIN(300000)")[1] > 100,
            "{inclusive}"
        );

        let gprof = fs::read_to_string(at("cpu.gprof")).unwrap();
        let drawn = run(Command::new("dot").arg("-Tplain").arg(at("cpu.dot")));
        for name in ["main", "even", "odd", "descend", "leaf", "sort"] {
            let &(_, own, within) = counts.iter().find(|row| row.0 == name).unwrap();
            assert_eq!(
                callgrind_cost(&inclusive, &format!(".c:{name} "))[1],
                within
            );
            if name == "leaf" {
                assert_eq!(callgrind_cost(&flat, ".c:leaf ")[1], own);
            }
            let entries = gprof.lines().filter(|line| line.starts_with('['));
            let mut entries = entries.map(|line| Vec::from_iter(line.split_whitespace()));
            let entry = entries.find(|cells| cells[5] == name).unwrap();
            assert_eq!(entry[4], within.to_string());
            assert!(
                drawn.contains(&format!("\"{name}\\nrecursive\\n")),
                "{drawn}"
            );
        }

        let firefox: serde_json::Value =
            serde_json::from_slice(&fs::read(at("cpu.json")).unwrap()).unwrap();
        let samples = &firefox["threads"][0]["samples"];
        let sum = |column: &str| {
            let values = samples[column].as_array().unwrap().iter();
            values.map(|value| value.as_f64().unwrap()).sum::<f64>()
        };
        assert_eq!(sum("weight"), total.count as f64);
        let (cpu_millis, last_millis) = (sum("threadCPUDelta") / 1e3, sum("timeDeltas"));
        assert!((cpu_millis / 1e3 / total.seconds() - 1.0).abs() < 0.01);
        assert!(
            (cpu_millis / 2.0..profile.duration_nanos as f64 / 1e6 + 100.0).contains(&last_millis)
        );

        let mut command = profiler();
        let own = run(command
            .args(["report", "--own-code", "--format=folded"])
            .arg(at("cpu.pb.gz")));
        let own = Recording::parse(&own);
        assert_eq!(own.total(), total.count);
        assert!(own.count(|stack| stack.has_chain(&["_start", "main", "sort", "compare"])) > 0);
        assert_eq!(own.count(|stack| stack.has_part("qsort")), 0);
    }

    #[test]
    fn graphviz_shows_hostile_names_as_they_are() {
        const NAME: &str = r#"a"];b[label="\N&amp;<i>\"#;
        let folder = TempDir::new().unwrap();
        let (saved, dot) = (folder.path().join("a.pb.gz"), folder.path().join("a.dot"));
        run(saver(&saved).arg(program("inlined.c")));
        let mut profile = read(&saved);
        for location in &mut profile.locations {
            let frames = std::sync::Arc::make_mut(location).frames.iter_mut();
            (frames.filter(|frame| &*frame.function == "parse"))
                .for_each(|frame| frame.function = NAME.into());
        }
        Format::Dot
            .write(&profile, &mut fs::File::create(&dot).unwrap())
            .unwrap();
        let svg = run(Command::new("dot").arg("-Tsvg").arg(dot));
        let escaped = r">a&quot;];b[label=&quot;\N&amp;amp;&lt;i&gt;\</text>";
        assert!(svg.contains(escaped), "{svg}");
    }

    #[test]
    fn go_compiler_inlines_and_devirtualizes_by_a_profile_from_an_agents_history() {
        const DECISIONS: [&str; 3] = [
            "inlining call to scramble",
            "PGO devirtualizing interface call s.area to (*square).area",
            "PGO devirtualizing interface call s.area to circle.area",
        ];
        let target = Running::start(&mut Command::new(program("guided.go")));
        let agent = Agent::start_on(target, TempDir::new().unwrap(), |_| {});
        let folder = agent.folder.path();
        eventually("samples", || {
            run(agent
                .client("report")
                .arg("-o")
                .arg(folder.join("default.pgo")));
            (read(&folder.join("default.pgo")).total().count >= 1000).then_some(())
        });
        agent.target.signal("STOP");
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs/guided.go");
        let remarks = |profile: &str| {
            let mut build = Command::new("go");
            build.args(["build", "-gcflags=-m", profile, "-o", "guided", source]);
            let output = build.current_dir(folder).output().unwrap();
            let remarks = String::from_utf8(output.stderr).unwrap();
            assert!(output.status.success(), "{remarks}");
            remarks
        };
        let (plain, guided) = (remarks("-pgo=off"), remarks("-pgo=default.pgo"));
        for decision in DECISIONS {
            assert!(!plain.contains(decision), "{plain}");
            assert!(guided.contains(decision), "no {decision:?} in\n{guided}");
        }

        let listing = run(agent
            .client("report")
            .args(["--source=scramble", "--disassemble=scramble"]));
        assert!(
            listing.contains("func scramble(")
                && listing.contains("INSTRUCTION")
                && listing.contains("build 0123456789ab"),
            "{listing}"
        );
    }

    const SELF_PROFILING_GO: &str = r#"package main

import ("context"; "crypto/sha256"; "os"; "runtime/pprof")

var sum [32]byte

func main() {
	cpu, _ := os.Create("cpu.pb.gz")
	pprof.StartCPUProfile(cpu)
	pprof.Do(context.Background(), pprof.Labels("job", "hash"), func(context.Context) {
		for i := 0; i < 3000000; i++ {
			sum = sha256.Sum256(sum[:])
		}
	})
	pprof.StopCPUProfile()
	heap, _ := os.Create("heap.pb.gz")
	pprof.WriteHeapProfile(heap)
}
"#;

    #[test]
    fn gos_own_profile_reads_as_it_does_in_go_tool_pprof() {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("main.go"), SELF_PROFILING_GO).unwrap();
        run(Command::new("go")
            .args(["run", "main.go"])
            .current_dir(&folder));
        let file = folder.path().join("cpu.pb.gz");
        let profile = read(&file);
        assert!(profile.total().count > 0);
        assert_eq!(
            profile.total().nanos,
            profile.total().count * profile.period_nanos
        );
        assert!(
            profile
                .label_sets
                .iter()
                .any(|set| set.get("job").is_some_and(|job| &**job == "hash"))
        );

        let table = run(profiler()
            .args(["top", "--selector", "job='hash'"])
            .arg(&file));
        assert!(table.contains("sha256"), "{table}");

        let ours = HotFunctions::new(&profile, usize::MAX).overall.into_iter();
        let ours = ours.map(|f| {
            (
                f.call.name.to_string(),
                f.self_weight.count,
                f.total_weight.count,
            )
        });
        let (mut ours, mut theirs) = (Vec::from_iter(ours), pprof_counts(&file));
        ours.sort();
        theirs.sort();
        assert_eq!(ours, theirs);

        let heap = read_pprof(&fs::read(folder.path().join("heap.pb.gz")).unwrap());
        let error = heap.unwrap_err().to_string();
        assert!(
            error.contains("not a profile of time") && error.contains("alloc_space"),
            "{error}"
        );
    }
}
