//! Our files in other people's readers, and theirs in ours.

mod host_only {
    use std::fs;
    use std::path::Path;
    use std::process::Command;

    use profiler_store::format::{Format, read_pprof};
    use profiler_store::{HotFunctions, Profile};
    use tempfile::TempDir;

    use crate::support::programs::program;
    use crate::support::{Recording, profiler, run};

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
