//! Wraps the static executable in a tarball and a Debian package.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use fs_err as fs;
use walkdir::WalkDir;

use crate::arch::Arch;
use crate::command::{CommandExt, copy_into};
use crate::{paths, release};

const VERSION: &str = env!("CARGO_PKG_VERSION");

const LICENCES: [&str; 3] = [
    "LICENSE-APACHE",
    "LICENSE-MIT",
    "profiler-ebpf/LICENSE-GPL-2.0",
];

pub struct Packages {
    /// One folder, with `profiler`, the licences and the files for systemd in it.
    pub tarball: PathBuf,
    /// Installs `/usr/bin/profiler` and `profiler.service`.
    pub deb: PathBuf,
}

pub fn build(arch: Arch) -> Result<Packages> {
    let executable = release::portable(arch)?;
    let out = paths::target().join("packages");
    fs::create_dir_all(&out)?;
    Ok(Packages {
        tarball: tarball(arch, &executable, &out)?,
        deb: deb(arch, &executable, &out)?,
    })
}

fn tarball(arch: Arch, executable: &Path, out: &Path) -> Result<PathBuf> {
    let name = format!("profiler-{VERSION}-{arch}-linux");
    let scratch = paths::scratch()?;
    let folder = scratch.path().join(&name);
    copy_into(&folder, &[executable.to_owned()])?;
    copy_into(&folder, &licences())?;
    copy_into(&folder, &[paths::root().join("deploy/systemd")])?;
    set_modes(&folder)?;
    let tarball = out.join(format!("{name}.tar.gz"));
    Command::new("tar")
        .args(["--create", "--gzip", "--owner=0", "--group=0", "--file"])
        .arg(&tarball)
        .arg(name)
        .current_dir(scratch.path())
        .run()?;
    Ok(tarball)
}

pub fn deb(arch: Arch, executable: &Path, out: &Path) -> Result<PathBuf> {
    let inputs = paths::root().join("deploy/debian");
    let scratch = paths::scratch()?;
    let tree = scratch.path();
    let docs = tree.join("usr/share/doc/profiler");
    fs::create_dir_all(tree.join("usr/bin"))?;
    fs::copy(executable, tree.join("usr/bin/profiler"))?;
    copy_into(&docs, &licences())?;
    copy_into(&docs, &[inputs.join("copyright")])?;
    for (folder, file) in [
        ("etc/profiler", "profiler.toml"),
        ("usr/lib/systemd/system", "profiler.service"),
        (
            "usr/lib/systemd/system/profiler.service.d",
            "sys-admin.conf",
        ),
    ] {
        let file = paths::root().join("deploy/systemd").join(file);
        copy_into(&tree.join(folder), &[file])?;
    }

    let kib = fs::metadata(executable)?.len().div_ceil(1024);
    let control = fs::read_to_string(inputs.join("control"))?
        .replace("@VERSION@", VERSION)
        .replace("@ARCHITECTURE@", arch.debian_name())
        .replace("@KIB@", &kib.to_string());
    let for_dpkg = ["conffiles", "postinst", "postrm", "prerm"].map(|name| inputs.join(name));
    copy_into(&tree.join("DEBIAN"), &for_dpkg)?;
    fs::write(tree.join("DEBIAN/control"), control)?;
    set_modes(tree)?;

    let deb = out.join(format!("profiler_{VERSION}_{}.deb", arch.debian_name()));
    // Ubuntu's default is zstd, which Debian 11 cannot unpack.
    Command::new("dpkg-deb")
        .args(["--root-owner-group", "-Zxz", "--build"])
        .args([tree, &deb])
        .read()?;
    Ok(deb)
}

fn licences() -> [PathBuf; 3] {
    LICENCES.map(|name| paths::root().join(name))
}

/// Makes the modes independent of the builder's umask.
fn set_modes(tree: &Path) -> Result<()> {
    for entry in WalkDir::new(tree) {
        let entry = entry?;
        let executable = entry.metadata()?.permissions().mode() & 0o100 != 0;
        let mode = if executable { 0o755 } else { 0o644 };
        fs::set_permissions(entry.path(), PermissionsExt::from_mode(mode))?;
    }
    Ok(())
}
