//! A task's cgroups, read in the kernel so that they are right however briefly it lives.

use core::ops::ControlFlow::{Break, Continue};

use aya_ebpf::bindings::BPF_RB_NO_WAKEUP;
use profiler_common::abi::{CGROUP_PATH_BYTES, CgroupRecord, RecordHeader, kind};

use crate::kernel::{Loop, Pointer, search};
use crate::maps::{RECORDS, config};
use crate::task::Task;

const MAX_HIERARCHIES: u32 = 32;
const MAX_DEPTH: u32 = 64;
const MAX_NAME_BYTES: usize = 256;

/// The cgroups of a `css_set`: one in each hierarchy.
struct Links {
    head: Pointer,
    at: Pointer,
}

impl Links {
    #[inline(always)]
    fn of(cgroups: Pointer) -> Self {
        let head = cgroups.add(config!(layout.css_set_cgrp_links));
        Self { head, at: head }
    }

    /// The next hierarchy's number, and the directory of the cgroup in it.
    #[inline(always)]
    fn next(&mut self) -> Option<(u32, Pointer)> {
        self.at = self.at.follow(0);
        if self.at == self.head || self.at.is_null() {
            return None;
        }
        let link = self
            .at
            .0
            .wrapping_sub(config!(layout.link_cgrp_link).into());
        let cgroup = Pointer(link).follow(config!(layout.link_cgrp));
        let root = cgroup.follow(config!(layout.cgroup_root));
        Some((
            root.u32(config!(layout.root_hierarchy_id)),
            directory(cgroup),
        ))
    }
}

#[inline(always)]
fn directory(cgroup: Pointer) -> Pointer {
    cgroup.follow(config!(layout.cgroup_kn))
}

#[inline(always)]
fn parent(directory: Pointer) -> Pointer {
    directory.follow(config!(layout.kernfs_parent))
}

/// Whether the task is in the configured cgroup, or below it.
#[inline(always)]
pub fn is_in_scope(task: Task) -> bool {
    let mut at = if config!(cgroup_hierarchy) == 0 {
        directory(task.cgroups().follow(config!(layout.css_set_dfl_cgrp)))
    } else {
        let mut links = Links::of(task.cgroups());
        Pointer(search(MAX_HIERARCHIES, move |_| match links.next() {
            Some((hierarchy, directory)) if hierarchy == config!(cgroup_hierarchy) => {
                Break(directory.0)
            }
            Some(_) => Continue(()),
            None => Break(0),
        }))
    };
    let found = search(MAX_DEPTH, move |_| {
        if at.is_null() || at.u64(config!(layout.kernfs_id)) == config!(cgroup_id) {
            return Break(at.0);
        }
        at = parent(at);
        Continue(())
    });
    found != 0
}

/// Room to build a [`CgroupRecord`] and its names.
#[repr(C)]
pub struct PathBuffer {
    record: CgroupRecord,
    names: [u8; CGROUP_PATH_BYTES + MAX_NAME_BYTES],
    /// The loop's state is kept here, in a map, where the verifier does not track its values.
    length: usize,
    at: Pointer,
    links: Links,
    is_complete: bool,
}

/// Sends the path of each of these cgroups that is not a root. False if the ring was full.
#[inline(always)]
pub fn send_paths(cgroups: Pointer, header: &RecordHeader, buffer: &mut PathBuffer) -> bool {
    buffer.record.header = RecordHeader {
        kind: kind::CGROUP,
        ..*header
    };
    buffer.links = Links::of(cgroups);
    buffer.at = Pointer(0);
    buffer.is_complete = true;
    SendPaths(buffer).repeat(MAX_HIERARCHIES * MAX_DEPTH);
    buffer.is_complete
}

/// Each round takes one name, and starts on the next hierarchy if the last one is done.
struct SendPaths<'a>(&'a mut PathBuffer);

impl Loop for SendPaths<'_> {
    #[inline(always)]
    fn round(&mut self, _: u32) -> Option<()> {
        let buffer = &mut *self.0;
        if buffer.at.is_null() {
            let (hierarchy, directory) = buffer.links.next()?;
            buffer.record.hierarchy = hierarchy.into();
            buffer.at = directory;
            buffer.length = 0;
        }
        let (directory, length) = (buffer.at, buffer.length);
        buffer.at = parent(directory);
        if length >= CGROUP_PATH_BYTES || buffer.at.is_null() {
            buffer.at = Pointer(0);
            if length > 0 {
                // A range check would be compiled to one on a copy, which older verifiers lose.
                let size = size_of::<CgroupRecord>() + length.min(buffer.names.len());
                // SAFETY: `names` follows `record` without padding, and `size` ends within it.
                let bytes =
                    unsafe { core::slice::from_raw_parts((&raw const *buffer).cast(), size) };
                buffer.is_complete &= RECORDS
                    .output::<[u8]>(bytes, BPF_RB_NO_WAKEUP.into())
                    .is_ok();
            }
        } else {
            let name = directory.follow(config!(layout.kernfs_name));
            let into = &mut buffer.names[length..length + MAX_NAME_BYTES];
            buffer.length = length + name.copy_text_to(into)?;
        }
        Some(())
    }
}
