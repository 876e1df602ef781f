//! The worker's confinement: no privileges, no network, and no files but those handed to it.
//!
//! blazesym opens files by path, and an unprivileged process cannot reopen a private file through
//! `/proc/self/fd`. So every system call outside a short list traps, and the trap answers `openat`
//! and `stat` from a table of descriptors. The table is a convenience, not the barrier: a worker
//! that subverts it still cannot reach the kernel's `openat`.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_int, c_long, c_void};
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::sync::Mutex;
use std::time::Duration;

use rustix::process::{DumpableBehavior, Gid, Resource, Rlimit, Uid};
use rustix::thread::{CapabilitySet, CapabilitySets};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

const NOBODY: u32 = 65534;

const ALLOWED: &[c_long] = &[
    // Elsewhere the C library's `alarm` calls `setitimer`.
    #[cfg(target_arch = "x86_64")]
    libc::SYS_alarm,
    libc::SYS_brk,
    libc::SYS_clock_gettime,
    libc::SYS_close,
    libc::SYS_dup,
    libc::SYS_exit,
    libc::SYS_exit_group,
    libc::SYS_fstat,
    libc::SYS_futex,
    libc::SYS_getrandom,
    libc::SYS_lseek,
    libc::SYS_madvise,
    libc::SYS_memfd_create,
    libc::SYS_mmap,
    libc::SYS_mprotect,
    libc::SYS_mremap,
    libc::SYS_munmap,
    libc::SYS_ppoll,
    libc::SYS_pread64,
    libc::SYS_pwrite64,
    libc::SYS_read,
    libc::SYS_recvfrom,
    libc::SYS_recvmsg,
    libc::SYS_rt_sigaction,
    libc::SYS_rt_sigprocmask,
    libc::SYS_rt_sigreturn,
    libc::SYS_sendmsg,
    libc::SYS_sendto,
    libc::SYS_setitimer,
    libc::SYS_sigaltstack,
    libc::SYS_write,
];

static OFFERED: Mutex<Vec<(String, File)>> = Mutex::new(Vec::new());

/// Confines this process for good. It must have one thread.
pub fn confine(memory_bytes: u64) -> io::Result<()> {
    let limit = |resource, value| {
        let inherited = rustix::process::getrlimit(resource).maximum;
        let value = Some(inherited.map_or(value, |inherited| inherited.min(value)));
        rustix::process::setrlimit(
            resource,
            Rlimit {
                current: value,
                maximum: value,
            },
        )
    };
    limit(Resource::Data, memory_bytes)?;
    // For the files that it makes in memory.
    limit(Resource::Fsize, memory_bytes)?;
    limit(Resource::Core, 0)?;

    // Without the right to change users, the filter and the loss of capabilities still hold.
    let (uid, gid) = (Uid::from_raw(NOBODY), Gid::from_raw(NOBODY));
    let _ = rustix::thread::set_thread_groups(&[])
        .and_then(|()| rustix::thread::set_thread_res_gid(gid, gid, gid))
        .and_then(|()| rustix::thread::set_thread_res_uid(uid, uid, uid));
    drop_capabilities()?;
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;

    // A signal to the agent's whole group must leave it a worker to name the last samples.
    set_handler(libc::SIGINT, libc::SIG_IGN)?;
    set_handler(libc::SIGTERM, libc::SIG_IGN)?;
    set_handler(libc::SIGSYS, on_trap as *const () as usize)?;

    let command = |command: c_int| {
        let is_it =
            SeccompCondition::new(1, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, command as u64);
        SeccompRule::new(vec![is_it?])
    };
    let commands = [libc::F_GETFD, libc::F_DUPFD_CLOEXEC].map(command);
    let commands: Result<_, _> = commands.into_iter().collect();
    let mut rules: BTreeMap<_, _> = ALLOWED.iter().map(|&call| (call, Vec::new())).collect();
    rules.insert(libc::SYS_fcntl, commands.map_err(io::Error::other)?);
    filter_thread(rules, SeccompAction::Allow, SeccompAction::Trap)
}

/// For this thread, and for good.
pub fn drop_capabilities() -> rustix::io::Result<()> {
    let none = CapabilitySet::empty();
    let sets = CapabilitySets {
        effective: none,
        permitted: none,
        inheritable: none,
    };
    rustix::thread::set_capabilities(None, sets)
}

/// Makes `files` the only paths that exist for the confined process.
pub fn offer_files(files: Vec<(String, File)>) {
    if let Ok(mut offered) = OFFERED.lock() {
        *offered = files;
    }
}

/// Has the kernel kill this process after `limit`, unless called again first. Zero means never.
pub fn die_after(limit: Duration) {
    // SAFETY: `alarm` takes a plain number.
    unsafe { libc::alarm(limit.as_secs() as u32) };
}

/// Runs `job` on a thread for which no file exists.
pub fn without_files<T: Send>(job: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| {
        let thread = scope.spawn(|| {
            let rules = [(libc::SYS_openat, Vec::new())].into();
            // This only saves work, so it does no harm if the kernel refuses.
            let _ = filter_thread(
                rules,
                SeccompAction::Errno(libc::ENOENT as u32),
                SeccompAction::Allow,
            );
            job()
        });
        thread
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn filter_thread(
    rules: BTreeMap<i64, Vec<SeccompRule>>,
    listed: SeccompAction,
    others: SeccompAction,
) -> io::Result<()> {
    let arch = std::env::consts::ARCH
        .try_into()
        .map_err(io::Error::other)?;
    let filter = SeccompFilter::new(rules, others, listed, arch).and_then(BpfProgram::try_from);
    seccompiler::apply_filter(&filter.map_err(io::Error::other)?).map_err(io::Error::other)
}

fn set_handler(signal: c_int, handler: usize) -> io::Result<()> {
    // SAFETY: zeros are a valid `sigaction`, and each handler given here suits `SA_SIGINFO`.
    let result = unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = handler;
        action.sa_flags = libc::SA_SIGINFO;
        libc::sigaction(signal, &action, std::ptr::null_mut())
    };
    if result == 0 {
        Ok(())
    } else {
        Err(io::Error::last_os_error())
    }
}

extern "C" fn on_trap(_: c_int, _: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes the trapped thread's registers, and restores them afterwards.
    let registers = unsafe { &mut (*context.cast::<libc::ucontext_t>()).uc_mcontext };
    #[cfg(target_arch = "x86_64")]
    {
        let [call, arguments @ ..] = [libc::REG_RAX, libc::REG_RDI, libc::REG_RSI, libc::REG_RDX]
            .map(|register| registers.gregs[register as usize]);
        registers.gregs[libc::REG_RAX as usize] = answer(call, arguments);
    }
    #[cfg(target_arch = "aarch64")]
    {
        let [call, arguments @ ..] =
            [8, 0, 1, 2].map(|register| registers.regs[register] as c_long);
        registers.regs[0] = answer(call, arguments) as u64;
    }
}

/// The result of a trapped call, as the kernel would give it: an error is a negative number.
fn answer(call: c_long, [fd, path, status]: [c_long; 3]) -> c_long {
    let missing = -c_long::from(libc::ENOENT);
    match call {
        libc::SYS_openat | libc::SYS_newfstatat => {}
        // The standard library then falls back on `stat`.
        libc::SYS_statx => return -c_long::from(libc::ENOSYS),
        _ => return missing,
    }
    // SAFETY: the C library passes these two calls a string.
    let path = unsafe { CStr::from_ptr(path as *const _) }.to_bytes();
    let Ok(offered) = OFFERED.try_lock() else {
        return missing;
    };
    let fd = match offered.iter().find(|(name, _)| name.as_bytes() == path) {
        Some((_, file)) => file.as_raw_fd().into(),
        None if path.is_empty() => fd,
        None => return missing,
    };
    let call = if call == libc::SYS_openat {
        libc::SYS_dup
    } else {
        libc::SYS_fstat
    };
    // SAFETY: `dup` ignores `status`, and `fstat` fills the buffer that `stat` was to fill.
    match unsafe { libc::syscall(call, fd, status) } {
        -1 => -c_long::from(
            io::Error::last_os_error()
                .raw_os_error()
                .unwrap_or(libc::EIO),
        ),
        result => result,
    }
}
