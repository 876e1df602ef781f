//! What can be measured. Each measure gives a profile of its own type.

use std::str::FromStr;

use anyhow::{Result, anyhow, bail};
use perf_event_open_sys::bindings as perf;
use profiler_common::abi::source::{self, filter};
use profiler_store::{ProfileType, Weight};
use syscalls::Sysno;

use crate::sys::PerfEvent;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Measure {
    Cpu,
    OffCpu,
    PageFaults,
    Event(ProfileType, Trigger),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Trigger {
    Counter(PerfEvent),
    /// A name, and one of [`filter`].
    Tracepoint(String, u32),
}

/// Under the names that `perf list` gives them.
const SOFTWARE: [(&[&str], u32); 8] = [
    (&["page-faults", "faults"], perf::PERF_COUNT_SW_PAGE_FAULTS),
    (&["minor-faults"], perf::PERF_COUNT_SW_PAGE_FAULTS_MIN),
    (&["major-faults"], perf::PERF_COUNT_SW_PAGE_FAULTS_MAJ),
    (
        &["context-switches", "cs"],
        perf::PERF_COUNT_SW_CONTEXT_SWITCHES,
    ),
    (&["cgroup-switches"], perf::PERF_COUNT_SW_CGROUP_SWITCHES),
    (
        &["cpu-migrations", "migrations"],
        perf::PERF_COUNT_SW_CPU_MIGRATIONS,
    ),
    (&["alignment-faults"], perf::PERF_COUNT_SW_ALIGNMENT_FAULTS),
    (&["emulation-faults"], perf::PERF_COUNT_SW_EMULATION_FAULTS),
];

/// These, the caches and the accesses are in the order of their numbers.
const HARDWARE: [&[&str]; 10] = [
    &["cycles", "cpu-cycles"],
    &["instructions"],
    &["cache-references"],
    &["cache-misses"],
    &["branches", "branch-instructions"],
    &["branch-misses"],
    &["bus-cycles"],
    &["stalled-cycles-frontend"],
    &["stalled-cycles-backend"],
    &["ref-cycles"],
];
const CACHES: [&str; 7] = [
    "l1-dcache",
    "l1-icache",
    "llc",
    "dtlb",
    "itlb",
    "branch",
    "node",
];
const ACCESSES: [[&str; 2]; 3] = [
    ["loads", "load-misses"],
    ["stores", "store-misses"],
    ["prefetches", "prefetch-misses"],
];

impl Measure {
    /// The values of `--profile`.
    pub const PROFILES: [&str; 4] = ["cpu", "off-cpu", "wall", "page-faults"];

    /// Those that one of [`Self::PROFILES`] takes.
    pub fn all_in(profile: &str) -> Vec<Self> {
        match profile {
            "off-cpu" => vec![Self::OffCpu],
            "wall" => vec![Self::Cpu, Self::OffCpu],
            "page-faults" => vec![Self::PageFaults],
            _ => vec![Self::Cpu],
        }
    }

    /// From a value of `--event`.
    pub fn of_event(text: &str) -> Result<Self> {
        let name = text.to_ascii_lowercase();
        if matches!(&*name, "cpu-clock" | "task-clock") {
            return Ok(Self::Cpu);
        }
        let trigger = match (counter_named(&name), name.split_once(':')) {
            (Some(event), _) => Trigger::Counter(event),
            (None, Some(("syscalls", call))) => system_call(call)?,
            (None, Some((group, _))) if counter_named(group).is_some() => {
                bail!("modifiers are not supported: give {group} alone")
            }
            (None, Some((_, tracepoint))) => Trigger::Tracepoint(tracepoint.into(), filter::NONE),
            (None, None) => bail!(
                "there is no such event. Give a software or hardware event as `perf list` names \
                 it (context-switches, cycles, LLC-load-misses), a raw one (r01c2), or a \
                 tracepoint (sched:sched_wakeup, syscalls:sys_enter_write)"
            ),
        };
        // `page-faults` alone is the type that counts bytes.
        let name = name.rsplit(':').next().unwrap_or_default();
        let name = name.replace("page-faults", "faults");
        let profile_type = ProfileType::new(&name, "count");
        let profile_type = profile_type.ok_or_else(|| anyhow!("there is no such tracepoint"))?;
        Ok(Self::Event(profile_type, trigger))
    }

    pub fn profile_type(&self) -> ProfileType {
        match self {
            Self::Cpu => ProfileType::CPU,
            Self::OffCpu => ProfileType::OFF_CPU,
            Self::PageFaults => ProfileType::PAGE_FAULTS,
            Self::Event(profile_type, _) => profile_type.clone(),
        }
    }

    /// The [`source`]s of its samples.
    pub fn sources(&self) -> &'static [u16] {
        match self {
            Self::Cpu => &[source::TIMER],
            Self::OffCpu => &[source::SWITCH, source::SWEEP],
            Self::PageFaults => &[source::COUNTER, source::TRACEPOINT],
            Self::Event(_, Trigger::Counter(_)) => &[source::COUNTER],
            Self::Event(_, Trigger::Tracepoint(..)) => &[source::TRACEPOINT],
        }
    }

    pub fn counter(&self) -> Option<PerfEvent> {
        match self {
            Self::PageFaults => counter_named("page-faults"),
            Self::Event(_, Trigger::Counter(event)) => Some(*event),
            _ => None,
        }
    }

    pub fn tracepoint(&self) -> Option<(&str, u32)> {
        match self {
            Self::PageFaults => Some(("mm_page_alloc", filter::LARGE_PAGES)),
            Self::Event(_, Trigger::Tracepoint(name, filter)) => Some((name, *filter)),
            _ => None,
        }
    }

    /// What so many samples come to, with this sum of the kernel's weights.
    pub fn weigh(&self, samples: u64, weight: u64) -> Weight {
        let (count, nanos) = match self {
            Self::Cpu => (samples, weight),
            // A sleep's length is not in its sample.
            Self::OffCpu => (samples, 0),
            Self::PageFaults => (weight, weight * rustix::param::page_size() as u64),
            Self::Event(..) => (weight, weight),
        };
        Weight { count, nanos }
    }

    /// What one count stands for.
    pub fn period(&self, period_nanos: u64) -> u64 {
        match self {
            Self::Cpu | Self::OffCpu => period_nanos,
            _ => self.weigh(1, 1).nanos,
        }
    }
}

fn counter_named(name: &str) -> Option<PerfEvent> {
    let software = || {
        let (_, number) = SOFTWARE.iter().find(|(names, _)| names.contains(&name))?;
        Some((perf::PERF_TYPE_SOFTWARE, u64::from(*number)))
    };
    let hardware = || {
        let number = HARDWARE.iter().position(|names| names.contains(&name))?;
        Some((perf::PERF_TYPE_HARDWARE, number as u64))
    };
    let cache = || {
        let mut caches = (0..).zip(CACHES);
        let (cache, rest) = caches.find_map(|(n, cache)| Some((n, name.strip_prefix(cache)?)))?;
        let place = (ACCESSES.as_flattened().iter())
            .position(|&it| rest.strip_prefix('-') == Some(it))? as u64;
        Some((
            perf::PERF_TYPE_HW_CACHE,
            cache | (place / 2) << 8 | (place % 2) << 16,
        ))
    };
    let raw = || {
        Some((
            perf::PERF_TYPE_RAW,
            u64::from_str_radix(name.strip_prefix('r')?, 16).ok()?,
        ))
    };
    let (kind, number) = software().or_else(hardware).or_else(cache).or_else(raw)?;
    Some(PerfEvent { kind, number })
}

/// Those tracepoints exist only in tracefs. The kernel's own two serve every call.
fn system_call(name: &str) -> Result<Trigger> {
    let found = ["sys_enter", "sys_exit"]
        .into_iter()
        .find_map(|tracepoint| {
            let call = name.strip_prefix(tracepoint)?.strip_prefix('_')?;
            // tracefs has `newfstat` for `fstat`.
            let number =
                Sysno::from_str(call).or_else(|()| Sysno::from_str(call.trim_start_matches("new")));
            let filter = filter::SYSTEM_CALL + number.ok()?.id() as u32;
            Some(Trigger::Tracepoint(tracepoint.into(), filter))
        });
    found.ok_or_else(|| anyhow!("this architecture has no such system call"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_have_the_numbers_of_perf_event_open() {
        let number = |name| {
            Measure::of_event(name)
                .unwrap()
                .counter()
                .map(|it| (it.kind, it.number))
        };
        assert_eq!(number("cs"), Some((1, 3)));
        assert_eq!(number("branch-misses"), Some((0, 5)));
        assert_eq!(number("LLC-store-misses"), Some((3, 0x1_01_02)));
        assert_eq!(number("branch-loads"), Some((3, 5)));
        assert_eq!(number("r01c2"), Some((4, 0x1c2)));
        for (name, complaint) in [
            ("cycle", "no such event"),
            ("cycles:u", "modifiers"),
            ("sched:", "no such tracepoint"),
            ("sched:a\0b", "no such tracepoint"),
            ("syscalls:sys_enter_nothing", "no such system call"),
        ] {
            let error = Measure::of_event(name).unwrap_err().to_string();
            assert!(error.contains(complaint), "{name}: {error}");
        }
    }
}
