//! Runs a command as root in an emulated machine that has no network.

mod debian;
mod disk;

use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use clap::Args;
use fs_err as fs;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

pub use self::debian::{Kernel, Root};
use crate::arch::Arch;
use crate::command::{CommandExt, copy_into};
use crate::{install, paths};

/// Where a guest finds the files given to it. It is on the guest's `PATH`.
pub const PAYLOAD: &str = "/payload";

#[derive(Args, Clone, Copy)]
pub struct Settings {
    /// The release of Debian's kernel
    #[arg(long, value_enum, default_value_t)]
    pub kernel: Kernel,
    /// How long the guest may print nothing before it counts as hung
    #[arg(long, default_value_t = Settings::default().timeout)]
    pub timeout: humantime::Duration,
    /// Emulate the CPUs by turns. In parallel, QEMU 7.2 can go on running code that has been rewritten
    #[arg(long)]
    pub by_turns: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            kernel: Kernel::default(),
            timeout: std::time::Duration::from_secs(5 * 60).into(),
            by_turns: false,
        }
    }
}

pub struct Guest {
    pub arch: Arch,
    pub root: Root,
    pub settings: Settings,
    /// Files and folders to copy into [`PAYLOAD`].
    pub payload: Vec<PathBuf>,
}

/// The folder on the host for what a guest leaves in `$PROFILER_TEST_OUT`.
pub fn out_dir(arch: Arch) -> PathBuf {
    paths::target().join(format!("guest/{arch}/out"))
}

impl Guest {
    /// Boots, streams the command's output, and fails unless the command succeeds. Whether it
    /// does or not, its files are added to `out`.
    pub fn run(&self, command: &[impl AsRef<str>], out: &Path) -> Result<()> {
        self.install_tools()?;
        let scratch = paths::scratch()?;
        let folder = scratch.path();
        let job = shlex::try_join(command.iter().map(AsRef::as_ref))?;
        self.prepare_boot(&job, folder)?;

        let ending = self.emulate(folder)?;

        // A disk that the guest never wrote to is an empty archive.
        Command::new("tar")
            .args([
                "--extract",
                "--no-same-owner",
                "--touch",
                "--file=results.tar",
            ])
            .current_dir(folder)
            .run()?;
        let console = std::fs::read(folder.join("console")).unwrap_or_default();
        let console = String::from_utf8_lossy(&console);
        let arch = self.arch;
        let status = std::fs::read_to_string(folder.join("status"))
            .ok()
            .with_context(|| format!("the {arch} guest {ending}. Its console:\n{console}"))?;
        copy_into(out, &[folder.join("out/.")])?;
        let status = status.trim_end();
        ensure!(
            status == "0",
            "`{job}` ended with status {status} in the {arch} guest. Its console:\n{console}"
        );
        Ok(())
    }

    /// Relays the guest's output until it stops or falls silent. Returns what to say of that if
    /// the guest has left no exit status.
    fn emulate(&self, folder: &Path) -> Result<String> {
        let mut qemu = self.qemu(folder).start()?;
        let mut output = qemu.stdout.take().expect("it is piped");
        let timeout = PollTimeout::try_from(*self.settings.timeout)?;
        let mut buffer = [0; 4096];
        while poll(
            &mut [PollFd::new(output.as_fd(), PollFlags::POLLIN)],
            timeout,
        )? > 0
        {
            let length = output.read(&mut buffer)?;
            if length == 0 {
                let status = qemu.wait()?;
                return Ok(format!(
                    "stopped before its command ended (QEMU's {status})"
                ));
            }
            io::stdout().write_all(&buffer[..length])?;
            io::stdout().flush()?;
        }
        Ok(format!("printed nothing for {}", self.settings.timeout))
    }

    fn install_tools(&self) -> Result<()> {
        install::packages(&[
            match self.arch {
                Arch::X86_64 => "qemu-system-x86",
                Arch::Aarch64 => "qemu-system-arm",
            },
            "cpio",
            "debian-archive-keyring",
            "e2fsprogs",
            "fakeroot",
            "gpg",
            "kmod",
            "mmdebstrap",
        ])
    }

    /// Fills `folder` with the files that [`Self::qemu`] names.
    fn prepare_boot(&self, job: &str, folder: &Path) -> Result<()> {
        let kernel_tree = self.settings.kernel.tree(self.arch)?;
        let (kernel, release) = disk::find_kernel(&kernel_tree)?;
        fs::os::unix::fs::symlink(kernel, folder.join("kernel"))?;
        fs::os::unix::fs::symlink(self.root.image(self.arch)?, folder.join("root.ext4"))?;
        disk::initramfs(&kernel_tree, &release, job, &folder.join("initramfs"))?;
        copy_into(&folder.join("payload"), &self.payload)?;
        disk::ext4(&folder.join("payload"), &folder.join("payload.ext4"))?;
        disk::blank(&folder.join("results.tar"))
    }

    fn qemu(&self, folder: &Path) -> Command {
        let (machine, cpu, kernel_flags) = match self.arch {
            // Without the last two flags, a busy host makes the guest give up its vDSO clock, or
            // panic as it boots because its timer seems dead.
            Arch::X86_64 => ("q35", "max", "console=ttyS0 tsc=reliable no_timer_check"),
            // The architected algorithm for signing pointers is very slow to emulate.
            Arch::Aarch64 => ("virt", "max,pauth-impdef=on", "console=ttyAMA0"),
        };
        let accelerator = match self.settings.by_turns {
            true => "tcg,thread=single",
            false => "tcg",
        };
        let mut qemu = Command::new(format!("qemu-system-{}", self.arch));
        qemu.args(["-machine", machine, "-cpu", cpu, "-accel", accelerator])
            .args(["-smp", "2", "-m", "3G", "-no-reboot"])
            .args(["-nodefaults", "-nic", "none", "-display", "none"])
            .args(["-kernel", "kernel", "-initrd", "initramfs", "-append"])
            .arg(format!(
                "{kernel_flags} quiet oops=panic panic=-1 cryptomgr.notests"
            ))
            .args(["-serial", "file:console"])
            .args(["-chardev", "file,id=output,path=/dev/stdout"])
            .args(["-device", "virtio-serial-pci"])
            .args(["-device", "virtserialport,chardev=output"]);
        for disk in ["root.ext4,snapshot=on", "payload.ext4", "results.tar"] {
            let options = format!("if=virtio,format=raw,cache=unsafe,file={disk}");
            qemu.args(["-drive", &options]);
        }
        qemu.current_dir(folder)
            .stdin(Stdio::null())
            .stdout(Stdio::piped());
        qemu
    }
}
