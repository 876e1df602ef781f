//! Checks that each form in which users get the profiler works away from the checkout.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use fs_err as fs;

use crate::arch::Arch;
use crate::command::{CommandExt, as_root};
use crate::folded;
use crate::guest::{Guest, Root, Settings};
use crate::{cross, package, paths, release};

const PROGRAM: &str = include_str!("spin.c");

pub fn run() -> Result<()> {
    let outside = tempfile::tempdir()?;
    let outside = outside.path();
    let spin = compile_spin(Arch::HOST, outside)?;
    let on_host = |form: &str, profiler: &Path| {
        let profile = outside.join("host.folded");
        let mut record = Command::new(profiler);
        record.args(["record", "-o"]).arg(&profile);
        record.arg("--").arg(&spin).current_dir(outside);
        as_root(record).run()?;
        check(form, &profile)
    };

    for arch in Arch::ALL {
        let packages = package::build(arch)?;
        let folder = paths::emptied(outside.join(arch.to_string()))?;
        let from_tarball = unpack_tarball(&packages.tarball, &folder)?;
        let from_deb = unpack_deb(&packages.deb, &folder)?;
        ensure!(
            fs::read(&from_tarball)? == fs::read(&from_deb)?,
            "the {arch} tarball and .deb hold different executables"
        );
        if arch == Arch::HOST {
            on_host("the tarball", &from_tarball)?;
            on_host("the .deb", &from_deb)?;
        }
        without_libc(arch, from_tarball, &folder)?;
    }
    on_host("cargo install --git", &release::install_from_git(outside)?)?;
    // Last, since the other builds also write target/release/profiler.
    on_host("cargo build --release", &release::native()?)
}

fn compile_spin(arch: Arch, folder: &Path) -> Result<PathBuf> {
    fs::write(folder.join("spin.c"), PROGRAM)?;
    let mut gcc = Command::new(format!("{arch}-linux-gnu-gcc"));
    cross::provide_compilers(&mut gcc, arch)?;
    gcc.args([
        "-O2",
        "-fomit-frame-pointer",
        "-static",
        "-o",
        "spin",
        "spin.c",
    ])
    .current_dir(folder)
    .run()?;
    Ok(folder.join("spin"))
}

fn unpack_tarball(tarball: &Path, folder: &Path) -> Result<PathBuf> {
    Command::new("tar")
        .args(["--extract", "--strip-components=1", "--file"])
        .arg(tarball)
        .current_dir(folder)
        .run()?;
    Ok(folder.join("profiler"))
}

fn unpack_deb(deb: &Path, folder: &Path) -> Result<PathBuf> {
    let mut dpkg = Command::new("dpkg-deb");
    dpkg.arg("--extract").args([deb, folder]).run()?;
    Ok(folder.join("usr/bin/profiler"))
}

fn without_libc(arch: Arch, profiler: PathBuf, folder: &Path) -> Result<()> {
    let guest = Guest {
        arch,
        root: Root::Busybox,
        settings: Settings::default(),
        payload: vec![profiler, compile_spin(arch, folder)?],
    };
    let script = "profiler record --frequency 97 -o $PROFILER_TEST_OUT/guest.folded -- spin";
    guest.run(&["sh", "-c", script], folder)?;
    let form = format!("the {arch} package, with no libc");
    check(&form, &folder.join("guest.folded"))
}

/// Most samples must show the call that `spin.c` spends its time in: under emulation, starting
/// and exiting take a large part of the rest. Removes the profile.
fn check(form: &str, profile: &Path) -> Result<()> {
    let text = fs::read_to_string(profile)?;
    fs::remove_file(profile)?;
    let stacks = folded::parse(&text).with_context(|| format!("the profile from {form}"))?;
    let total = folded::count(&stacks, |_| true);
    let right = folded::count(&stacks, |frames| {
        frames
            .windows(2)
            .any(|call| call == ["main", "spin_for_a_second"])
    });
    ensure!(
        total >= 20 && right * 2 > total,
        "{form}: only {right} of {total} samples show main calling spin_for_a_second:\n{text}"
    );
    println!("{form}: ok, {right} of {total} samples have the expected stack");
    Ok(())
}
