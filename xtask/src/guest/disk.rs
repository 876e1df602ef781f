//! Turns folders into the images that a guest boots from.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};
use fs_err as fs;

use crate::command::{CommandExt, copy_into};
use crate::{install, paths};

/// The images are sparse, so room to spare costs nothing.
const DISK_BYTES: u64 = 4 << 30;

const MODULES: [&str; 4] = ["virtio_pci", "virtio_blk", "virtio_console", "overlay"];

pub fn blank(image: &Path) -> Result<()> {
    Ok(fs::File::create(image)?.set_len(DISK_BYTES)?)
}

/// A file system with the contents of `tree`, all owned by root.
pub fn ext4(tree: &Path, image: &Path) -> Result<()> {
    blank(image)?;
    install::tool("fakeroot")?
        .args(["mke2fs", "-q", "-t", "ext4", "-m", "0"])
        // The second is a default of newer hosts that Linux 5.10 cannot mount.
        .args(["-O", "^has_journal,^metadata_csum_seed", "-d"])
        .args([tree, image])
        .run()
}

/// The kernel's image in a tree from `Kernel::tree`, and its release.
pub fn find_kernel(tree: &Path) -> Result<(PathBuf, String)> {
    for entry in fs::read_dir(tree.join("boot"))? {
        let entry = entry?;
        if let Some(release) = entry.file_name().to_string_lossy().strip_prefix("vmlinuz-") {
            return Ok((entry.path(), release.to_owned()));
        }
    }
    bail!(
        "no kernel in {}: delete it to fetch it again",
        tree.display()
    )
}

/// An initramfs that mounts the disks and runs the shell script `job`.
pub fn initramfs(kernel_tree: &Path, release: &str, job: &str, image: &Path) -> Result<()> {
    let scratch = paths::scratch()?;
    let tree = scratch.path();
    copy_into(&tree.join("bin"), &[kernel_tree.join("bin/busybox")])?;
    fs::write(tree.join("job"), job)?;
    fs::write(tree.join("supervise"), include_str!("supervise.sh"))?;
    fs::write(tree.join("init"), include_str!("init.sh"))?;
    fs::set_permissions(tree.join("init"), PermissionsExt::from_mode(0o755))?;

    fs::create_dir(tree.join("modules"))?;
    for (order, module) in modules(kernel_tree, release)?.iter().enumerate() {
        let name = module
            .file_name()
            .context("a module has no name")?
            .display();
        fs::copy(module, tree.join(format!("modules/{order:02}-{name}")))?;
    }

    Command::new("sh")
        .args(["-c", "find . | cpio --quiet -o -H newc -R 0:0 -O \"$0\""])
        .arg(image)
        .current_dir(tree)
        .run()
}

/// The files of [`MODULES`] and their dependencies, in the order in which they load.
fn modules(kernel_tree: &Path, release: &str) -> Result<Vec<PathBuf>> {
    let index = kernel_tree.join(format!("lib/modules/{release}/modules.dep.bin"));
    if !index.exists() {
        let mut depmod = install::tool("depmod")?;
        depmod.arg("-b").arg(kernel_tree).arg(release).run()?;
    }
    let plan = install::tool("modprobe")?
        .args(["--show-depends", "--all", "--config=/dev/null"])
        .args(["--set-version", release, "--dirname"])
        .arg(kernel_tree)
        .args(MODULES)
        .read()?;
    let mut files = Vec::new();
    for file in plan.lines().filter_map(|line| line.strip_prefix("insmod ")) {
        let file = PathBuf::from(file.trim_end());
        if !files.contains(&file) {
            files.push(file);
        }
    }
    Ok(files)
}
