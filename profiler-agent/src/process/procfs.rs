//! The few files of `/proc` that the agent reads. Arguments and environments are not among them.

use std::fs;
use std::io::Read;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

use super::Mapping;
use crate::stall;
use crate::sys::monotonic_nanos;

/// Four times what the kernel's usual limit of 65,530 mappings comes to.
const MAX_MAPS_BYTES: u64 = 32 << 20;

pub struct Stat {
    is_runnable: bool,
    pub parent: u32,
    pub start_code: u64,
    pub start_stack: u64,
    /// In clock ticks since boot.
    start_time: u64,
}

impl Stat {
    pub fn read(task: u32) -> Option<Self> {
        Self::parse(&fs::read(format!("/proc/{task}/stat")).ok()?)
    }

    pub fn parse(bytes: &[u8]) -> Option<Self> {
        // The name in brackets may hold anything, brackets included.
        let after_name = bytes.rsplit(|&byte| byte == b')').next()?;
        let fields: Vec<_> = str::from_utf8(after_name)
            .ok()?
            .split_whitespace()
            .collect();
        // Numbered as in proc_pid_stat(5).
        let field = |number: usize| fields.get(number - 3).copied();
        Some(Self {
            is_runnable: field(3)? == "R",
            parent: field(4)?.parse().ok()?,
            start_time: field(22)?.parse().ok()?,
            start_code: field(26)?.parse().ok()?,
            start_stack: field(28)?.parse().ok()?,
        })
    }
}

/// Who a process is to the files that it makes.
pub struct Identity {
    /// In its own PID namespace.
    pub own_pid: u32,
    pub user: u32,
    /// Rounded up.
    pub age: Duration,
}

impl Identity {
    pub fn read(task: u32) -> Option<Self> {
        let status = fs::read(format!("/proc/{task}/status")).ok()?;
        let started = Stat::read(*numbers_after(&status, "Tgid:")?.first()? as u32)?.start_time;
        let started = Duration::from_secs(started) / rustix::param::clock_ticks_per_second() as u32;
        let since_boot = Duration::try_from(clock_gettime(ClockId::Boottime)).ok()?;
        Some(Self {
            own_pid: *numbers_after(&status, "NStgid:")?.last()? as u32,
            user: *numbers_after(&status, "Uid:")?.last()? as u32,
            age: since_boot.saturating_sub(started) + Duration::from_millis(20),
        })
    }
}

pub fn processes() -> std::io::Result<impl Iterator<Item = u32>> {
    numbered_entries("/proc".into())
}

pub fn is_runnable(task: u32) -> bool {
    Stat::read(task).is_some_and(|stat| stat.is_runnable)
}

/// The process that a thread belongs to.
pub fn process_of(task: u32) -> Option<u32> {
    number_in(&format!("/proc/{task}/status"), "Tgid:")?
        .try_into()
        .ok()
}

/// The descriptor stays with this program, whatever becomes of the PID.
pub fn memory(task: u32) -> std::io::Result<fs::File> {
    fs::File::open(format!("/proc/{task}/mem"))
}

pub fn threads(pid: u32) -> std::io::Result<impl Iterator<Item = u32>> {
    numbered_entries(format!("/proc/{pid}/task"))
}

fn numbered_entries(folder: String) -> std::io::Result<impl Iterator<Item = u32>> {
    Ok(fs::read_dir(folder)?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()))
}

/// The thread that has this one under ptrace, or zero.
pub fn tracer_of(task: u32) -> Option<u32> {
    number_in(&format!("/proc/{task}/status"), "TracerPid:")?
        .try_into()
        .ok()
}

pub fn name_of(pid: u32) -> Option<String> {
    let name = fs::read(format!("/proc/{pid}/comm")).ok()?;
    Some(String::from_utf8_lossy(name.strip_suffix(b"\n")?).into_owned())
}

pub fn mount_namespace(task: u32) -> Option<u64> {
    Some(fs::metadata(format!("/proc/{task}/ns/mnt")).ok()?.ino())
}

pub fn executable_mappings(task: u32) -> Option<Vec<Mapping>> {
    if stall::holds_mappings_of(task) {
        return None;
    }
    let maps = fs::File::open(format!("/proc/{task}/maps")).ok()?;
    let mut text = Vec::new();
    maps.take(MAX_MAPS_BYTES).read_to_end(&mut text).ok()?;
    let now = monotonic_nanos();
    Some(
        text.split(|&byte| byte == b'\n')
            .filter_map(|line| parse_mapping(line, now))
            .collect(),
    )
}

/// `START-END r-xp OFFSET MAJOR:MINOR INODE   PATH`
pub fn parse_mapping(line: &[u8], time_nanos: u64) -> Option<Mapping> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut next = || str::from_utf8(fields.next()?).ok();
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let (start, end) = next()?.split_once('-')?;
    if !next()?.contains('x') {
        return None;
    }
    let (file_offset, (major, minor)) = (hex(next()?)?, next()?.split_once(':')?);
    let inode = (
        hex(major)? as u32,
        hex(minor)? as u32,
        next()?.parse().ok()?,
    );
    let path = fields.next().unwrap_or_default().trim_ascii_start();
    Some(Mapping::new(
        hex(start)?..hex(end)?,
        file_offset,
        inode,
        path,
        time_nanos,
    ))
}

pub fn resident_bytes(pid: u32) -> Option<u64> {
    Some(number_in(&format!("/proc/{pid}/status"), "VmRSS:")? << 10)
}

pub fn mount_of(fd: BorrowedFd) -> Option<u64> {
    number_in(&format!("/proc/self/fdinfo/{}", fd.as_raw_fd()), "mnt_id:")
}

/// The kernel memory behind a BPF map.
pub fn locked_bytes(map: BorrowedFd) -> Option<u64> {
    number_in(
        &format!("/proc/self/fdinfo/{}", map.as_raw_fd()),
        "memlock:",
    )
}

/// The first number on the line that starts with `key`.
fn number_in(path: &str, key: &str) -> Option<u64> {
    numbers_after(&fs::read(path).ok()?, key)?.first().copied()
}

fn numbers_after(bytes: &[u8], key: &str) -> Option<Vec<u64>> {
    let text = String::from_utf8_lossy(bytes);
    let line = text.lines().find_map(|line| line.strip_prefix(key))?;
    Some(
        line.split_whitespace()
            .map_while(|word| word.parse().ok())
            .collect(),
    )
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    #[test]
    fn a_name_cannot_forge_the_fields_after_it() {
        let own = fs::read_to_string("/proc/self/stat").unwrap();
        let forged = own.replacen(')', ") Z 1 \n(x)", 1);
        let stat = Stat::parse(forged.as_bytes()).unwrap();
        assert_eq!(stat.parent, std::os::unix::process::parent_id());
    }

    #[test]
    fn a_path_keeps_its_spaces_and_loses_its_deletion_mark() {
        let line = b"55d0-55f0 r-xp 00002000 fe:01 131    /opt/my app/a\xff b (deleted)";
        let mapping = parse_mapping(line, 0).unwrap();
        assert_eq!(
            (mapping.addresses, mapping.file_offset),
            (0x55d0..0x55f0, 0x2000)
        );
        assert_eq!(mapping.source.inode, (0xfe, 1, 131));
        assert_eq!(mapping.source.path.parent(), Some(Path::new("/opt/my app")));
        assert_eq!(
            mapping.source.path.file_name().unwrap().as_encoded_bytes(),
            b"a\xff b"
        );
        assert!(parse_mapping(b"55d0-55f0 rw-p 00002000 fe:01 131 /a", 0).is_none());
    }
}
