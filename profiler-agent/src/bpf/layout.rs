//! Where the running kernel keeps the fields that the BPF program reads.

use anyhow::{Context, Result};
use profiler_common::abi::KernelLayout;

use super::btf::Btf;
use super::host::Lack;
use crate::sys;

const BTF_PATH: &str = "/sys/kernel/btf/vmlinux";

const STRUCTURES: &[&str] = &[
    "task_struct",
    "mm_struct",
    "pid",
    "pid_namespace",
    "nsproxy",
    "mnt_namespace",
    "css_set",
    "cgrp_cset_link",
    "cgroup",
    "cgroup_root",
    "kernfs_node",
];

const TLS_FIELD: &str = match cfg!(target_arch = "x86_64") {
    true => "thread.fsbase",
    false => "thread.uw.tp_value",
};

pub fn read() -> Result<KernelLayout> {
    // From Linux 6.16 on it can be mapped. Reading takes a call for each of its 1,500 pages.
    if let Ok(mapped) = sys::map_constant_file(BTF_PATH) {
        return parse(&mapped);
    }
    parse(&std::fs::read(BTF_PATH).with_context(|| {
        Lack::new(
            format!("this kernel does not describe its types in {BTF_PATH}"),
            "Use one built with CONFIG_DEBUG_INFO_BTF, as those of current distributions are, and \
             have /sys mounted",
        )
    })?)
}

fn parse(bytes: &[u8]) -> Result<KernelLayout> {
    let btf = Btf::parse(bytes, STRUCTURES)
        .with_context(|| format!("{BTF_PATH} is in a form that this version cannot read"))?;
    let field = |structure, path| {
        btf.offset(structure, path).with_context(|| {
            Lack::new(
                format!("this kernel has no {structure}.{path}"),
                "The profiler needs Linux 5.17 or later, built with cgroups and namespaces",
            )
        })
    };
    Ok(KernelLayout {
        task_stack: field("task_struct", "stack")?,
        task_flags: field("task_struct", "flags")?,
        task_state: field("task_struct", "__state")?,
        // A kernel for one CPU has none, and there the sweep itself has the CPU.
        task_on_cpu: field("task_struct", "on_cpu").unwrap_or(0),
        task_nvcsw: field("task_struct", "nvcsw")?,
        task_nivcsw: field("task_struct", "nivcsw")?,
        task_pid: field("task_struct", "pid")?,
        task_blocked: field("task_struct", "blocked")?,
        task_utask: field("task_struct", "utask").unwrap_or(0),
        task_mm: field("task_struct", "mm")?,
        task_tgid: field("task_struct", "tgid")?,
        task_group_leader: field("task_struct", "group_leader")?,
        task_thread_pid: field("task_struct", "thread_pid")?,
        task_start_time: field("task_struct", "start_time")?,
        task_self_exec_id: field("task_struct", "self_exec_id")?,
        task_comm: field("task_struct", "comm")?,
        task_nsproxy: field("task_struct", "nsproxy")?,
        task_cgroups: field("task_struct", "cgroups")?,
        task_tls: field("task_struct", TLS_FIELD)?,
        mm_end_code: field("mm_struct", "end_code")?,
        mm_start_stack: field("mm_struct", "start_stack")?,
        pid_level: field("pid", "level")?,
        pid_numbers: field("pid", "numbers")?,
        pid_namespace_inum: field("pid_namespace", "ns.inum")?,
        nsproxy_mnt_ns: field("nsproxy", "mnt_ns")?,
        mnt_namespace_inum: field("mnt_namespace", "ns.inum")?,
        css_set_dfl_cgrp: field("css_set", "dfl_cgrp")?,
        css_set_cgrp_links: field("css_set", "cgrp_links")?,
        link_cgrp: field("cgrp_cset_link", "cgrp")?,
        link_cgrp_link: field("cgrp_cset_link", "cgrp_link")?,
        cgroup_kn: field("cgroup", "kn")?,
        cgroup_root: field("cgroup", "root")?,
        root_hierarchy_id: field("cgroup_root", "hierarchy_id")?,
        // Renamed in Linux 6.15.
        kernfs_parent: field("kernfs_node", "__parent")
            .or_else(|_| field("kernfs_node", "parent"))?,
        kernfs_name: field("kernfs_node", "name")?,
        kernfs_id: field("kernfs_node", "id")?,
    })
}
