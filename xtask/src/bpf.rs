//! Builds the BPF objects. They are committed, so that the agent builds with stable Rust alone.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use fs_err as fs;
use sha2::{Digest, Sha256};
use walkdir::WalkDir;

use crate::arch::Arch;
use crate::cargo::{cargo, rustc_path};
use crate::command::CommandExt;
use crate::{install, paths};

const TARGET: &str = "bpfel-unknown-none";

const SOURCES: [&str; 4] = [
    "profiler-common/Cargo.toml",
    "profiler-common/src",
    "profiler-ebpf/Cargo.toml",
    "profiler-ebpf/src",
];

pub fn build(arches: &[Arch]) -> Result<()> {
    install::bpf_linker()?;
    let objcopy = rustc_path("target-libdir")?.with_file_name("bin/rust-objcopy");
    let linked = target_dir().join(TARGET).join("bpf/libprofiler_ebpf.so");
    fs::create_dir_all(objects_dir())?;
    for &arch in arches {
        // Taken first, so that an edit during the build leaves the hash stale.
        let hash = source_hash(paths::root())?;
        cargo_for_bpf("build", arch)?.run()?;
        // BTF is not DWARF, and stays.
        Command::new(&objcopy)
            .arg("--strip-debug")
            .args([&linked, &object(arch)])
            .run()?;
        fs::write(hash_file(arch), hash)?;
    }
    Ok(())
}

/// `cargo SUBCOMMAND` on the BPF crate.
pub fn cargo_for_bpf(subcommand: &str, arch: Arch) -> Result<Command> {
    install::rust_src()?;
    let mut cargo = cargo();
    cargo
        .args([subcommand, "--package=profiler-ebpf", "--profile=bpf"])
        .args(["--target", TARGET, "-Zbuild-std=core"])
        // In RUSTFLAGS, these would make the architectures overwrite each other's dependencies.
        .arg("-Zprofile-rustflags")
        .arg(format!("--config=profile.bpf.rustflags={:?}", remaps()?))
        .arg("--target-dir")
        .arg(target_dir())
        .env("RUSTC_BOOTSTRAP", "1")
        .env(
            "RUSTFLAGS",
            format!("--cfg=bpf_target_arch=\"{arch}\" -Clink-arg=--btf -Ctarget-cpu=v3"),
        );
    Ok(cargo)
}

/// Flags that keep this machine's paths out of the objects.
fn remaps() -> Result<Vec<String>> {
    let mut folders = vec![
        (paths::root().to_owned(), "."),
        (rustc_path("sysroot")?.join("lib/rustlib/src/rust"), "rust"),
    ];
    for registry in fs::read_dir(Path::new(env!("CARGO_HOME")).join("registry/src"))? {
        folders.push((registry?.path(), "crates"));
    }
    Ok(folders
        .iter()
        .map(|(from, to)| format!("--remap-path-prefix={}={to}", from.display()))
        .collect())
}

fn target_dir() -> PathBuf {
    paths::target().join("ebpf")
}

fn objects_dir() -> PathBuf {
    paths::root().join("profiler-ebpf/objects")
}

fn object(arch: Arch) -> PathBuf {
    objects_dir().join(format!("{arch}.o"))
}

/// Each object has its own, so that building one does not vouch for the other.
fn hash_file(arch: Arch) -> PathBuf {
    objects_dir().join(format!("{arch}.sources.sha256"))
}

/// Covers the names and contents of the manifests and Rust files, wherever the checkout lies.
fn source_hash(root: &Path) -> Result<String> {
    let mut hash = Sha256::new();
    for source in SOURCES {
        for entry in WalkDir::new(root.join(source)).sort_by_file_name() {
            let path = entry?.into_path();
            if path.extension().is_some_and(|e| e == "rs" || e == "toml") {
                hash.update(path.strip_prefix(root)?.as_os_str().as_encoded_bytes());
                hash.update(Sha256::digest(fs::read(&path)?));
            }
        }
    }
    Ok(format!("{:x}\n", hash.finalize()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn committed_objects_match_their_sources() -> Result<()> {
        let current = source_hash(paths::root())?;
        for arch in Arch::ALL.into_iter().filter(|&arch| object(arch).exists()) {
            assert_eq!(
                fs::read_to_string(hash_file(arch))?,
                current,
                "the {arch} BPF object is stale: run `cargo xtask bpf` and commit the result"
            );
        }
        Ok(())
    }

    fn checkout() -> Result<tempfile::TempDir> {
        let root = tempfile::tempdir()?;
        for package in ["profiler-common", "profiler-ebpf"] {
            let package = root.path().join(package);
            fs::create_dir_all(package.join("src/nested"))?;
            fs::write(package.join("Cargo.toml"), "[package]")?;
            fs::write(package.join("src/nested/step.rs"), "fn step() {}")?;
        }
        Ok(root)
    }

    #[test]
    fn hash_follows_edits_but_not_the_place_of_the_checkout() -> Result<()> {
        let (original, copy) = (checkout()?, checkout()?);
        let hash = source_hash(original.path())?;
        assert_eq!(source_hash(copy.path())?, hash);
        let source = copy.path().join("profiler-common/src/nested/step.rs");
        fs::write(source, "fn walk() {}")?;
        assert_ne!(source_hash(copy.path())?, hash);
        Ok(())
    }
}
