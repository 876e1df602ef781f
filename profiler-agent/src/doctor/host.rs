//! What this host supports and lacks. The checks that decide are the collector's own.

use std::fs;
use std::os::unix::fs::MetadataExt;

use anyhow::Result;
use rustix::thread::CapabilitySet as Caps;

use profiler_common::runtime::Kind;
use profiler_inspect::runtime::about;

use super::{Finding, Status};
use crate::bpf::host::{self, Lack};
use crate::bpf::{self, layout};
use crate::collect::{Measure, RECORD_FREQUENCY, Scope, Settings};
use crate::worker::Worker;

/// The inode number that Linux gives the initial user namespace.
const INITIAL_USER_NAMESPACE: u64 = 0xefff_fffd;
const OLDEST_KERNEL: [u32; 3] = [5, 17, 0];

struct Capability {
    name: &'static str,
    /// Any of these will do.
    held_as: Caps,
    /// Without it.
    status: Status,
    purpose: &'static str,
}

const fn capability(
    name: &'static str,
    held_as: Caps,
    status: Status,
    purpose: &'static str,
) -> Capability {
    Capability {
        name,
        held_as,
        status,
        purpose,
    }
}

const CAPABILITIES: &[Capability] = &[
    capability(
        "CAP_BPF",
        Caps::BPF.union(Caps::SYS_ADMIN),
        Status::Failed,
        "load the BPF program",
    ),
    capability(
        "CAP_PERFMON",
        Caps::PERFMON.union(Caps::SYS_ADMIN),
        Status::Failed,
        "start timers and read stacks",
    ),
    capability(
        "CAP_SYS_PTRACE",
        Caps::SYS_PTRACE,
        Status::Warning,
        "see the mappings of other users' processes",
    ),
    capability(
        "CAP_DAC_READ_SEARCH",
        Caps::DAC_READ_SEARCH.union(Caps::DAC_OVERRIDE),
        Status::Warning,
        "read other users' programs",
    ),
    capability(
        "CAP_CHECKPOINT_RESTORE",
        Caps::CHECKPOINT_RESTORE.union(Caps::SYS_ADMIN),
        Status::Warning,
        "read programs that were deleted or replaced",
    ),
    capability(
        "CAP_SYS_NICE",
        Caps::SYS_NICE,
        Status::Warning,
        "keep up with brief programs on busy CPUs",
    ),
    capability(
        "CAP_SETUID",
        Caps::SETUID,
        Status::Warning,
        "run the worker as the user nobody",
    ),
    capability(
        "CAP_SETGID",
        Caps::SETGID,
        Status::Warning,
        "run the worker in the group nogroup",
    ),
    capability(
        "CAP_KILL",
        Caps::KILL,
        Status::Warning,
        "end a stuck worker at once",
    ),
];

pub fn examine_host(allow_unsafe_kernel: bool) -> Result<Vec<Finding>> {
    let held = rustix::thread::capabilities(None)?.effective;
    let mut findings = vec![privileges()];
    findings.extend(CAPABILITIES.iter().map(|wanted| wanted.among(held)));
    findings.extend([
        kernel(allow_unsafe_kernel),
        judge(
            "btf",
            layout::read().map(|_| "the kernel describes its types"),
        ),
        lockdown(),
        perf_event_paranoid(held),
        sample_rate(),
        pid_namespace(),
        cgroups(),
        worker(),
    ]);
    let is_hopeless = findings.iter().any(|found| found.status == Status::Failed);
    findings.extend(match is_hopeless {
        true => vec![Finding::new(
            "sampler",
            Status::Unknown,
            "not tried, because of what failed above",
        )],
        false => sampler(),
    });
    Ok(findings)
}

fn judge(check: &'static str, outcome: Result<impl Into<String>>) -> Finding {
    outcome.map_or_else(
        |error| failure(check, &error),
        |found| Finding::ok(check, found),
    )
}

fn failure(check: &'static str, error: &anyhow::Error) -> Finding {
    let whole = format!("{error:#}");
    match error.downcast_ref::<Lack>() {
        Some(lack) => {
            let cause = whole.replacen(&lack.to_string(), &lack.cause, 1);
            Finding::new(check, Status::Failed, cause).with_remedy(lack.remedy)
        }
        None => Finding::new(check, Status::Failed, whole),
    }
}

fn privileges() -> Finding {
    const CHECK: &str = "privileges";
    if fs::metadata("/proc/self/ns/user").is_ok_and(|own| own.ino() != INITIAL_USER_NAMESPACE) {
        let cause = "this process is in a user namespace, whose capabilities do not count for BPF";
        return Finding::new(CHECK, Status::Failed, cause).with_remedy(
            "Run it on the host, or in a container that is not rootless and has --userns=host",
        );
    }
    judge(
        CHECK,
        host::check_privileges().map(|()| "enough to profile"),
    )
}

impl Capability {
    fn among(&self, held: Caps) -> Finding {
        let Self { name, purpose, .. } = self;
        match held.intersects(self.held_as) {
            true => Finding::ok(name, format!("can {purpose}")),
            false => Finding::new(name, self.status, format!("cannot {purpose}"))
                .with_remedy(format!("Run as root, or grant {name}")),
        }
    }
}

fn kernel(allow_unsafe_kernel: bool) -> Finding {
    const CHECK: &str = "kernel";
    let Some(version @ [major, minor, patch]) = host::kernel_version() else {
        return Finding::new(CHECK, Status::Unknown, "its version is in no known form");
    };
    let linux = format!(
        "Linux {major}.{minor}.{patch} on {}",
        std::env::consts::ARCH
    );
    match host::check_kernel_is_safe() {
        Err(error) if allow_unsafe_kernel => Finding {
            status: Status::Warning,
            ..failure(CHECK, &error)
        },
        Err(error) => failure(CHECK, &error),
        Ok(()) if version < OLDEST_KERNEL => Finding::warning(
            CHECK,
            format!("{linux} works only if its vendor has backported bpf_loop"),
            "If the sampler fails, upgrade to Linux 5.17 or later",
        ),
        Ok(()) => Finding::ok(CHECK, linux),
    }
}

fn lockdown() -> Finding {
    match host::check_lockdown().transpose() {
        Some(mode) => judge("lockdown", mode),
        None => Finding::ok("lockdown", "none is shown in /sys/kernel/security"),
    }
}

fn sysctl(name: &str) -> Option<i64> {
    let text = fs::read_to_string(format!("/proc/sys/kernel/{name}")).ok()?;
    text.trim().parse().ok()
}

/// Debian and Ubuntu add levels above 2, at which CAP_PERFMON is no longer enough.
fn perf_event_paranoid(held: Caps) -> Finding {
    const CHECK: &str = "perf_event_paranoid";
    match sysctl(CHECK) {
        None => Finding::warning(
            CHECK,
            "this setting is missing, and so perhaps are perf events",
            "Use a kernel built with CONFIG_PERF_EVENTS",
        ),
        Some(level) if level > 2 && !held.contains(Caps::SYS_ADMIN) => Finding::warning(
            CHECK,
            format!("{level}, at which some kernels allow timers only with CAP_SYS_ADMIN"),
            "Run as root, grant CAP_SYS_ADMIN, or run `sysctl kernel.perf_event_paranoid=2`",
        ),
        Some(level) => Finding::ok(
            CHECK,
            format!("{level}, which does not restrict the profiler"),
        ),
    }
}

fn sample_rate() -> Finding {
    const CHECK: &str = "perf_event_max_sample_rate";
    match sysctl(CHECK) {
        None => Finding::new(CHECK, Status::Unknown, "this setting is missing"),
        Some(rate) if rate < RECORD_FREQUENCY.into() => Finding::warning(
            CHECK,
            format!("{rate} Hz, so `record` gets fewer samples than it asks for"),
            format!("Run `sysctl kernel.{CHECK}=100000`, or lower --frequency"),
        ),
        Some(rate) => Finding::ok(CHECK, format!("{rate} Hz")),
    }
}

fn pid_namespace() -> Finding {
    const CHECK: &str = "pid_namespace";
    match host::pid_namespace() {
        Ok(0) => Finding::ok(CHECK, "the host's, so every process is seen"),
        Ok(_) => Finding::warning(
            CHECK,
            "not the host's, so only the processes in this one and below it are seen",
            "To see them all, use --pid=host with Docker or Podman, or hostPID in Kubernetes",
        ),
        Err(error) => failure(CHECK, &error),
    }
}

fn cgroups() -> Finding {
    const CHECK: &str = "cgroups";
    let mounts = fs::read("/proc/self/mounts").unwrap_or_default();
    let mounts = String::from_utf8_lossy(&mounts);
    let has = |kind| {
        mounts
            .lines()
            .any(|line| line.split(' ').nth(2) == Some(kind))
    };
    match (has("cgroup"), has("cgroup2")) {
        (true, true) => Finding::ok(CHECK, "v1 and v2"),
        (true, false) => Finding::ok(CHECK, "v1"),
        (false, true) => Finding::ok(CHECK, "v2"),
        (false, false) => Finding::warning(
            CHECK,
            "none is mounted, so --cgroup cannot be used. Labels do not need one",
            "Run `mount -t cgroup2 none /sys/fs/cgroup`",
        ),
    }
}

fn worker() -> Finding {
    const CHECK: &str = "worker";
    match Worker::start() {
        Ok(_) => Finding::ok(CHECK, "it starts, confined by seccomp"),
        Err(error) => failure(CHECK, &error).with_remedy(
            "It needs /proc, a kernel built with CONFIG_SECCOMP_FILTER, and no rule against \
             seccomp() or against starting a process",
        ),
    }
}

fn sampler() -> Vec<Finding> {
    let loaded = bpf::load(&Settings {
        scope: Scope::Processes(Vec::new()),
        measures: vec![Measure::Cpu],
        frequency: 1,
        // With no process in scope, no stack is read.
        allow_unsafe_kernel: true,
        keeps_times: false,
        labels: Default::default(),
        debug: Default::default(),
        budgets: None,
    });
    let started = loaded.and_then(|mut loaded| loaded.sampler.start().map(|()| loaded));
    match started {
        Ok(mut loaded) => vec![
            Finding::ok("sampler", "the BPF program loads, and its timers start"),
            runtimes(&mut loaded.programs),
        ],
        Err(error) => vec![failure("sampler", &error)],
    }
}

fn runtimes(programs: &mut bpf::Programs) -> Finding {
    let titles: Vec<_> = Kind::ALL.iter().map(|&kind| about(kind).title).collect();
    match Kind::ALL
        .iter()
        .try_for_each(|&kind| programs.add(kind).map(drop))
    {
        Ok(()) => Finding::ok(
            "runtimes",
            format!("the BPF programs for {} load", titles.join(", ")),
        ),
        Err(error) => Finding {
            status: Status::Warning,
            ..failure("runtimes", &error)
        },
    }
}
