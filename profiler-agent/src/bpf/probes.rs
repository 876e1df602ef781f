//! The program that counts calls, and its probes. Each probe is set for one process only.

use std::collections::HashSet;
use std::ffi::CString;
use std::io;
use std::num::NonZeroU32;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use anyhow::{Context, Result, anyhow};
use aya::maps::{Array, HashMap, Map, MapData};
use aya::programs::uprobe::{UProbeAttachLocation, UProbeAttachPoint, UProbeScope};
use aya::programs::{ProgramError, UProbe};
use aya::{Ebpf, EbpfLoader};
use aya_obj::Object;
use bytemuck::Zeroable;
use profiler_common::abi::trace::{Bucket, Node, TracedProcess, TracedThread, total};
use profiler_common::abi::{Config, PID_LIMIT};

use super::host::Lack;
use super::load::{OBJECT, explain, follow_members, program, refused, take_map};
use super::{Members, host, layout};
use crate::sys::{self, Plain};

const PROGRAM: &str = "trace_call";
const MAX_PROCESSES: u32 = 16 << 10;
const MAX_THREADS: u32 = 64 << 10;
const MAX_FRAMES: u32 = 128 << 10;
const MAX_LANDINGS: u32 = 16 << 10;
const MAX_BUCKETS: u32 = 128 << 10;
/// The kernel's own code for "not supported".
const ENOTSUPP: i32 = 524;

/// An offset in a file, and a [`Cookie`](profiler_common::abi::trace::Cookie).
pub type Point = (u64, u64);

/// Probes stay until this is dropped, which waits for the kernel's readers of them.
pub type Link = Box<dyn Send>;

pub struct Probes {
    ebpf: Ebpf,
    /// Present if the kernel can set and remove many probes at once.
    for_sets: Option<OwnedFd>,
    processes: HashMap<MapData, u32, Plain<TracedProcess>>,
    threads: HashMap<MapData, u64, Plain<TracedThread>>,
    landings: HashMap<MapData, Plain<[u64; 2]>, u8>,
}

#[derive(Default)]
pub struct Attached {
    pub links: Vec<Link>,
    /// The points whose instructions the kernel cannot probe.
    pub refused: Vec<Point>,
}

pub struct Tallies {
    pub nodes: foldhash::HashMap<u64, Node>,
    pub buckets: Vec<Bucket>,
    pub lost_calls: u64,
}

impl Probes {
    /// Also returns the members: `pids`, and their descendants from now on.
    pub fn load(pids: &[u32]) -> Result<(Self, Members)> {
        host::check_privileges()?;
        std::fs::metadata("/sys/bus/event_source/devices/uprobe").context(Lack::new(
            "this kernel cannot probe programs",
            "Use one built with CONFIG_UPROBE_EVENTS, and have /sys mounted",
        ))?;
        let config = Config {
            address_mask: host::address_mask(),
            pid_namespace: host::pid_namespace()?,
            layout: layout::read()?,
            ..Config::zeroed()
        };
        let mut ebpf = sys::without_files(EbpfLoader::new)
            .override_global("CONFIG", &Plain(config), true)
            .map_max_entries("MEMBERS", PID_LIMIT / 64)
            .map_max_entries("TRACED", MAX_PROCESSES)
            .map_max_entries("THREADS", MAX_THREADS)
            .map_max_entries("FRAMES", MAX_FRAMES)
            .map_max_entries("LANDINGS", MAX_LANDINGS)
            .map_max_entries("NODES", Node::LIMIT)
            .map_max_entries("BUCKETS", MAX_BUCKETS)
            .map_max_entries("TRACE_TOTALS", total::COUNT)
            .load(OBJECT)
            .context(refused())?;
        let members = follow_members(&mut ebpf, pids)?;

        let for_sets = load_for_sets(&ebpf).inspect_err(|error| log::debug!("{error:#}"));
        let for_sets = for_sets.ok().filter(has_sound_sets);
        if for_sets.is_none() {
            single(&mut ebpf)?.load().map_err(explain)?;
        }
        let probes = Self {
            for_sets,
            processes: take_map(&mut ebpf, "TRACED")?.try_into()?,
            threads: take_map(&mut ebpf, "THREADS")?.try_into()?,
            landings: take_map(&mut ebpf, "LANDINGS")?.try_into()?,
            ebpf,
        };
        Ok((probes, members))
    }

    /// If not, the kernel takes tens of milliseconds to remove each probe, one after another.
    pub fn has_sets(&self) -> bool {
        self.for_sets.is_some()
    }

    pub fn attach(
        &mut self,
        file: BorrowedFd,
        pid: NonZeroU32,
        points: &[Point],
    ) -> io::Result<Attached> {
        let path = format!("/proc/self/fd/{}", file.as_raw_fd());
        let mut attached = Attached::default();
        let mut left = Vec::from_iter(points.chunks(if self.has_sets() { usize::MAX } else { 1 }));
        while let Some(points) = left.pop() {
            match self.link(&path, pid, points) {
                Ok(link) => attached.links.push(link),
                Err(error) if !is_refusal(&error) => return Err(error),
                Err(_) if points.len() == 1 => attached.refused.extend(points),
                Err(_) => left.extend(points.chunks(points.len().div_ceil(2))),
            }
        }
        Ok(attached)
    }

    fn link(&mut self, path: &str, pid: NonZeroU32, points: &[Point]) -> io::Result<Link> {
        if let Some(program) = &self.for_sets {
            let link = sys::attach_probe_set(program.as_fd(), &CString::new(path)?, pid, points)?;
            return Ok(Box::new(link));
        }
        let point = UProbeAttachPoint {
            location: UProbeAttachLocation::AbsoluteOffset(points[0].0),
            cookie: Some(points[0].1),
        };
        let program = single(&mut self.ebpf).map_err(io::Error::other)?;
        let id = program.attach(point, path, UProbeScope::OneProcess(pid));
        match id.and_then(|id| program.take_link(id)) {
            Ok(link) => Ok(Box::new(link)),
            Err(ProgramError::SyscallError(error)) => Err(error.io_error),
            Err(error) => Err(io::Error::other(error)),
        }
    }

    /// Calls are counted from this moment.
    pub fn admit(&mut self, pid: u32, process: TracedProcess) -> Result<()> {
        (self.processes.insert(pid, Plain(process), 0))
            .with_context(|| format!("more than {MAX_PROCESSES} processes run at once"))
    }

    pub fn dismiss(&mut self, pid: u32) {
        let _ = self.processes.remove(&pid);
    }

    pub fn forget_thread(&mut self, task: u32) {
        let _ = self.threads.remove(&task.into());
    }

    /// Has the program ask again for a probe at this return address.
    pub fn forget_landing(&mut self, image: u32, address: u64) {
        let _ = self.landings.remove(&Plain([image.into(), address]));
    }

    /// The state of a stopped thread, if it has asked to be held.
    pub fn held(&self, task: u32) -> Option<TracedThread> {
        let Plain(thread) = self.threads.get(&task.into(), 0).ok()?;
        (thread.hold_since_nanos != 0).then_some(thread)
    }

    /// Takes the time for which the thread was held out of its durations.
    pub fn end_hold(&mut self, task: u32, mut thread: TracedThread) {
        thread.held_nanos += sys::monotonic_nanos().saturating_sub(thread.hold_since_nanos);
        thread.hold_since_nanos = 0;
        let _ = self.threads.insert(u64::from(task), Plain(thread), 0);
    }

    /// It can be called once.
    pub fn take_tallies(&mut self) -> Result<Tallies> {
        let mut map = |name| take_map(&mut self.ebpf, name);
        let nodes = HashMap::<_, u64, Plain<Node>>::try_from(map("NODES")?)?;
        let buckets = HashMap::<_, u64, Plain<Bucket>>::try_from(map("BUCKETS")?)?;
        let totals = Array::<_, u64>::try_from(map("TRACE_TOTALS")?)?;
        let nodes = nodes
            .iter()
            .map(|entry| entry.map(|(key, node)| (key, node.0)));
        let buckets = buckets
            .iter()
            .map(|entry| entry.map(|(_, bucket)| bucket.0));
        Ok(Tallies {
            nodes: nodes.collect::<Result<_, _>>()?,
            buckets: buckets.collect::<Result<_, _>>()?,
            lost_calls: totals.get(&total::LOST_CALLS, 0)?,
        })
    }
}

fn single(ebpf: &mut Ebpf) -> Result<&mut UProbe> {
    Ok(program(ebpf, PROGRAM)?.try_into()?)
}

fn is_refusal(error: &io::Error) -> bool {
    matches!(
        error.raw_os_error(),
        Some(ENOTSUPP | libc::EOPNOTSUPP | libc::ENOEXEC | libc::EINVAL)
    )
}

/// Links the program anew, with the maps that aya has made.
fn load_for_sets(ebpf: &Ebpf) -> Result<OwnedFd> {
    let mut object = Object::parse(OBJECT)?;
    let features = aya::features().btf().context("the kernel takes no BTF")?;
    let types = object.fixup_and_sanitize_btf(features)?;
    let types = types.context("the BPF object has no BTF")?.to_bytes();
    let definitions = std::mem::take(&mut object.maps);
    let maps = definitions
        .iter()
        .map(|(name, definition)| match ebpf.map(name) {
            Some(
                Map::Array(data)
                | Map::PerCpuArray(data)
                | Map::HashMap(data)
                | Map::LruHashMap(data)
                | Map::RingBuf(data),
            ) => (&**name, data.fd().as_fd().as_raw_fd(), definition),
            // Only other programs use it.
            _ => (&**name, -1, definition),
        });
    let code: HashSet<_> = object
        .functions
        .keys()
        .map(|&(section, _)| section)
        .collect();
    object.relocate_maps(maps, &code)?;
    object.relocate_calls(&code)?;
    let program = object
        .programs
        .get(PROGRAM)
        .ok_or_else(|| anyhow!("no program {PROGRAM}"))?;
    let function = &object.functions[&program.function_key()];
    sys::load_for_probe_sets(function, &types, &program.license)
        .context("cannot load for sets of probes")
}

/// Sets came with Linux 6.6, but at first saw only one thread of a process. The mended kernels are
/// those that check the PID before the path. A folder can have no probe, so none is set.
fn has_sound_sets(program: &OwnedFd) -> bool {
    let error = |pid| {
        sys::attach_probe_set(program.as_fd(), c"/", pid, &[(0, 0)])
            .err()?
            .raw_os_error()
    };
    NonZeroU32::new(std::process::id()).and_then(error) == Some(libc::EBADF)
        && error(NonZeroU32::MAX) == Some(libc::EINVAL)
}
