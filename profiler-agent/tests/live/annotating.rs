//! Annotated source, disassembly and the instruction mix.

mod host_only {
    use std::fs::{self, File};
    use std::os::unix::fs::{PermissionsExt, symlink};
    use std::path::Path;
    use std::process::Command;
    use std::sync::Arc;
    use std::time::{Duration, SystemTime};

    use profiler_store::format::Format;
    use profiler_store::{Frame, Location, Module, Origin, Profile, Sample, Space, Weight};
    use tempfile::{TempDir, tempdir};

    use crate::support::names::{build_id, saver};
    use crate::support::programs::{folder, program};
    use crate::support::{profiler, run};

    const PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs");

    fn shell(folder: &TempDir, script: &str) -> String {
        let mut command = Command::new("sh");
        run(command
            .args(["-ec", script])
            .env("PROGRAMS", PROGRAMS)
            .current_dir(folder))
    }

    /// Runs the profiler in `folder`. Returns whether it succeeded, its output and its messages.
    fn attempt(folder: &TempDir, words: &str, is_sudo: bool) -> (bool, String, String) {
        let mut command = profiler();
        if is_sudo {
            command.envs([
                ("SUDO_UID", "65534"),
                ("SUDO_GID", "65534"),
                ("SUDO_USER", "nobody"),
            ]);
        }
        let output = command
            .args(words.split(' '))
            .current_dir(folder)
            .output()
            .unwrap();
        let [out, messages] = [output.stdout, output.stderr].map(|s| String::from_utf8(s).unwrap());
        (output.status.success(), out, messages)
    }

    fn report(folder: &TempDir, flags: &str) -> (String, String) {
        let (is_done, out, messages) = attempt(folder, &format!("report cpu.pb.gz {flags}"), false);
        assert!(is_done, "{flags}: {messages}");
        (out, messages)
    }

    fn refusal(folder: &TempDir, flags: &str) -> String {
        let (is_done, out, messages) = attempt(folder, &format!("report cpu.pb.gz {flags}"), false);
        assert!(!is_done, "{flags}: {out}");
        messages
    }

    /// SELF and TOTAL in the first row that has `part`.
    fn shares(listing: &str, part: &str) -> [f64; 2] {
        let row = listing.lines().find(|row| row.contains(part));
        let row = row.unwrap_or_else(|| panic!("no {part:?} in\n{listing}"));
        [&row[..5], &row[8..13]].map(|cell| cell.trim().parse().unwrap_or(0.0))
    }

    /// A column of the first row of an instruction mix.
    fn mix(listing: &str, column: &str) -> f64 {
        let mut rows = listing.lines().skip_while(|row| !row.contains("SAMPLES"));
        let [titles, all] = [(); 2].map(|()| rows.next().expect(listing).split_whitespace());
        let (_, cell) = titles.zip(all).find(|(title, _)| *title == column).unwrap();
        cell.trim_end_matches('%').parse().unwrap()
    }

    /// A profile with one sample at each location.
    fn save(folder: &TempDir, module: Module, sites: Vec<(u64, Vec<Frame>)>) {
        let (module, mut profile) = (Arc::new(module), Profile::default());
        profile.label_sets.push(Default::default());
        for (number, (address, frames)) in (0..).zip(sites) {
            profile.locations.push(Arc::new(Location {
                space: Space::User,
                module: module.clone(),
                address,
                frames,
            }));
            profile.samples.push(Sample {
                labels: 0,
                stack: vec![number],
                truncated: None,
                weight: Weight {
                    count: 1,
                    nanos: 1_000_000,
                },
            });
        }
        let mut file = File::create(folder.path().join("cpu.pb.gz")).unwrap();
        Format::Pprof.write(&profile, &mut file).unwrap();
    }

    #[test]
    fn scalar_and_vectorized_builds_of_an_inlined_loop_differ_in_their_mix() {
        let [scalar, vector] = ["scalar", "vector"].map(|build| {
            let views = [
                "record",
                "--source=blend",
                "--disassemble=blend",
                "--mix-of=blend",
            ];
            run(profiler().args(views).arg(folder("mix.c").join(build)))
        });
        assert!(mix(&scalar, "VEC128") < 1.0, "{scalar}");
        assert!(mix(&vector, "VEC128") > 40.0, "{vector}");
        for listing in [scalar, vector] {
            assert!(
                listing.contains("INSTRUCTION, inlined in render"),
                "{listing}"
            );
            assert!(listing.contains("not counts of instructions"), "{listing}");
            let lines = ["// first line", "float x =", "// hot line"];
            let total: f64 = lines.iter().map(|line| shares(&listing, line)[1]).sum();
            assert!(total > 99.0, "{listing}");
        }
    }

    #[test]
    fn code_of_either_architecture_is_read_on_this_one() {
        for (arch, flags, wanted, is_vector) in [
            ("aarch64", "-O2 -fno-tree-vectorize", "fmadd s", None),
            ("aarch64", "-O3", "fmla v", Some("VEC128")),
            ("aarch64", "-O3 -mcpu=a64fx", "SVE", Some("SVE")),
            ("x86_64", "-O2 -fno-tree-vectorize", "mulss xmm", None),
            ("x86_64", "-O3 -mavx2", "vmulps ymm", Some("VEC256")),
        ] {
            let scratch = tempdir().unwrap();
            let theirs = shell(
                &scratch,
                &format!(
                    "mkdir debug; {arch}-linux-gnu-gcc -g {flags} $PROGRAMS/mix.c -o debug/mix
                     {arch}-linux-gnu-objdump --no-show-raw-insn --disassemble=render debug/mix"
                ),
            );
            let addresses = theirs.lines().filter_map(|line| line.split_once(":\t"));
            let addresses = addresses.map(|(at, _)| u64::from_str_radix(at.trim(), 16).unwrap());
            let addresses: Vec<_> = addresses.collect();
            let module = Module {
                path: "/on/the/board/mix".into(),
                build_id: Some(build_id(&scratch.path().join("debug/mix")).into()),
            };
            save(
                &scratch,
                module,
                addresses.iter().map(|&at| (at, Vec::new())).collect(),
            );

            let (ours, _) = report(&scratch, "--debug-dir debug --disassemble render");
            let listed = ours.lines().filter(|row| row.get(5..6) == Some("%"));
            let listed =
                listed.filter_map(|row| u64::from_str_radix(row.get(16..24)?.trim(), 16).ok());
            assert_eq!(Vec::from_iter(listed), addresses, "{ours}\n{theirs}");
            assert!(
                ours.contains(wanted) && ours.contains("(blend)  right[i] ="),
                "{ours}"
            );

            let (listing, _) = report(&scratch, "--debug-dir debug --mix-of programs/mix.c:13-14");
            match is_vector {
                Some(column) => assert!(mix(&listing, column) > 60.0, "{listing}"),
                None => assert_eq!(mix(&listing, "VEC128"), 0.0, "{listing}"),
            }
        }
    }

    #[test]
    fn time_in_a_callee_is_shown_at_its_call_and_is_no_part_of_the_mix() {
        let scratch = tempdir().unwrap();
        run(saver(&scratch.path().join("cpu.pb.gz")).arg(program("recursive.c")));
        let (source, _) = report(&scratch, "--source sort");
        let (code, _) = report(&scratch, "--disassemble sort");
        for [own, total] in [
            shares(&source, "// library call"),
            shares(&code, "<qsort@plt>"),
        ] {
            assert!(own < 5.0 && total > 80.0, "{source}{code}");
        }
        let (folded, _) = report(&scratch, "--own-code --source sort");
        assert!(shares(&folded, "// library call")[0] > 30.0, "{folded}");
        let (recursive, _) = report(&scratch, "--source descend");
        assert!((90.0..=100.0).contains(&shares(&recursive, "depth ? descend")[1]));

        report(&scratch, "--own-code -o cpu.pb.gz");
        let (listing, _) = report(&scratch, "--mix");
        let sort = listing
            .lines()
            .find(|row| row.ends_with("  sort in recursive"));
        assert!(
            sort.is_none_or(|row| shares(row, "")[0] < 10.0),
            "{listing}"
        );

        for (flags, complaint) in [
            (
                "--source absent",
                "no sample has a function named \"absent\"",
            ),
            ("--source e", "Choose one:\n"),
            ("--mix-of a.c:9-3", "the first line is after the last"),
            ("--mix-of a.c:3-9", "no sample was taken"),
            ("--mix --format folded", "standard output"),
            ("--mix --stacks", "cannot be used with"),
            (
                "--mix --source-dir absent",
                "--source-dir absent: No such file",
            ),
            ("-o cpu.json", "only `profiler record`"),
        ] {
            let messages = refusal(&scratch, flags);
            assert!(messages.contains(complaint), "{flags}: {messages}");
        }
    }

    fn touch(path: &Path) {
        let later = SystemTime::now() + Duration::from_secs(60);
        File::open(path).unwrap().set_modified(later).unwrap();
    }

    #[test]
    fn files_that_have_changed_are_warned_of_or_refused() {
        for (compiler, is_touch_noticed, doubt) in [
            ("gcc", true, "is newer than the build"),
            (
                "clang -gdwarf-5 -Wl,--build-id",
                false,
                "differs from the file that was compiled",
            ),
            ("gcc -Wl,--build-id=none", true, "is newer than the build"),
        ] {
            let scratch = tempdir().unwrap();
            let build = format!("{compiler} -O2 -g inlined.c -o inlined");
            shell(
                &scratch,
                &format!("cp $PROGRAMS/inlined.c $PROGRAMS/burn.h .; {build}"),
            );
            run(saver(Path::new("cpu.pb.gz"))
                .arg("./inlined")
                .current_dir(&scratch));
            let is_doubted = || report(&scratch, "--source checksum").1.contains(doubt);
            assert!(!is_doubted(), "{compiler}");
            touch(&scratch.path().join("inlined.c"));
            assert_eq!(is_doubted(), is_touch_noticed, "{compiler}");
            shell(&scratch, "sed -i 1d inlined.c");
            touch(&scratch.path().join("inlined.c"));
            assert!(is_doubted(), "{compiler}");

            shell(
                &scratch,
                &format!("{build}; mkdir moved; mv inlined.c moved"),
            );
            let messages = refusal(&scratch, "--disassemble checksum");
            assert!(messages.contains("with the build ID") || messages.contains("has changed"));
            let (listing, messages) = report(&scratch, "--source checksum");
            assert!(
                messages.contains("--source-dir") && listing.contains("%       7\n"),
                "{listing}"
            );
            let (listing, _) = report(&scratch, "--source checksum --source-dir moved");
            assert!(listing.contains("// hot line"), "{listing}");
        }
    }

    #[test]
    fn under_sudo_only_the_callers_files_are_read() {
        let scratch = tempdir().unwrap();
        let at = |name: &str| scratch.path().join(name);
        let permit = |name, mode| fs::set_permissions(at(name), PermissionsExt::from_mode(mode));
        shell(
            &scratch,
            "cp $PROGRAMS/inlined.c $PROGRAMS/burn.h .; gcc -O2 -g inlined.c -o inlined; chmod a+rx .  *",
        );
        let record = "record -o cpu.pb.gz --source checksum --disassemble checksum ./inlined";
        let report = "report cpu.pb.gz --source checksum --disassemble checksum";
        let (_, listing, messages) = attempt(&scratch, record, true);
        assert!(listing.contains("// hot line"), "{listing}{messages}");

        permit("inlined.c", 0o640).unwrap();
        for words in [record, report] {
            let (is_done, listing, messages) = attempt(&scratch, words, true);
            assert!(is_done && listing.contains("inlined.c:7") && !listing.contains("hot line"));
            assert!(
                messages.contains("inlined.c: Permission denied"),
                "{messages}"
            );
        }
        permit("inlined", 0o750).unwrap();
        let (is_done, listing, messages) = attempt(&scratch, report, true);
        assert!(!is_done && !listing.contains("INSTRUCTION"), "{listing}");
        assert!(messages.contains("found no readable"), "{messages}");
    }

    #[test]
    fn interpreted_source_is_shown_as_plain_text_and_only_from_regular_files() {
        let scratch = tempdir().unwrap();
        let at = |name: &str| scratch.path().join(name);
        shell(&scratch, "mkfifo fifo; mkdir -p src/com/shop");
        let text = "\u{feff}def work():\r\n\treturn '\x1b[2J\u{202e}'\r\n";
        fs::write(at("work.py"), text).unwrap();
        fs::write(
            at("src/com/shop/Cart.java"),
            "class Cart {\n  int sum() {}\n}",
        )
        .unwrap();
        symlink("/proc/self/status", at("status")).unwrap();
        let list = |module: &str, function: &str, file: &str| {
            let frame = Frame {
                function: function.into(),
                file: Some(file.into()),
                line: 2,
                start_line: 0,
                origin: Origin::Physical,
            };
            let module = Module {
                path: module.into(),
                build_id: None,
            };
            save(&scratch, module, vec![(0, vec![frame])]);
            report(&scratch, &format!("--source-dir src --source {function}")).0
        };
        let listing = list("[python]", "work", "work.py");
        let rows =
            "     1  def work():\n100.0%  100.0%       2          return '\u{fffd}[2J\u{fffd}'\n";
        assert!(listing.ends_with(rows), "{listing}");
        assert!(refusal(&scratch, "--disassemble work").contains("no file of machine code"));
        let url = format!("file://{}", at("work.py").display());
        assert!(list("[javascript]", "work", &url).ends_with(rows));
        assert!(list("[java]", "com.shop.Cart.sum", "Cart.java").contains("int sum()"));
        for file in ["fifo", "status", "src"] {
            let listing = list("[python]", "work", file);
            assert!(listing.ends_with("\n100.0%  100.0%       2\n"), "{listing}");
        }
    }
}
