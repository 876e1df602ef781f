//! Debug data in every form and place, and debug data that must not be believed.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::tempdir;

use crate::support::names::{
    DESCRIBED, assert_bare, assert_lines, built, install, of_program, path_by_id, record_all,
};
use crate::support::programs::folder;
use crate::support::{Recording, Running, record, record_pid, recorder};

fn assert_described(programs: &[PathBuf]) {
    let (all, profile) = record_all(programs);
    for program in programs {
        of_program(&all, program).assert_whole(&DESCRIBED);
        assert_lines(&profile, program.file_name().unwrap().to_str().unwrap());
    }
}

#[test]
fn compressed_dwarf_gives_lines_and_inlined_frames() {
    assert_described(&["plain", "zlib", "zlib-gnu", "zstd"].map(built));
}

#[test]
fn dwarf_that_dwz_has_shared_gives_lines_and_inlined_frames() {
    assert_described(&["dwz", "dwz5", "dwz-zlib"].map(built));
}

#[test]
fn split_dwarf_gives_lines_and_inlined_frames() {
    let scratch = tempdir().unwrap();
    // Away from the loose files, only the packages can serve.
    let packed = ["dwp4", "dwp5"].map(|name| {
        install(
            &format!("{name}.dwp"),
            scratch.path().join(format!("{name}.dwp")),
        );
        install(name, scratch.path().join(name))
    });
    assert_described(&[packed, ["dwo4", "dwo5"].map(built)].concat());
}

#[test]
fn debug_link_leads_next_to_the_file_and_into_its_debug_folder() {
    let scratch = tempdir().unwrap();
    install("plain.debug", scratch.path().join(".debug/plain.debug"));
    let hidden = install("linked", scratch.path().join("hidden"));
    assert_described(&[built("linked"), built("no-id"), hidden]);
}

#[test]
fn mini_debug_info_gives_symbol_names() {
    assert_bare(&record(built("mini"), &[]));
}

#[test]
fn stale_debug_files_are_ignored() {
    let scratch = tempdir().unwrap();
    let at = |path| scratch.path().join(path);
    install("other.debug", at("a/plain.debug"));
    install("other.debug", at("b/no-id.debug"));
    // Of the right build, but not the file that was linked to.
    install("plain", at("c/plain.debug"));
    install("dwz5.common", at("d/dwz.common"));
    install("main4.dwo", at("e/parse5.dwo"));
    install("dwp4.dwp", at("e/dwo5.dwp"));
    let programs = [
        install("linked", at("a/wrong-id")),
        install("no-id", at("b/wrong-checksum")),
        install("linked", at("c/changed")),
        install("dwz", at("d/dwz")),
        install("dwo5", at("e/dwo5")),
    ];
    let (all, _) = record_all(&programs);
    for program in &programs {
        assert_bare(&of_program(&all, program));
    }

    install("other.debug", at("tree").join(path_by_id("plain")));
    assert_bare(&Recording::of(
        recorder()
            .arg("--debug-dir")
            .arg(at("tree"))
            .arg(&programs[0]),
    ));
}

/// Records the static program in a root of its own.
fn record_in_container(root: &Path) -> Recording {
    install("static", root.join("bin/static"));
    let mut command = Command::new("unshare");
    let container = Running::ready(
        command
            .args(["--mount", "chroot"])
            .arg(root)
            .args(["/bin/static", "forever"]),
    );
    record_pid(container.pid(), "700ms")
}

#[test]
fn debug_file_that_only_the_container_has_is_found() {
    for place in [path_by_id("static"), "bin/static.debug".into()] {
        let root = tempdir().unwrap();
        install(
            "static.debug",
            root.path().join("usr/lib/debug").join(place),
        );
        record_in_container(root.path()).assert_whole(&DESCRIBED);
    }
}

#[test]
fn link_does_not_lead_out_of_the_container() {
    let root = tempdir().unwrap();
    fs::create_dir(root.path().join("bin")).unwrap();
    symlink(built("static.debug"), root.path().join("bin/static.debug")).unwrap();
    record_in_container(root.path()).assert_share(1.0, |stack| !stack.has("main"));
}

#[test]
fn extra_folders_and_a_sysroot_name_a_stripped_program() {
    let scratch = tempdir().unwrap();
    let at = |path| scratch.path().join(path);
    install("other", at("flat/another-program"));
    install("plain", at("flat/any-name"));
    install("plain.debug", at("tree").join(path_by_id("plain")));
    install(
        "plain.debug",
        at("root/usr/lib/debug").join(path_by_id("plain")),
    );
    for (flag, path) in [
        ("--debug-dir", "flat"),
        ("--debug-dir", "tree"),
        ("--sysroot", "root"),
    ] {
        let mut command = recorder();
        command
            .arg("--debug-dir")
            .arg(folder("chain.c"))
            .arg(flag)
            .arg(at(path));
        Recording::of(command.arg(built("stripped"))).assert_whole(&DESCRIBED);
    }
}

/// Where the header of the largest section that is not loaded lies, which is `.debug_info` or
/// `.debug_str`, and where its content does.
fn largest_debug_section(bytes: &[u8]) -> (u64, u64) {
    let word = |at: usize| u64::from_le_bytes(bytes[at..at + 8].try_into().unwrap());
    let headers = (0..word(0x3c) as u16 as usize).map(|n| word(0x28) as usize + 64 * n);
    let unloaded = headers.filter(|&at| bytes[at + 4] == 1 && word(at + 16) == 0);
    let header = unloaded.max_by_key(|&at| word(at + 32)).unwrap();
    (header as u64, word(header + 24))
}

#[test]
fn enormous_debug_data_leaves_symbol_names() {
    let scratch = tempdir().unwrap();
    let programs = ["zlib", "plain"].map(|name| {
        let path = install(name, scratch.path().join(name));
        let (header, content) = largest_debug_section(&fs::read(&path).unwrap());
        let file = File::options().write(true).open(&path).unwrap();
        let (size_at, size) = if name == "zlib" {
            (content + 8, 100u64 << 30)
        } else {
            (header + 32, 1 << 30)
        };
        file.write_all_at(&size.to_le_bytes(), size_at).unwrap();
        file.set_len(content + (1 << 30)).unwrap();
        path
    });
    for program in programs {
        let recording = record(program, &[]);
        assert_bare(&recording);
        assert!(!recording.stderr.contains("worker"), "{recording}");
    }
}
