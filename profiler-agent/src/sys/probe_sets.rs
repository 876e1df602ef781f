//! The kernel's links for many user probes at once, which aya lacks.

use std::ffi::CStr;
use std::io;
use std::num::NonZeroU32;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use aya_obj::Function;
use aya_obj::generated::bpf_attach_type::BPF_TRACE_UPROBE_MULTI;
use aya_obj::generated::{bpf_attr, bpf_cmd, bpf_prog_type};

/// Loads a relocated function as a program for such links. `types` is the object's BTF.
pub fn load_for_probe_sets(
    function: &Function,
    types: &[u8],
    licence: &CStr,
) -> io::Result<OwnedFd> {
    let mut attributes = zeroed();
    attributes.__bindgen_anon_7.btf = types.as_ptr() as u64;
    attributes.__bindgen_anon_7.btf_size = types.len() as u32;
    // SAFETY: the one pointer is to `types`, with its length.
    let types = unsafe { open(bpf_cmd::BPF_BTF_LOAD, &attributes) }?;

    let functions = function.func_info.func_info_bytes();
    let mut attributes = zeroed();
    // SAFETY: each pointer is to a live slice with its length, or to a C string.
    unsafe {
        let program = &mut attributes.__bindgen_anon_3;
        program.prog_type = bpf_prog_type::BPF_PROG_TYPE_KPROBE as u32;
        program.expected_attach_type = BPF_TRACE_UPROBE_MULTI as u32;
        program.insns = function.instructions.as_ptr() as u64;
        program.insn_cnt = function.instructions.len() as u32;
        program.license = licence.as_ptr() as u64;
        program.prog_btf_fd = types.as_raw_fd() as u32;
        program.func_info = functions.as_ptr() as u64;
        program.func_info_rec_size = function.func_info_rec_size as u32;
        program.func_info_cnt = (functions.len() / function.func_info_rec_size.max(1)) as u32;
        open(bpf_cmd::BPF_PROG_LOAD, &attributes)
    }
}

/// Sets probes in one process, each at an offset in the file and with a cookie. They last as long
/// as the descriptor.
pub fn attach_probe_set(
    program: BorrowedFd,
    path: &CStr,
    pid: NonZeroU32,
    probes: &[(u64, u64)],
) -> io::Result<OwnedFd> {
    let (offsets, cookies): (Vec<u64>, Vec<u64>) = probes.iter().copied().unzip();
    let mut attributes = zeroed();
    // SAFETY: the pointers are to a C string, and to two live vectors of the stated length.
    unsafe {
        let link = &mut attributes.link_create;
        link.__bindgen_anon_1.prog_fd = program.as_raw_fd() as u32;
        link.attach_type = BPF_TRACE_UPROBE_MULTI as u32;
        let set = &mut link.__bindgen_anon_3.uprobe_multi;
        (set.path, set.pid) = (path.as_ptr() as u64, pid.get());
        (set.offsets, set.cookies) = (offsets.as_ptr() as u64, cookies.as_ptr() as u64);
        set.cnt = probes.len() as u32;
        open(bpf_cmd::BPF_LINK_CREATE, &attributes)
    }
}

fn zeroed() -> bpf_attr {
    // SAFETY: it is a union of plain numbers.
    unsafe { std::mem::zeroed() }
}

/// # Safety
///
/// The command must return a descriptor, and only read through the pointers in `attributes`.
unsafe fn open(command: bpf_cmd, attributes: &bpf_attr) -> io::Result<OwnedFd> {
    // SAFETY: the caller vouches for the pointers. Nothing else owns a descriptor that is new.
    unsafe {
        match libc::syscall(
            libc::SYS_bpf,
            command as i32,
            attributes,
            size_of::<bpf_attr>(),
        ) {
            ..0 => Err(io::Error::last_os_error()),
            fd => Ok(OwnedFd::from_raw_fd(fd as i32)),
        }
    }
}
