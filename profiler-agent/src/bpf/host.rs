//! Whether this host can be profiled, said before the kernel says it less clearly.

use std::fs;
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result, bail, ensure};
use rustix::thread::CapabilitySet;

/// The inode number that Linux gives the initial PID namespace.
const INITIAL_PID_NAMESPACE: u64 = 0xefff_fffc;

/// Something that the host lacks. `doctor` shows the two parts apart.
#[derive(Debug, thiserror::Error)]
#[error("{cause}. {remedy}")]
pub struct Lack {
    pub cause: String,
    pub remedy: &'static str,
}

impl Lack {
    pub(super) fn new(cause: impl Into<String>, remedy: &'static str) -> Self {
        let cause = cause.into();
        Self { cause, remedy }
    }
}

pub fn check_privileges() -> Result<()> {
    let held = rustix::thread::capabilities(None)?.effective;
    ensure!(
        held.contains(CapabilitySet::SYS_ADMIN)
            || held.contains(CapabilitySet::BPF | CapabilitySet::PERFMON),
        Lack::new(
            "profiling needs privileges that this process lacks",
            "Run it as root, with sudo. In a container, grant CAP_BPF and CAP_PERFMON, and to read \
             other users' programs also CAP_SYS_PTRACE, CAP_DAC_READ_SEARCH and \
             CAP_CHECKPOINT_RESTORE"
        )
    );
    Ok(())
}

/// The kernel's lockdown mode, if it shows one.
pub fn check_lockdown() -> Result<Option<String>> {
    let modes = fs::read_to_string("/sys/kernel/security/lockdown").unwrap_or_default();
    let mode = modes.split(['[', ']']).nth(1);
    ensure!(
        mode != Some("confidentiality"),
        Lack::new(
            "the kernel's lockdown forbids profiling",
            "Boot with lockdown=integrity"
        )
    );
    Ok(mode.map(String::from))
}

/// The agent's PID namespace, or zero for the initial one.
pub fn pid_namespace() -> Result<u32> {
    let own = std::process::id().to_string();
    ensure!(
        fs::read_link("/proc/self").is_ok_and(|pid| pid.as_os_str() == own.as_str()),
        Lack::new(
            "/proc is missing, or belongs to another PID namespace",
            "Mount this one's, as `unshare --mount-proc` does"
        )
    );
    match fs::metadata("/proc/self/ns/pid") {
        Ok(namespace) if namespace.ino() != INITIAL_PID_NAMESPACE => Ok(namespace.ino() as u32),
        Err(error) if error.kind() != std::io::ErrorKind::NotFound => {
            Err(error).context("cannot read /proc/self/ns/pid")
        }
        _ => Ok(0),
    }
}

/// The bits of a return address that are not its signature.
pub fn address_mask() -> u64 {
    if !cfg!(target_arch = "aarch64") {
        return u64::MAX;
    }
    // This string is on the first stack, at the top of the address space. A signature lies above.
    u64::MAX
        >> rustix::param::linux_execfn()
            .as_ptr()
            .addr()
            .leading_zeros()
}

pub fn kernel_version() -> Option<[u32; 3]> {
    let uname = rustix::system::uname();
    let signature = fs::read_to_string("/proc/version_signature").unwrap_or_default();
    let (release, build) = (
        uname.release().to_string_lossy(),
        uname.version().to_string_lossy(),
    );
    true_version(&release, &build, &signature)
}

/// Refuses the kernels that can hang when user memory is read from an interrupt.
pub fn check_kernel_is_safe() -> Result<()> {
    if let Some(version @ [major, minor, patch]) = kernel_version()
        && can_freeze(version)
    {
        bail!(Lack::new(
            format!("Linux {major}.{minor}.{patch} can freeze when a profiler reads a stack"),
            "Upgrade to 6.1.36, 6.3.10 or 6.4 and later. If your vendor has backported the fix to \
             copy_from_user_nofault, pass --allow-unsafe-kernel"
        ));
    }
    Ok(())
}

/// Debian and Ubuntu keep the patch level in `release` at zero, and give the real one elsewhere.
fn true_version(release: &str, build: &str, signature: &str) -> Option<[u32; 3]> {
    let package = build
        .split_once(" Debian ")
        .and_then(|(_, rest)| rest.split(' ').next());
    let debian = package.and_then(|package| package.rsplit(':').next());
    let ubuntu = signature.split_whitespace().nth(2);
    let parse = |text: &str| {
        let mut numbers = text.split(|c: char| !c.is_ascii_digit()).map(str::parse);
        Some([
            numbers.next()?.ok()?,
            numbers.next()?.ok()?,
            numbers.next()?.ok()?,
        ])
    };
    debian.or(ubuntu).and_then(parse).or_else(|| parse(release))
}

fn can_freeze(version: [u32; 3]) -> bool {
    ([5, 19, 0]..[6, 1, 36]).contains(&version) || ([6, 2, 0]..[6, 3, 10]).contains(&version)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kernels_are_judged_by_their_true_patch_level() {
        let cases = [
            (
                "6.1.0-9-amd64",
                "#1 SMP Debian 6.1.27-1 (2023-05-08)",
                "",
                true,
            ),
            (
                "6.1.0-10-amd64",
                "#1 SMP Debian 6.1.38-2 (2023-07-27)",
                "",
                false,
            ),
            (
                "6.1.0-rpi7-rpi-v8",
                "#1 SMP Debian 1:6.1.63-1+rpt1",
                "",
                false,
            ),
            (
                "6.2.0-39-generic",
                "#40-Ubuntu SMP",
                "Ubuntu 6.2.0-39.40-generic 6.2.16",
                true,
            ),
            (
                "6.8.0-31-generic",
                "#31-Ubuntu SMP",
                "Ubuntu 6.8.0-31.31-generic 6.8.1",
                false,
            ),
            ("6.1.34-56.100.amzn2023.x86_64", "#1 SMP", "", true),
            ("6.1.38-59.109.amzn2023.x86_64", "#1 SMP", "", false),
            ("5.14.0-427.13.1.el9_4.x86_64", "#1 SMP", "", false),
            ("6.3.9-arch1-1", "#1 SMP", "", true),
            ("6.3.10-200.fc38.x86_64", "#1 SMP", "", false),
        ];
        for (release, build, signature, freezes) in cases {
            let version = true_version(release, build, signature).unwrap();
            assert_eq!(can_freeze(version), freezes, "{release}");
        }
    }
}
