//! Stopping other processes at `fork`, at `exec` and at signals.
//!
//! They belong to the thread that seized them. When it ends, however that happens, they go on.

use std::io;
use std::ptr::null_mut;

const OPTIONS: i32 = libc::PTRACE_O_TRACEFORK
    | libc::PTRACE_O_TRACEVFORK
    | libc::PTRACE_O_TRACECLONE
    | libc::PTRACE_O_TRACEEXEC;
/// This thread's tracees, without the workers that it has started.
const TRACEES: i32 = libc::__WCLONE | libc::__WNOTHREAD | libc::WNOHANG;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TaskEvent {
    Ended,
    Executed,
    Forked,
    /// It is new, or its process has been sent `SIGCONT`.
    Trapped,
    /// Job control has stopped its process.
    Suspended,
    /// It is about to be handed this signal.
    Signal {
        number: i32,
        is_from_kernel: bool,
    },
}

/// Traces a thread, and those that it starts, without interrupting it.
pub fn seize(task: u32) -> io::Result<()> {
    request(libc::PTRACE_SEIZE as _, task, OPTIONS)
}

/// Lets a task go on, with a signal unless that is zero. It may have been killed meanwhile.
pub fn resume(task: u32, signal: i32) {
    let _ = request(libc::PTRACE_CONT as _, task, signal);
}

/// Leaves a suspended task to job control.
pub fn leave_suspended(task: u32) {
    let _ = request(libc::PTRACE_LISTEN as _, task, 0);
}

/// Passes the end of a task on to its parent.
pub fn release(task: u32) {
    wait(libc::P_PID, task, libc::WEXITED);
}

/// An event stays until it is answered. So a signal reaches its task even if this thread is killed.
pub fn next_event() -> Option<(u32, TaskEvent)> {
    let (task, code, status) = wait(libc::P_ALL, 0, libc::WEXITED | libc::WNOWAIT)?;
    let event = match (status >> 8, status & 0xff) {
        _ if code != libc::CLD_TRAPPED => TaskEvent::Ended,
        (libc::PTRACE_EVENT_EXEC, _) => TaskEvent::Executed,
        (libc::PTRACE_EVENT_STOP, libc::SIGTRAP) => TaskEvent::Trapped,
        (libc::PTRACE_EVENT_STOP, _) => TaskEvent::Suspended,
        (0, number) => TaskEvent::Signal {
            number,
            is_from_kernel: is_signal_from_kernel(task),
        },
        _ => TaskEvent::Forked,
    };
    Some((task, event))
}

fn is_signal_from_kernel(task: u32) -> bool {
    // SAFETY: zeros are a valid `siginfo_t`, and the request writes only that.
    unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        libc::ptrace(libc::PTRACE_GETSIGINFO, task, null_mut::<u8>(), &mut info);
        info.si_code == libc::SI_KERNEL
    }
}

fn wait(kind: libc::idtype_t, task: u32, flags: i32) -> Option<(u32, i32, i32)> {
    // SAFETY: zeros are a valid `siginfo_t`, and the call fills it in as that of a child.
    unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        libc::waitid(kind, task, &mut info, flags | TRACEES);
        (info.si_pid() != 0).then(|| (info.si_pid() as u32, info.si_code, info.si_status()))
    }
}

fn request(request: i64, task: u32, number: i32) -> io::Result<()> {
    // SAFETY: these requests take a plain number, and touch no memory of this process.
    match unsafe { libc::ptrace(request as _, task, null_mut::<u8>(), number as usize) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
