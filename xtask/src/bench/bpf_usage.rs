//! The BPF programs and maps that belong to some processes, and what they cost.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::time::Duration;

use anyhow::{Context, Result};
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::libc;

use super::meter::field;

// From linux/bpf.h.
const MAP_LOOKUP_ELEM: i32 = 1;
const MAP_GET_NEXT_KEY: i32 = 4;
const PROG_LOAD: i32 = 5;
const PROG_GET_FD_BY_ID: i32 = 13;
const MAP_GET_FD_BY_ID: i32 = 14;
const OBJ_GET_INFO_BY_FD: i32 = 15;
const ENABLE_STATS: i32 = 32;
const STATS_RUN_TIME: u32 = 0;
const MAPS_OF_MAPS: [u64; 2] = [12, 13];
const MAX_USED_MAPS: usize = 64;

/// The kernel times BPF programs for as long as this exists.
pub struct RunTimeStats {
    _descriptor: OwnedFd,
}

impl RunTimeStats {
    pub fn enable() -> Result<Self> {
        let descriptor = open(ENABLE_STATS, STATS_RUN_TIME).context("cannot time BPF programs")?;
        fcntl(&descriptor, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
        Ok(Self {
            _descriptor: descriptor,
        })
    }
}

/// Holds every program seen, so that its counters can be read after its owner has exited.
#[derive(Default)]
pub struct Programs(HashMap<u32, OwnedFd>);

impl Programs {
    /// Notes the programs that `pids` hold now. Returns the bytes in the maps that they hold:
    /// directly, through a program, or inside another map.
    pub fn observe(&mut self, pids: &[u32]) -> Result<u64> {
        let mut maps = Vec::new();
        for info in pids.iter().flat_map(|&pid| bpf_descriptors(pid)) {
            maps.extend(field(&info, "map_id").map(|id| id as u32));
            // A link names its program too. Either may be gone by now.
            if let Some(id) = field(&info, "prog_id")
                && let Ok(program) = open(PROG_GET_FD_BY_ID, id as u32)
            {
                maps.extend(used_maps(&program)?);
                self.0.insert(id as u32, program);
            }
        }

        let mut seen = HashSet::new();
        let mut bytes = 0;
        while let Some(id) = maps.pop() {
            if seen.insert(id)
                && let Ok(map) = open(MAP_GET_FD_BY_ID, id)
            {
                bytes += own_field(&map, "memlock")?;
                if MAPS_OF_MAPS.contains(&own_field(&map, "map_type")?) {
                    maps.extend(inner_maps(&map)?);
                }
            }
        }
        Ok(bytes)
    }

    pub fn run_time(&self) -> Result<Duration> {
        let times = self.0.values().map(|fd| own_field(fd, "run_time_ns"));
        Ok(Duration::from_nanos(times.sum::<Result<u64>>()?))
    }
}

/// The `fdinfo` of each BPF descriptor that `pid` has open.
fn bpf_descriptors(pid: u32) -> impl Iterator<Item = String> {
    let entries = fs::read_dir(format!("/proc/{pid}/fd"));
    entries.into_iter().flatten().filter_map(move |entry| {
        let entry = entry.ok()?;
        let kind = fs::read_link(entry.path()).ok()?;
        kind.to_str()?.strip_prefix("anon_inode:bpf")?;
        fs::read_to_string(format!(
            "/proc/{pid}/fdinfo/{}",
            entry.file_name().display()
        ))
        .ok()
    })
}

pub fn own_field(fd: &OwnedFd, name: &str) -> Result<u64> {
    let info = fs_err::read_to_string(format!("/proc/self/fdinfo/{}", fd.as_raw_fd()))?;
    field(&info, name).with_context(|| format!("this kernel does not report {name}"))
}

/// A program for a perf event that returns zero.
pub fn load_empty_program() -> io::Result<OwnedFd> {
    const TYPE_PERF_EVENT: u64 = 7;
    // r0 = 0; exit
    let code: [u64; 2] = [0xb7, 0x95];
    let kind_and_length = TYPE_PERF_EVENT | (code.len() as u64) << 32;
    let mut request = [
        kind_and_length,
        code.as_ptr() as u64,
        c"MIT".as_ptr() as u64,
    ];
    // SAFETY: both pointers outlive the call, which returns a descriptor that nothing else owns.
    unsafe { bpf(PROG_LOAD, &mut request).map(|fd| OwnedFd::from_raw_fd(fd)) }
}

fn used_maps(program: &OwnedFd) -> io::Result<Vec<u32>> {
    /// The start of `struct bpf_prog_info`.
    #[repr(C)]
    struct Info {
        before: [u32; 13],
        nr_map_ids: u32,
        map_ids: *mut u32,
    }
    #[repr(C)]
    struct Request {
        fd: i32,
        info_len: u32,
        info: *mut Info,
    }
    let mut ids = vec![0; MAX_USED_MAPS];
    let mut info = Info {
        before: [0; 13],
        nr_map_ids: MAX_USED_MAPS as u32,
        map_ids: ids.as_mut_ptr(),
    };
    let mut request = Request {
        fd: program.as_raw_fd(),
        info_len: size_of::<Info>() as u32,
        info: &raw mut info,
    };
    // SAFETY: `info` and `ids` outlive the call and have the stated sizes. The other buffers that
    // `info` could name have a length of zero.
    unsafe { bpf(OBJ_GET_INFO_BY_FD, &mut request) }?;
    ids.truncate(info.nr_map_ids as usize);
    Ok(ids)
}

fn inner_maps(outer: &OwnedFd) -> Result<Vec<u32>> {
    let element = |command, key: *const u8, out: *mut u8| {
        let mut request = [outer.as_raw_fd() as u64, key as u64, out as u64];
        // SAFETY: both calls below pass keys of the map's key size (or null, for the first key),
        // and for a lookup the four bytes of an inner map's ID.
        unsafe { bpf(command, &mut request) }.is_ok()
    };
    let mut key = vec![0_u8; own_field(outer, "key_size")? as usize];
    let key = key.as_mut_ptr();
    let mut previous = std::ptr::null();
    let mut ids = Vec::new();
    while element(MAP_GET_NEXT_KEY, previous, key) {
        let mut id = 0_u32;
        if element(MAP_LOOKUP_ELEM, key, (&raw mut id).cast()) {
            ids.push(id);
        }
        previous = key;
    }
    Ok(ids)
}

/// For the three commands that take one number and give a new descriptor.
fn open(command: i32, mut argument: u32) -> io::Result<OwnedFd> {
    assert!([PROG_GET_FD_BY_ID, MAP_GET_FD_BY_ID, ENABLE_STATS].contains(&command));
    // SAFETY: these commands follow no pointer, and return a descriptor that nothing else owns.
    unsafe { bpf(command, &mut argument).map(|fd| OwnedFd::from_raw_fd(fd)) }
}

/// # Safety
///
/// `request` must be the start of `union bpf_attr` for `command`, and its pointers must be valid.
unsafe fn bpf<T>(command: i32, request: &mut T) -> io::Result<i32> {
    // SAFETY: the size is that of `request`, and the caller vouches for its contents.
    let result =
        unsafe { libc::syscall(libc::SYS_bpf, command, &raw mut *request, size_of::<T>()) };
    if result < 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(result as i32)
}
