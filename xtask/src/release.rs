//! The optimized builds of `profiler`. They share their dependencies' artifacts.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use fs_err as fs;

use crate::arch::Arch;
use crate::cargo::{REPORT_ARTIFACTS, cargo, executable};
use crate::command::CommandExt;
use crate::{cross, install, paths};

/// What `cargo build --release` makes.
pub fn native() -> Result<PathBuf> {
    let mut build = cargo_without_extra_tools()?;
    executable(
        build.args(["build", "--release", REPORT_ARTIFACTS]),
        "profiler",
    )
}

/// The static, stripped executable that is packaged, and tested in the guests.
pub fn portable(arch: Arch) -> Result<PathBuf> {
    let mut build = cargo_without_extra_tools()?;
    build.args(["rustc", "--release", REPORT_ARTIFACTS]);
    build.args(["--package=profiler-agent", "--bin=profiler"]);
    cross::aim_cargo(&mut build, arch)?;
    // Only the final link needs these, so no dependency is compiled again.
    build.args(["--", "-Ctarget-feature=+crt-static", "-Cstrip=symbols"]);
    let built = executable(&mut build, "profiler")?;
    // The next release build replaces the file that cargo names.
    let kept = paths::emptied(paths::target().join(format!("static/{arch}")))?.join("profiler");
    fs::copy(built, &kept)?;
    Ok(kept)
}

/// Installs the last commit under `prefix`, as a user would from the repository's URL.
pub fn install_from_git(prefix: &Path) -> Result<PathBuf> {
    cargo_without_extra_tools()?
        .args(["install", "--locked", "--git"])
        .arg(format!("file://{}", paths::root().display()))
        .arg("--root")
        .arg(prefix)
        .arg("--target-dir")
        .arg(paths::target())
        .current_dir(prefix)
        .run()?;
    Ok(prefix.join("bin/profiler"))
}

/// Users build with Rust and a C compiler alone. This cargo fails if a build reaches for more.
fn cargo_without_extra_tools() -> Result<Command> {
    const REFUSAL: &str =
        "#!/bin/sh\necho \"a release build must not need ${0##*/}\" >&2\nexit 1\n";
    let refusals = paths::cached("refused-tools", |folder| {
        fs::create_dir(folder)?;
        for tool in ["bpf-linker", "clang", "clang++", "llvm-config", "protoc"] {
            fs::write(folder.join(tool), REFUSAL)?;
            fs::set_permissions(folder.join(tool), PermissionsExt::from_mode(0o755))?;
        }
        Ok(())
    })?;
    let mut cargo = cargo();
    cargo
        .env("PATH", install::search_path_after([refusals.clone()])?)
        .env("LIBCLANG_PATH", refusals)
        .env_remove("PROTOC");
    Ok(cargo)
}
