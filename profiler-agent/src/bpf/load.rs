//! Loading the programs, and handing each stage its maps.

use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, anyhow, bail};
use aya::maps::Map;
use aya::programs::{ProgramError, RawTracePoint};
use aya::{Ebpf, EbpfLoader};
use profiler_common::abi::{Config, PID_LIMIT, scope, source};
use profiler_common::thinning::{THREAD_SLOT_BITS, Thinner};

use super::host::Lack;
use super::sampler::max_weight_nanos;
use super::sweeper::Sweeper;
use super::{BlockStore, KernelNames, Members, PerfPrograms, Programs, Sampler, host, layout};
use crate::collect::{Measure, Scope, Settings};
use crate::sys::{self, CpuTimer, Plain, SharedWords};

#[cfg(target_arch = "x86_64")]
pub(super) static OBJECT: &[u8] =
    aya::include_bytes_aligned!("../../../profiler-ebpf/objects/x86_64.o");
#[cfg(target_arch = "aarch64")]
pub(super) static OBJECT: &[u8] =
    aya::include_bytes_aligned!("../../../profiler-ebpf/objects/aarch64.o");

const MIB: u32 = 1 << 20;
const MAX_SLEEPS: u32 = 32 << 10;

pub struct Loaded {
    pub sampler: Sampler,
    pub programs: Programs,
    pub blocks: BlockStore,
    pub kernel_names: KernelNames,
    /// Present when the scope is a set of processes.
    pub members: Option<Members>,
    pub map_bytes: u64,
}

/// Loads everything. Nothing is sampled until [`Sampler::start`].
pub fn load(settings: &Settings) -> Result<Loaded> {
    host::check_privileges()?;
    if !settings.allow_unsafe_kernel {
        host::check_kernel_is_safe()?;
    }
    let unreadable = |(path, error)| anyhow!("cannot read {path}: {error}");
    let possible_cpus = aya::util::nr_cpus().map_err(unreadable)? as u32;
    let cpus = aya::util::online_cpus().map_err(unreadable)?.len() as u32;
    let config = configure(settings, cpus)?;
    let by_pid = config.scope == scope::PROCESSES;
    // More CPUs run more distinct code.
    let arena_bytes = (5 * MIB + cpus * MIB / 2).min(32 * MIB);
    let member_words = if by_pid { PID_LIMIT / 64 } else { 1 };
    let measures = &settings.measures[..];
    let (sources, follows_sleeps) = (
        settings.sources().count() as u32,
        measures.contains(&Measure::OffCpu),
    );
    let thinners = if measures == [Measure::Cpu] {
        1
    } else {
        1 << THREAD_SLOT_BITS
    };
    let level = log::max_level() as u8;
    let is_logging = log::max_level() >= log::Level::Debug;

    // aya would parse all of the kernel's types here, for relocations that Rust never emits.
    let mut ebpf = sys::without_files(EbpfLoader::new)
        .override_global("CONFIG", &Plain(config), true)
        .override_global(aya_log::LEVEL, &level, true)
        .map_max_entries("RECORDS", config.ring_bytes as u32)
        .map_max_entries("ARENA", arena_bytes / 8)
        .map_max_entries("BLOCKS", BlockStore::capacity(arena_bytes as usize) as u32)
        .map_max_entries("MEMBERS", member_words)
        .map_max_entries("SCRATCH", sources)
        .map_max_entries("COUNTERS", sources)
        .map_max_entries("THINNERS", thinners)
        .map_max_entries("SLEEPS", if follows_sleeps { MAX_SLEEPS } else { 1 })
        .map_max_entries("AYA_LOGS", if is_logging { MIB / 8 } else { 1 })
        .load(OBJECT)
        .context(refused())?;

    let perf_programs = PerfPrograms::load(&mut ebpf, measures, "native")?;
    if follows_sleeps {
        Sweeper::load(&mut ebpf)?;
        for (name, tracepoint) in [
            ("note_wakeup", "sched_wakeup"),
            ("note_return", "sched_switch"),
        ] {
            (load_raw_tracepoint(&mut ebpf, name)?.attach(tracepoint))
                .context("cannot follow the scheduler: the kernel lacks CONFIG_BPF_EVENTS")?;
        }
    }
    load_raw_tracepoint(&mut ebpf, KernelNames::PROGRAM)?;

    let timer_bytes = u64::from(cpus) * CpuTimer::RING_BYTES as u64;
    let map_bytes = ebpf.maps().map(|(_, map)| memory_of(map)).sum::<u64>() + timer_bytes;

    let members = match &settings.scope {
        Scope::Processes(pids) => Some(follow_members(&mut ebpf, pids)?),
        _ => None,
    };

    let arena = share(&ebpf, "ARENA", arena_bytes)?;
    let blocks = BlockStore::new(arena, take_map(&mut ebpf, "BLOCKS")?.try_into()?);
    let mut sampler = Sampler::new(&mut ebpf, perf_programs, possible_cpus, settings)?;
    let kernel_name = take_map(&mut ebpf, "KERNEL_NAME")?;
    let ebpf = Arc::new(Mutex::new(ebpf));
    sampler.sweeper = follows_sleeps.then(|| Sweeper::new(ebpf.clone(), config.period_nanos));
    let kernel_names = KernelNames::new(ebpf.clone(), kernel_name)?;
    Ok(Loaded {
        sampler,
        programs: Programs::new(ebpf, measures),
        blocks,
        kernel_names,
        members,
        map_bytes,
    })
}

/// `MEMBERS` must have a bit for each PID.
pub(super) fn follow_members(ebpf: &mut Ebpf, pids: &[u32]) -> Result<Members> {
    load_raw_tracepoint(ebpf, "inherit_scope")?
        .attach("sched_process_fork")
        .context("cannot follow new processes: the kernel lacks CONFIG_BPF_EVENTS")?;
    let members = Members(Arc::new(share(ebpf, "MEMBERS", PID_LIMIT / 8)?));
    members.add_trees(pids)?;
    Ok(members)
}

fn configure(settings: &Settings, cpus: u32) -> Result<Config> {
    let (scope, (cgroup_hierarchy, cgroup_id)) = match &settings.scope {
        Scope::Machine => (scope::MACHINE, (0, 0)),
        Scope::Processes(_) => (scope::PROCESSES, (0, 0)),
        Scope::Cgroup(directory) => (scope::CGROUP, super::scope::identify_cgroup(directory)?),
    };
    let period_nanos = settings.period_nanos();
    // Shedding may slow the timers to 1 Hz. The sampler holds weights to the period in force.
    let max_weight_nanos =
        max_weight_nanos(settings.budgets.map_or(period_nanos, |_| 1_000_000_000));
    // Room for 30 ms of misses with 64 KiB of stack each.
    let ring_bytes = u64::from(cpus) * u64::from(settings.frequency) * 2048;
    // Events come in bursts, and most of all in new processes.
    let ring_bytes = match settings.measures[..] {
        [Measure::Cpu] => ring_bytes,
        _ => (4 * ring_bytes).max(4 * u64::from(MIB)),
    };
    let mut slots = [0; source::COUNT];
    for (slot, (source, _)) in (0..).zip(settings.sources()) {
        slots[usize::from(source)] = slot;
    }
    let tracepoint = settings.measures.iter().find_map(Measure::tracepoint);
    Ok(Config {
        period_nanos,
        max_weight_nanos,
        address_mask: host::address_mask(),
        ring_bytes: ring_bytes
            .next_power_of_two()
            .clamp(MIB.into(), (32 * MIB).into()),
        cgroup_id,
        cgroup_hierarchy,
        scope,
        pid_namespace: host::pid_namespace()?,
        budget: Thinner::budget(settings.frequency),
        tracepoint_filter: tracepoint.map_or(0, |(_, filter)| filter),
        slots,
        layout: layout::read()?,
    })
}

pub(super) fn refused() -> Lack {
    Lack::new(
        "the kernel refused the BPF program",
        "It needs Linux 5.17 or later with CONFIG_BPF_SYSCALL, and root in the host's user \
         namespace, with no seccomp or LSM rule against bpf()",
    )
}

/// The verifier's log runs to thousands of lines, so it is kept for debugging.
pub(super) fn explain(error: ProgramError) -> anyhow::Error {
    let ProgramError::LoadError {
        io_error,
        verifier_log,
    } = error
    else {
        return anyhow!(error).context(refused());
    };
    log::debug!("{verifier_log}");
    if let Err(lockdown) = host::check_lockdown() {
        return lockdown;
    }
    let log = verifier_log.to_string();
    let is_summary = |line: &&str| {
        ["processed ", "stack depth", "subprog ", "verification time"]
            .iter()
            .any(|start| line.starts_with(start))
    };
    let cause = log
        .lines()
        .rfind(|line| !line.is_empty() && !is_summary(line))
        .unwrap_or_default();
    anyhow!("{cause} ({io_error}). PROFILER_LOG=debug shows the whole log").context(refused())
}

pub(super) fn program<'a>(
    ebpf: &'a mut Ebpf,
    name: &str,
) -> Result<&'a mut aya::programs::Program> {
    ebpf.program_mut(name)
        .with_context(|| format!("the BPF object has no program {name}"))
}

pub(super) fn load_raw_tracepoint<'a>(
    ebpf: &'a mut Ebpf,
    name: &str,
) -> Result<&'a mut RawTracePoint> {
    let program = <&mut RawTracePoint>::try_from(program(ebpf, name)?)?;
    program.load().map_err(explain)?;
    Ok(program)
}

pub(super) fn take_map(ebpf: &mut Ebpf, name: &str) -> Result<Map> {
    ebpf.take_map(name)
        .with_context(|| format!("the BPF object has no map {name}"))
}

/// The map stays in `ebpf`, since programs that are loaded later need its descriptor.
fn share(ebpf: &Ebpf, name: &str, bytes: u32) -> Result<SharedWords> {
    let Some(Map::Array(data)) = ebpf.map(name) else {
        bail!("the BPF object has no array {name}");
    };
    SharedWords::map(data.fd().as_fd(), bytes as usize).context("cannot map a BPF array")
}

fn memory_of(map: &Map) -> u64 {
    match map {
        Map::Array(data) | Map::PerCpuArray(data) | Map::HashMap(data) | Map::RingBuf(data) => {
            crate::process::procfs::locked_bytes(data.fd().as_fd()).unwrap_or(0)
        }
        _ => 0,
    }
}
