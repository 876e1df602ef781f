//! Compiling for either architecture, whichever the host is.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use fs_err as fs;

use crate::arch::Arch;
use crate::cargo::{cargo, rust_version, rustc_path};
use crate::command::{CommandExt, copy_into};
use crate::{install, paths};

/// Makes a cargo build produce code for `arch`. A native build is left as it is, and so shares
/// its artifacts with plain `cargo`.
pub fn aim_cargo(build: &mut Command, arch: Arch) -> Result<()> {
    if arch == Arch::HOST {
        return Ok(());
    }
    let target = arch.rust_target();
    let linker = format!("--config=target.{target}.linker='{arch}-linux-gnu-gcc'");
    build.args(["--target", &target, &linker]);
    if let Some(sysroot) = toolchain(arch)? {
        let flags = [format!("--sysroot={}", sysroot.display())];
        build.arg(format!("--config=target.{target}.rustflags={flags:?}"));
    }
    Ok(())
}

/// Lets `command` and its children find the compilers for `arch`, and use `rustc --target`.
pub fn provide_compilers(command: &mut Command, arch: Arch) -> Result<()> {
    let wrapper = toolchain(arch)?.map(|sysroot| sysroot.join("bin"));
    command.env("PATH", install::search_path_after(wrapper)?);
    Ok(())
}

/// Installs the C and C++ compilers for `arch`.
pub fn install_compilers(arch: Arch) -> Result<()> {
    match arch == Arch::HOST {
        true => install::packages(&["g++"]),
        false => install::packages(&[&format!("g++-{arch}-linux-gnu").replace('_', "-")]),
    }
}

/// Installs the compilers for `arch`. Returns a sysroot if rustc needs one besides its own.
fn toolchain(arch: Arch) -> Result<Option<PathBuf>> {
    install_compilers(arch)?;
    if arch == Arch::HOST {
        return Ok(None);
    }
    let target = arch.rust_target();
    let official = rustc_path("sysroot")?.join("lib/rustlib").join(&target);
    let name = format!("sysroot/{arch}-{}", rust_version()?);
    let built_before = paths::target().join(&name).exists();
    if official.exists() || (!built_before && install::rustup_adds("target", &target)) {
        return Ok(None);
    }
    paths::cached(&name, |sysroot| build_sysroot(&target, sysroot)).map(Some)
}

/// Compiles the standard library once, for release builds, tests and test programs alike.
fn build_sysroot(target: &str, sysroot: &Path) -> Result<()> {
    const EMPTY_PACKAGE: &str = "[workspace]\n[package]\nname = 'empty'\nedition = '2024'\n\
                                 [lib]\npath = 'lib.rs'\n";
    install::rust_src()?;
    let package = paths::scratch()?;
    let package = package.path();
    fs::write(package.join("Cargo.toml"), EMPTY_PACKAGE)?;
    fs::write(package.join("lib.rs"), "")?;
    cargo()
        .args(["build", "--release", "--target", target, "--target-dir=."])
        .arg("-Zbuild-std=std,panic_abort,test")
        // The library must serve both programs that unwind and those that abort.
        .arg("-Zprofile-rustflags")
        .arg("--config=profile.release.package.panic_abort.rustflags=['-Cpanic=abort']")
        .env("RUSTC_BOOTSTRAP", "1")
        // As in the official build: bitcode for LTO, and frame pointers.
        .env("RUSTFLAGS", "-Cembed-bitcode -Cforce-frame-pointers")
        .current_dir(package)
        .run()?;
    let libraries = fs::read_dir(package.join(target).join("release/deps"))?
        .map(|entry| Ok(entry?.path()))
        .collect::<Result<Vec<_>>>()?;
    copy_into(
        &sysroot.join(format!("lib/rustlib/{target}/lib")),
        &libraries,
    )?;

    let rustc = rustc_path("sysroot")?.join("bin/rustc");
    let rustc = shlex::try_quote(rustc.to_str().context("rustc's path is not UTF-8")?)?;
    let wrapper = sysroot.join("bin/rustc");
    fs::create_dir(sysroot.join("bin"))?;
    fs::write(
        &wrapper,
        format!("#!/bin/sh\nexec {rustc} --sysroot \"${{0%/bin/rustc}}\" \"$@\"\n"),
    )?;
    Ok(fs::set_permissions(
        wrapper,
        PermissionsExt::from_mode(0o755),
    )?)
}
