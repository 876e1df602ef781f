//! `profiler report`, which names a saved profile after the fact.

use std::fs;
use std::path::Path;

use tempfile::tempdir;

use crate::support::names::{
    DESCRIBED, assert_lines, built, install, read_profile, reporter, saver,
};
use crate::support::{Recording, profiler, run};

#[test]
fn saved_profile_gains_names_and_keeps_its_samples() {
    let scratch = tempdir().unwrap();
    let at = |path: &str| scratch.path().join(path);
    let (saved, program) = (at("saved.pb.gz"), install("stripped", at("bin/program")));
    run(saver(&saved).arg(&program));
    let before = Recording::of(&mut reporter(&saved));
    assert_eq!(before.count(|stack| stack.has("parse")), 0);

    install("plain.debug", at("debug/program.debug"));
    install("plain", at("root").join(program.strip_prefix("/").unwrap()));
    for (flag, folder) in [("--debug-dir", "debug"), ("--sysroot", "root")] {
        let after = Recording::of(reporter(&saved).arg(flag).arg(at(folder)));
        after.assert_whole(
            &[
                &["_start", "__libc_start_main", "__libc_start_call_main"],
                &DESCRIBED[..],
            ]
            .concat(),
        );
        assert_eq!(after.total(), before.total());
    }

    install(
        "other",
        at("stale").join(program.strip_prefix("/").unwrap()),
    );
    let stale = run(reporter(&saved).arg("--sysroot").arg(at("stale")));
    assert_eq!(stale, run(&mut reporter(&saved)));

    let named = at("named.pb.gz");
    run(profiler()
        .arg("report")
        .arg(&saved)
        .arg("-o")
        .arg(&named)
        .env("PROFILER_DEBUG_DIR", at("debug")));
    assert_lines(&read_profile(&named), "program");
    // A file that knows less takes nothing away, and the default is a table.
    let table = run(profiler()
        .arg("report")
        .arg(&named)
        .arg("--debug-dir")
        .arg(at("bin")));
    assert!(table.contains("checksum") && table.contains('%'), "{table}");
}

#[test]
fn bad_input_is_named() {
    let scratch = tempdir().unwrap();
    fs::write(scratch.path().join("text"), "main;parse 5\n").unwrap();
    run(saver(&scratch.path().join("good.pb.gz")).arg(built("plain")));
    for (arguments, complaint) in [
        ("absent", "cannot read absent: No such file"),
        ("text", "it is not a pprof profile"),
        (
            "good.pb.gz --debug-dir absent",
            "--debug-dir absent: No such file",
        ),
        (
            "good.pb.gz --sysroot text",
            "--sysroot text: Not a directory",
        ),
        ("good.pb.gz --debuginfod 127.0.0.1:8002", "expected a URL"),
        (
            "good.pb.gz --debuginfod http://127.0.0.1:1 --debuginfod-cache text/x",
            "cannot keep files in",
        ),
    ] {
        let mut command = profiler();
        let output = command
            .arg("report")
            .args(arguments.split(' '))
            .current_dir(&scratch)
            .output()
            .unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(
            !output.status.success() && message.contains(complaint),
            "{arguments}: {message}"
        );
    }
}

mod guest_only {
    use super::*;

    #[test]
    fn stripped_program_is_recorded_for_the_host() {
        crate::support::require_guest();
        let board = Path::new(&std::env::var_os("PROFILER_TEST_OUT").unwrap()).join("board");
        install("plain", board.join("symbols/program"));
        let saved = board.join("profile.pb.gz");
        run(saver(&saved).arg(built("stripped")));
        Recording::of(&mut reporter(&saved))
            .assert_share(0.5, |stack| stack.has_part("stripped+0x"));
    }
}

mod host_only {
    use std::os::unix::fs::PermissionsExt;
    use std::os::unix::process::CommandExt;
    use std::process::Command;

    use super::*;
    use crate::support::profiler_path;

    #[test]
    fn arm64_profile_is_named_by_an_ordinary_user() {
        const NOBODY: u32 = 65534;
        const EM_AARCH64: u8 = 183;
        let out = std::env::var_os("PROFILER_TEST_ARM64_OUT")
            .expect("run it with `cargo xtask test host`");
        let scratch = tempdir().unwrap();
        let at = |path| scratch.path().join(path);
        run(Command::new("cp")
            .arg("-r")
            .arg(Path::new(&out).join("board"))
            .arg(profiler_path())
            .arg(at("")));
        run(Command::new("chmod").args(["-R", "a+rX"]).arg(at("")));
        fs::set_permissions(at("board"), PermissionsExt::from_mode(0o777)).unwrap();
        assert_eq!(
            fs::read(at("board/symbols/program")).unwrap()[18],
            EM_AARCH64
        );

        let mut command = Command::new(at("profiler"));
        command.args([
            "report",
            "profile.pb.gz",
            "--debug-dir",
            "symbols",
            "-o",
            "named.pb.gz",
            "-o",
            "named.folded",
        ]);
        run(command.current_dir(at("board")).uid(NOBODY).gid(NOBODY));
        Recording::parse(&fs::read_to_string(at("board/named.folded")).unwrap())
            .assert_whole(&DESCRIBED);
        assert_lines(&read_profile(&at("board/named.pb.gz")), "stripped");
    }
}
