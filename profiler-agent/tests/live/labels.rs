//! Labels, from real cgroups.

mod cluster;
mod host_only;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use profiler_store::format::read_pprof;
use profiler_store::{Labels, Profile};
use tempfile::TempDir;

use crate::support::programs::program;
use crate::support::{Running, eventually, frequency, is_guest, profiler, profiler_path, run};

/// Defines `within CGROUP COMMAND...`, which runs the command in a cgroup below `$TREE`.
const WITHIN: &str = r#"within() (
    mkdir -p "$TREE/$1"; echo 0 >"$TREE/$1/cgroup.procs"; shift; exec "$@"
)"#;

const LOADER: &str = match cfg!(target_arch = "x86_64") {
    true => "/lib64/ld-linux-x86-64.so.2",
    false => "/lib/ld-linux-aarch64.so.1",
};

/// A fresh cgroup, which is removed with all that is below it.
pub struct Tree(pub PathBuf);

impl Tree {
    /// One for each version of cgroups that the machine has. A guest has both.
    fn in_each_version() -> Vec<Self> {
        let mount = |is_it: fn(&str, &str) -> bool| {
            let mounts = fs::read_to_string("/proc/mounts").unwrap();
            mounts.lines().find_map(|line| {
                let fields: Vec<_> = line.split(' ').collect();
                is_it(fields[2], fields[3]).then(|| PathBuf::from(fields[1]))
            })
        };
        // This hierarchy has no controller, so leaving a cgroup there lifts no limit.
        let version_1 =
            || mount(|kind, options| kind == "cgroup" && options.contains("name=systemd"));
        if is_guest() && version_1().is_none() {
            let script = "mkdir /run/v1; mount -t cgroup -o none,name=systemd v1 /run/v1";
            run(Command::new("sh").args(["-ec", script]));
        }
        let roots = [mount(|kind, _| kind == "cgroup2"), version_1()];
        let trees: Vec<_> = (roots.into_iter().flatten())
            .map(|root| {
                Self(
                    TempDir::with_prefix_in("profiler-test-", root)
                        .unwrap()
                        .keep(),
                )
            })
            .collect();
        assert!(trees.len() > usize::from(is_guest()), "cgroups are missing");
        trees
    }

    fn new() -> Self {
        Self::in_each_version().swap_remove(0)
    }

    pub fn add(&self, cgroup: &str, pid: u32) {
        fs::create_dir_all(self.0.join(cgroup)).unwrap();
        fs::write(self.0.join(cgroup).join("cgroup.procs"), pid.to_string()).unwrap();
    }

    /// Records a script, in which `$CHAIN MILLIS` burns CPU.
    fn record(&self, mut recorder: Command, script: &str) -> Profile {
        recorder
            .env("TREE", &self.0)
            .env("CHAIN", program("chain.c"));
        profile_of(recorder.args(["--", "sh", "-ec", &format!("{WITHIN}\n{script}")]))
    }
}

impl Drop for Tree {
    fn drop(&mut self) {
        fn remove(cgroup: &Path) -> std::io::Result<()> {
            for entry in fs::read_dir(cgroup)? {
                let path = entry?.path();
                if path.is_dir() {
                    remove(&path)?;
                }
            }
            fs::remove_dir(cgroup)
        }
        eventually("a cgroup to be empty", || remove(&self.0).ok());
    }
}

fn recorder() -> Command {
    with_record_flags(profiler())
}

fn with_record_flags(mut profiler: Command) -> Command {
    profiler.args([
        "record",
        "--format=pprof",
        "-o",
        "-",
        "-F",
        &frequency().to_string(),
    ]);
    profiler
}

fn profile_of(recorder: &mut Command) -> Profile {
    let output = recorder.output().unwrap();
    let messages = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{messages}");
    read_pprof(&output.stdout).unwrap()
}

/// The label sets of the samples in `chain`'s hot function.
fn burning(profile: &Profile) -> impl Iterator<Item = &Labels> {
    let is_hot = |at: &u32| {
        let frames = &profile.locations[*at as usize].frames;
        frames.iter().any(|frame| &*frame.function == "inner")
    };
    let samples = profile.samples.iter();
    let samples = samples.filter(move |sample| sample.stack.iter().any(is_hot));
    samples.map(|sample| &*profile.label_sets[sample.labels as usize])
}

/// The values of these labels, with `-` for one that is absent.
fn values(labels: &Labels, names: &str) -> String {
    let value = |name| labels.get(name).map_or("-", |value| value);
    names.split(' ').map(value).collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn assert_labels(profile: &Profile, names: &str, expected: &[&str]) {
    let found: BTreeSet<_> = burning(profile)
        .map(|labels| values(labels, names))
        .collect();
    assert_eq!(found, expected.iter().map(|&set| set.to_owned()).collect());
}

#[test]
fn systemd_units_name_their_services() {
    for tree in Tree::in_each_version() {
        let script = r"
            within system.slice/nginx.service/workers $CHAIN 80
            within 'system.slice/system-db.slice/my\x2ddb@main.service' $CHAIN 80
            within user.slice/user-1000.slice/user@1000.service/app.slice/sync.service $CHAIN 80";
        let expected = [
            "nginx nginx.service",
            r"my-db my\x2ddb@main.service",
            "sync sync.service",
        ];
        assert_labels(
            &tree.record(recorder(), script),
            "service_name systemd_unit",
            &expected,
        );
    }
}

#[test]
fn the_executable_names_what_is_no_service() {
    // Below a container, the units of the machine that runs the tests do not count.
    let script = r#"
        TREE=$TREE/docker/$(printf %064d 1)
        within user.slice/user-1000.slice/session-4.scope $CHAIN 80
        within init.scope "$(dirname $CHAIN)/static" 80
        within . $LOADER $CHAIN 80"#;
    let profile = Tree::new().record(recorder(), &format!("LOADER={LOADER}{script}"));
    let expected = ["chain session-4.scope", "static init.scope", "chain -"];
    assert_labels(&profile, "service_name systemd_unit", &expected);
}

#[test]
fn a_running_program_that_the_loader_started_has_its_own_name() {
    let tree = Tree::new();
    let target = Running::ready(Command::new(LOADER).arg(program("chain.c")).arg("600000"));
    tree.add(&format!("docker/{:064}", 1), target.pid());
    let profile = profile_of(recorder().args(["-d", "0.5", "-p", &target.pid().to_string()]));
    let uname = rustix::system::uname();
    let expected = format!(
        "chain {} {} {}",
        target.pid(),
        std::env::consts::ARCH,
        uname.nodename().to_string_lossy()
    );
    assert_labels(&profile, "service_name pid arch host", &[&expected]);
    assert!(burning(&profile).all(|labels| labels["build_id"].len() == 40));
}

#[test]
fn processes_of_20_ms_keep_their_labels_after_their_cgroups_are_gone() {
    for tree in Tree::in_each_version() {
        let script = "for n in $(seq 20); do
            within a.slice/job$n.service $CHAIN 20; rmdir $TREE/a.slice/job$n.service
        done";
        let profile = tree.record(recorder(), script);
        let jobs: Vec<_> = (1..=20).map(|n| format!("job{n}")).collect();
        assert_labels(
            &profile,
            "service_name",
            &jobs.iter().map(|job| &**job).collect::<Vec<_>>(),
        );
        let pairs = burning(&profile).map(|labels| values(labels, "pid service_name"));
        assert_eq!(pairs.collect::<BTreeSet<_>>().len(), 20);
    }
}

#[test]
fn a_process_that_is_moved_changes_its_labels_from_then_on() {
    for tree in Tree::in_each_version() {
        let profile = tree.record(
            recorder(),
            &format!(
                "within a.slice/before.service {} $TREE/a.slice",
                program("moves.c").display()
            ),
        );
        let mut samples = BTreeMap::<_, u64>::new();
        for sample in &profile.samples {
            let frames = sample
                .stack
                .iter()
                .flat_map(|&at| &profile.locations[at as usize].frames);
            for frame in frames.filter(|frame| frame.function.starts_with("burn_")) {
                let service = &profile.label_sets[sample.labels as usize]["service_name"];
                *samples
                    .entry(format!("{} {service}", frame.function))
                    .or_default() += sample.weight.count;
            }
        }
        assert_eq!(
            samples.keys().collect::<Vec<_>>(),
            ["burn_after after", "burn_before before"]
        );
    }
}

#[test]
fn a_cgroup_scope_takes_the_cgroups_below_it_and_no_others() {
    for tree in Tree::in_each_version() {
        let start = |cgroup| {
            let running = Running::ready(Command::new(program("chain.c")).arg("600000"));
            tree.add(cgroup, running.pid());
            running
        };
        let (inside, _outside) = (
            start("in.slice/in.service/below"),
            start("out.slice/out.service"),
        );
        let profile = profile_of(
            recorder()
                .args(["-d", "1", "--cgroup"])
                .arg(tree.0.join("in.slice")),
        );
        assert_labels(&profile, "service_name", &["in"]);
        let pid = inside.pid().to_string();
        assert!(
            profile
                .label_sets
                .iter()
                .all(|labels| *labels["pid"] == pid)
        );
    }
}

#[test]
fn containers_are_named_from_their_runtimes_files() {
    let id = |number: u32| format!("{number:064}");
    let state = TempDir::new().unwrap();
    let write = |path: String, text: &str| {
        let path = state.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    };
    write(
        format!("var/lib/docker/containers/{}/config.v2.json", id(1)),
        r#"{"Name": "/web", "Config": {"Image": "nginx:1.27", "Env": ["KEY=hunter2"]}}"#,
    );
    write(
        format!(
            "run/containerd/io.containerd.runtime.v2.task/k8s.io/{}/config.json",
            id(2)
        ),
        r#"{"process": {"args": ["hunter2"]}, "annotations": {
            "io.kubernetes.cri.container-name": "api", "io.kubernetes.cri.image-name": "cart:v2",
            "io.kubernetes.cri.sandbox-name": "cart-0", "io.kubernetes.cri.sandbox-namespace": "shop"}}"#,
    );
    write(
        "var/lib/containers/storage/overlay-containers/containers.json".into(),
        &format!(r#"[{{"id": "{}", "names": ["db"]}}]"#, id(3)),
    );
    let script = format!(
        "within system.slice/docker-{}.scope $CHAIN 80
         within kubepods/burstable/pod7/{} $CHAIN 80
         within machine.slice/libpod-{}.scope/container $CHAIN 80
         within docker/{} $CHAIN 80",
        id(1),
        id(2),
        id(3),
        id(4)
    );
    let expected = [
        format!("{} web web nginx 1.27 - -", id(1)),
        format!("{} api api cart v2 cart-0 shop", id(2)),
        format!("{} db db - - - -", id(3)),
        format!("{} chain - - - - -", id(4)),
    ];

    let mut by_flag = recorder();
    by_flag.arg("--host-root").arg(state.path());
    let mut in_place = Command::new("unshare");
    let mounts = r#"mount --bind $0/var/lib /var/lib; mount --bind $0/run /run; exec "$@""#;
    in_place
        .args(["--mount", "sh", "-ec", mounts])
        .arg(state.path())
        .arg(profiler_path());
    in_place.env_remove("SUDO_UID");
    for recorder in [by_flag, with_record_flags(in_place)] {
        let profile = Tree::new().record(recorder, &script);
        let names = "container_id service_name container image version pod namespace";
        assert_labels(&profile, names, &expected.each_ref().map(|set| &**set));
        assert!(!format!("{profile:?}").contains("hunter2"));
    }
}

#[test]
fn rules_rename_services_and_drop_samples() {
    let mut recorder = recorder();
    recorder.env("PROFILER_LABEL", "env=prod,region=eu").args([
        r#"--relabel=drop if {systemd_unit="private.service"}"#,
        r#"--relabel=set service_name=$1-${env} if {systemd_unit=~"shop-(.*)[.]service"}"#,
        "--relabel=rename region to zone\nremove thread",
    ]);
    let script = format!(
        "within a.slice/shop-cart.service $CHAIN 80
         within a.slice/other.service $CHAIN 80
         within a.slice/private.service {}",
        program("inlined.c").display()
    );
    let profile = Tree::new().record(recorder, &script);
    let expected = ["cart-prod prod eu - -", "other prod eu - -"];
    assert_labels(&profile, "service_name env zone region thread", &expected);
    assert!(!format!("{profile:?}").contains("checksum"));
}

#[test]
fn a_bad_rule_in_the_agents_file_is_named_with_its_line() {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("profiler.toml");
    let text = "label = ['env=prod']\nrelabel = ['set a=$1 if {process=\"java\"}']\n";
    fs::write(&file, text).unwrap();
    let mut agent = profiler();
    agent.args([
        "agent",
        "--listen=127.0.0.1:0",
        "--pid",
        &std::process::id().to_string(),
    ]);
    let output = agent.arg("--config").arg(file).output().unwrap();
    let error = String::from_utf8(output.stderr).unwrap();
    assert!(!output.status.success());
    assert!(
        error.contains("line 2") && error.contains("no group for $1"),
        "{error}"
    );
}
