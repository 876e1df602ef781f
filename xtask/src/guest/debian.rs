//! What the guests are made of: Debian's kernels and packages, unpacked under `target/guest`.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use clap::ValueEnum;
use sha2::{Digest, Sha256};

use super::disk;
use crate::arch::Arch;
use crate::command::CommandExt;
use crate::paths;

/// The packages in a guest's root, with their dependencies. BusyBox supplies other commands.
const PACKAGES: &[&str] = &[
    "busybox-static",
    "clang",
    "coreutils",
    // BusyBox's shell would run its own xz and unshare in place of the real ones.
    "dash",
    "libc6",
    "libc6-dbg",
    "libstdc++6",
    "musl",
    "openssl",
    "python3",
    "redis-server",
    "redis-tools",
    "util-linux",
    "xz-utils",
];

const RUNTIME_PACKAGES: &[&str] = &[
    "busybox-static",
    "dash",
    "mount",
    "nodejs",
    "openjdk-21-jre-headless",
    "python3",
    "util-linux",
];

/// What it takes to install a package, and to run a service and a container.
const SERVER_PACKAGES: &[&str] = &[
    "busybox-static",
    "coreutils",
    "curl",
    "dash",
    "dpkg",
    "init-system-helpers",
    "libc-bin",
    "perl-base",
    "runc",
    "systemd",
    "util-linux",
];

#[derive(Clone, Copy, Debug, Default, ValueEnum)]
pub enum Kernel {
    #[default]
    #[value(name = "6.1")]
    Linux6_1,
    #[value(name = "6.12")]
    Linux6_12,
}

impl Kernel {
    /// A tree with the kernel in `boot`, its modules, and BusyBox.
    pub fn tree(self, arch: Arch) -> Result<PathBuf> {
        let (suite, series) = match self {
            Self::Linux6_1 => ("bookworm", "cloud"),
            Self::Linux6_12 => ("bookworm", "6.12-cloud"),
        };
        let image = format!("linux-image-{series}-{}", arch.debian_name());
        paths::cached(&format!("guest/{arch}/{suite}-{image}"), |tree| {
            unpack(arch, suite, &["busybox-static", &image], tree)
        })
    }
}

#[derive(Clone, Copy, Debug, Default, ValueEnum)]
pub enum Root {
    /// The real programs that the tests profile
    #[default]
    Debian,
    /// Python, Java and Node.js, from Debian 13
    Runtimes,
    /// BusyBox alone, with no C library
    Busybox,
    /// systemd as the first process, with dpkg and runc
    Server,
}

impl Root {
    pub fn image(self, arch: Arch) -> Result<PathBuf> {
        let packages = match self {
            Self::Debian => PACKAGES,
            Self::Busybox => &["busybox-static"],
            Self::Server => SERVER_PACKAGES,
            Self::Runtimes => RUNTIME_PACKAGES,
        };
        let suite = match self {
            // Debian 12's Node.js is too old.
            Self::Runtimes => "trixie",
            _ => suite_for_host_programs()?,
        };
        let list_hash = Sha256::digest(packages.join(","));
        let name = format!("guest/{arch}/{suite}-root-{list_hash:.8x}.ext4");
        paths::cached(&name, |image| {
            let scratch = paths::scratch()?;
            let tree = scratch.path().join("root");
            unpack(arch, suite, packages, &tree)?;
            disk::ext4(&tree, image)
        })
    }
}

/// Test programs are linked on the host, so the guest's glibc must not be older than the host's.
fn suite_for_host_programs() -> Result<&'static str> {
    const BOOKWORM_GLIBC_MINOR: u32 = 36;
    let version = Command::new("getconf").arg("GNU_LIBC_VERSION").read()?;
    let minor = version.split('.').nth(1).and_then(|n| n.parse().ok());
    let minor: u32 = minor.with_context(|| format!("`{version}` is no glibc version"))?;
    Ok(if minor <= BOOKWORM_GLIBC_MINOR {
        "bookworm"
    } else {
        "trixie"
    })
}

/// Downloads and unpacks packages. None of their scripts run, so the host is not touched.
fn unpack(arch: Arch, suite: &str, packages: &[&str], tree: &Path) -> Result<()> {
    const MERGE_USR: &str = "cd \"$1\" && for d in bin sbin lib lib64; do \
                             mkdir -p usr/$d && ln -s usr/$d $d; done";
    eprintln!("Fetching for the {arch} guest: {}", packages.join(" "));
    Command::new("mmdebstrap")
        .args(["--quiet", "--variant=extract", "--format=directory"])
        .args(["--mode=chrootless", "--skip=check/chrootless"])
        .arg(format!("--architectures={}", arch.debian_name()))
        .arg(format!("--include={}", packages.join(",")))
        .arg(format!("--setup-hook={MERGE_USR}"))
        .arg(suite)
        .arg(tree)
        .run()
}
