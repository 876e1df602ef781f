//! Starting workers, and the command that `record` profiles or `trace` traces.

use std::ffi::{CStr, CString, OsString};
use std::io;
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use rustix::process::{Gid, Resource, Rlimit, Uid};

const MAX_GROUPS: usize = 65536;

/// A user to run as.
#[derive(Clone, Debug)]
pub struct Account {
    pub uid: u32,
    pub gid: u32,
    pub home: Option<OsString>,
    groups: Vec<Gid>,
}

impl Account {
    /// Adds what the user database knows of `name`, if anything.
    pub fn look_up(name: &str, uid: u32, gid: u32) -> Self {
        let name = CString::new(name).unwrap_or_default();
        let mut groups = vec![0; MAX_GROUPS];
        let mut count = MAX_GROUPS as i32;
        // SAFETY: `groups` has room for `count` groups. The entry and its strings are read before
        // the next call, which only this thread makes.
        let home = unsafe {
            libc::getgrouplist(name.as_ptr(), gid, groups.as_mut_ptr(), &mut count);
            let entry = libc::getpwuid(uid).as_ref();
            entry.map(|entry| OsString::from_vec(CStr::from_ptr(entry.pw_dir).to_bytes().into()))
        };
        let groups = groups
            .into_iter()
            .take(count as usize)
            .map(Gid::from_raw)
            .collect();
        Self {
            uid,
            gid,
            home,
            groups,
        }
    }

    /// Makes this thread, and whatever it starts, the user's for good. It makes only system calls.
    pub fn assume(&self) -> io::Result<()> {
        let (uid, gid) = (Uid::from_raw(self.uid), Gid::from_raw(self.gid));
        rustix::thread::set_thread_groups(&self.groups)?;
        rustix::thread::set_thread_res_gid(gid, gid, gid)?;
        Ok(rustix::thread::set_thread_res_uid(uid, uid, uid)?)
    }
}

/// Has the child of `command` restore the limit on descriptors, become `account`, and pass its PID
/// to `announce`, which must neither allocate nor lock.
pub fn before_exec(
    command: &mut Command,
    descriptors: Rlimit,
    account: Option<Account>,
    announce: impl Fn(u32) + Send + Sync + 'static,
) {
    let prepare = move || -> io::Result<()> {
        rustix::process::setrlimit(Resource::Nofile, descriptors)?;
        if let Some(account) = &account {
            account.assume()?;
        }
        announce(std::process::id());
        Ok(())
    };
    // SAFETY: between fork and exec, `prepare` makes only plain system calls and atomic writes.
    unsafe { command.pre_exec(prepare) };
}

/// Starts a child that never has our descriptors from `first` up, not even to close them at `exec`.
/// Those that `command` holds must be lower.
pub fn spawn_without_descriptors_from(first: RawFd, command: &mut Command) -> io::Result<Child> {
    let spawn = || {
        // SAFETY: the flag gives this thread a table of its own, so no other loses a descriptor.
        // It uses only those that it opens and those of `command`, and ends with this closure.
        // If the kernel refuses, the child inherits them all.
        unsafe {
            libc::syscall(
                libc::SYS_close_range,
                first,
                u32::MAX,
                libc::CLOSE_RANGE_UNSHARE,
            )
        };
        command.spawn()
    };
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, spawn)?;
        (thread.join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// Whether our parent had this signal ignored, as `nohup` does.
pub fn is_ignored(signal: i32) -> bool {
    // SAFETY: zeros are a valid `sigaction`, and without a new one the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}
