//! Counting and timing calls, at the probes that `profiler trace` sets.
//!
//! A call is known by the stack pointer at its entry, which is the same at its return. So recursion
//! has no limit, and a call that an exception or `longjmp` ends is simply never closed.

mod tally;

use aya_ebpf::EbpfContext;
use aya_ebpf::helpers::generated as helpers;
use aya_ebpf::macros::{map, uprobe};
use aya_ebpf::maps::{HashMap, LruHashMap};
use aya_ebpf::programs::ProbeContext;
use profiler_common::abi::trace::{Cookie, Node, TracedProcess, TracedThread, role};
use profiler_common::unwind::Arch;

use crate::Native;
use crate::kernel::{mix, read_user, search};
use crate::maps::config;
use crate::task::Task;

/// The register in which Go keeps its goroutine: `r14` or `x28`.
const GOROUTINE: usize = if Native::LINK.is_some() { 28 } else { 1 };
/// The place of `stack.hi` in it.
const STACK_TOP: u64 = 8;
const SIGCONT: u32 = 18;
const SIGURG: u32 = 23;
/// Of a longer chain of tail calls, the last takes the place of the one before.
const CHAIN: usize = 4;
const MAX_ABANDONED_FRAMES: u32 = 1 << 16;

#[map]
static TRACED: HashMap<u32, TracedProcess> = HashMap::with_max_entries(1, 0);

/// By the thread's ID, or a hash of the goroutine's address.
#[map]
static THREADS: LruHashMap<u64, TracedThread> = LruHashMap::with_max_entries(1, 0);

/// By thread and stack pointer.
#[map]
static FRAMES: LruHashMap<[u64; 2], Frame> = LruHashMap::with_max_entries(1, 0);

/// The return addresses that the tracer has been asked to probe, each with its image.
#[map]
static LANDINGS: HashMap<[u64; 2], u8> = HashMap::with_max_entries(1, 0);

/// A call, and the tail calls that have taken over its place on the stack.
#[repr(C)]
struct Frame {
    /// The position of the frame around it.
    outer: u64,
    return_address: u64,
    /// The role of the jump that the last call is making, or zero.
    leaving: u64,
    /// The index of the last call.
    last: u64,
    calls: [Call; CHAIN],
}

#[repr(C)]
#[derive(Clone, Copy)]
struct Call {
    function: u64,
    node: u64,
    start_nanos: u64,
}

static NO_THREAD: TracedThread = TracedThread {
    top: 0,
    charged_nanos: 0,
    held_nanos: 0,
    hold_since_nanos: 0,
    hold_for: 0,
    skipped: 0,
};

static NO_FRAME: Frame = Frame {
    outer: 0,
    return_address: 0,
    leaving: 0,
    last: 0,
    calls: [Call {
        function: 0,
        node: 0,
        start_nanos: 0,
    }; CHAIN],
};

impl Frame {
    #[inline(always)]
    fn last(&self) -> &Call {
        &self.calls[self.last as usize % CHAIN]
    }
}

#[inline(always)]
fn frame_at(owner: u64, position: u64) -> Option<&'static mut Frame> {
    // SAFETY: the pointer is to a value of a preallocated map, and only its owner uses it.
    Some(unsafe { &mut *FRAMES.get_ptr_mut([owner, position])? })
}

/// One hit of a probe.
struct Hit {
    cookie: Cookie,
    space: u32,
    owner: u64,
    /// The stack pointer. A goroutine's counts from the top of its stack, which can move.
    position: u64,
    /// On the thread's own clock.
    nanos: u64,
    thread: &'static mut TracedThread,
}

#[uprobe]
pub fn trace_call(context: ProbeContext) -> u32 {
    hit(&context);
    0
}

#[inline(always)]
fn register(context: &ProbeContext, number: usize) -> u64 {
    // SAFETY: the context is a `pt_regs`, and `Arch` numbers registers by their place there.
    unsafe { context.as_ptr().cast::<u64>().add(number).read_volatile() }
}

#[inline(always)]
fn user_word(address: u64) -> u64 {
    let mut word = [0u64];
    read_user(address, &mut word);
    word[0]
}

#[inline(always)]
fn hit(context: &ProbeContext) -> Option<()> {
    // SAFETY: the helpers take the program's own context, or nothing.
    let (cookie, now) = unsafe {
        (
            Cookie(helpers::bpf_get_attach_cookie(context.as_ptr())),
            helpers::bpf_ktime_get_ns(),
        )
    };
    let task = Task::current();
    // SAFETY: the pointer is to a value of a preallocated map, whose memory is never freed.
    let process = unsafe { *TRACED.get_ptr(task.pid())? };
    if process.image != cookie.image() {
        return None;
    }

    let sp = register(context, Native::SP.into());
    let (owner, position) = if cookie.has(role::GO) {
        let goroutine = register(context, GOROUTINE);
        let top = user_word(goroutine.wrapping_add(STACK_TOP));
        (
            mix(mix(goroutine) ^ u64::from(process.image)),
            sp.wrapping_sub(top),
        )
    } else {
        (task.tid().into(), sp)
    };
    if THREADS.get_ptr(owner).is_none() {
        THREADS.insert(owner, &NO_THREAD, 0).ok()?;
    }
    // SAFETY: as for a frame. The tracer writes it only while the thread is stopped.
    let thread = unsafe { &mut *THREADS.get_ptr_mut(owner)? };
    let mut hit = Hit {
        cookie,
        space: process.space,
        owner,
        position,
        nanos: now.wrapping_sub(thread.held_nanos),
        thread,
    };

    if cookie.has(role::STAY)
        && let Some(frame) = frame_at(owner, position)
    {
        frame.leaving = 0;
    }
    if cookie.has(role::LANDING) {
        // Such a probe has no other role.
        return hit.land(register(context, Native::PC));
    }
    if cookie.has(role::ENTRY) {
        hit.enter(match Native::LINK {
            Some(link) => register(context, link.into()) & config!(address_mask),
            None => user_word(sp),
        });
    }
    if cookie.has(role::CALL_REST) {
        hit.thread.skipped = u64::from(cookie.function()) + 1;
    }
    if cookie.has(role::LOOP | role::JUMP) {
        hit.jump();
    }
    if cookie.has(role::RETURN)
        && let Some(frame) = hit.own_frame()
    {
        hit.close(frame);
    }
    if cookie.has(role::LOADER) {
        hit.hold(0);
    }
    None
}

impl Hit {
    #[inline(always)]
    fn own_frame(&self) -> Option<&'static mut Frame> {
        let frame = frame_at(self.owner, self.position)?;
        (frame.last().function == self.cookie.function().into()).then_some(frame)
    }

    #[inline(never)]
    fn enter(&mut self, return_address: u64) {
        let function = self.cookie.function();
        if self.thread.skipped == u64::from(function) + 1 {
            self.thread.skipped = 0;
            return;
        }
        if let Some(frame) = frame_at(self.owner, self.position)
            && frame.return_address == return_address
        {
            let leaving = core::mem::take(&mut frame.leaving);
            if frame.last().function == function.into() {
                if leaving == role::LOOP.into() {
                    return;
                }
            } else if leaving == role::JUMP.into() {
                return self.take_over(frame);
            }
        }

        let outer = self.outer_position();
        let mut parent = Node::ROOT;
        if let Some(outer) = frame_at(self.owner, outer) {
            parent = outer.last().node;
        }
        self.charge(parent);
        let node = tally::count(parent, return_address, function, self.space);
        let _ = FRAMES.insert([self.owner, self.position], &NO_FRAME, 0);
        if let Some(frame) = frame_at(self.owner, self.position) {
            (frame.outer, frame.return_address) = (outer, return_address);
            frame.calls[0] = self.call(node);
            self.thread.top = self.position;
        }
    }

    /// Of the innermost frame that is still on the stack, as far as can be told.
    #[inline(always)]
    fn outer_position(&self) -> u64 {
        use core::ops::ControlFlow::{Break, Continue};

        let (owner, position, mut top) = (self.owner, self.position, self.thread.top);
        let can_look = Native::LINK.is_none() && !self.cookie.has(role::GO);
        search(MAX_ABANDONED_FRAMES, move |_| {
            let Some(frame) = frame_at(owner, top) else {
                return Break(0);
            };
            if top > position && (!can_look || user_word(top) == frame.return_address) {
                return Break(top);
            }
            // The frame stays in the map, since it may be that of a fiber that will go on.
            top = frame.outer;
            Continue(())
        })
    }

    /// Begins a tail call.
    #[inline(always)]
    fn take_over(&mut self, frame: &mut Frame) {
        let caller = *frame.last();
        self.charge(caller.node);
        let site = Node::JUMPED | caller.function;
        let node = tally::count(caller.node, site, self.cookie.function(), self.space);
        frame.last = (frame.last + 1).min(CHAIN as u64 - 1);
        // SAFETY: the pointer comes from a reference. The verifier must see the index masked.
        let last = unsafe { (&raw const frame.last).read_volatile() };
        frame.calls[last as usize % CHAIN] = self.call(node);
        self.thread.top = self.position;
    }

    #[inline(always)]
    fn call(&self, node: u64) -> Call {
        Call {
            function: self.cookie.function().into(),
            node,
            start_nanos: self.nanos,
        }
    }

    #[inline(never)]
    fn jump(&mut self) {
        let Some(frame) = self.own_frame() else {
            return;
        };
        frame.leaving = match self.cookie.has(role::LOOP) {
            true => role::LOOP.into(),
            false => role::JUMP.into(),
        };
        let landing = [self.cookie.image().into(), frame.return_address];
        if self.cookie.has(role::ESCAPE)
            && frame.return_address != 0
            && LANDINGS.get_ptr(landing).is_none()
            && LANDINGS.insert(landing, 0, 0).is_ok()
        {
            self.hold(frame.return_address);
        }
    }

    #[inline(always)]
    fn land(&mut self, address: u64) -> Option<()> {
        let popped = if Native::LINK.is_some() { 0 } else { 8 };
        self.position = self.position.wrapping_sub(popped);
        let frame = frame_at(self.owner, self.position)?;
        if frame.return_address == address && frame.leaving == role::JUMP.into() {
            self.close(frame);
        }
        None
    }

    #[inline(never)]
    fn close(&mut self, frame: &Frame) {
        self.charge(frame.last().node);
        for (n, call) in (0..).zip(&frame.calls) {
            if n <= frame.last {
                tally::time(
                    call.function as u32,
                    self.nanos.wrapping_sub(call.start_nanos),
                );
            }
        }
        self.thread.top = frame.outer;
        let _ = FRAMES.remove([self.owner, self.position]);
    }

    /// Gives `node` the time since the thread's last entry or return.
    #[inline(always)]
    fn charge(&mut self, node: u64) {
        let since = core::mem::replace(&mut self.thread.charged_nanos, self.nanos);
        if node != Node::ROOT {
            tally::charge(node, self.nanos.saturating_sub(since));
        }
    }

    /// Has the thread stop for the tracer before it goes on.
    ///
    /// Neither signal does anything if the tracer has died. `SIGCONT` works even when it is
    /// blocked, but it interrupts all of the threads.
    #[inline(always)]
    fn hold(&mut self, address: u64) {
        self.thread.hold_for = address;
        self.thread.hold_since_nanos = self.nanos.wrapping_add(self.thread.held_nanos);
        let blocked = Task::current().0.u64(config!(layout.task_blocked));
        let is_blocked = blocked >> (SIGURG - 1) & 1 != 0;
        // SAFETY: the helper takes a plain number.
        unsafe { helpers::bpf_send_signal_thread(if is_blocked { SIGCONT } else { SIGURG }) };
    }
}
