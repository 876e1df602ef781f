//! Text that a profiled program controls: symbols, perf maps, cgroups, pods and containers' files.
#![no_main]

use std::fs;

use profiler::fuzz::{cgroup_path, container_state, perf_map, pod_event};
use profiler_fuzz::{Input, history, seed};
use profiler_inspect::names::readable;

const PARSERS: [fn(&[u8]); 5] = [
    |bytes| drop(readable(&String::from_utf8_lossy(bytes))),
    perf_map,
    |bytes| cgroup_path(&String::from_utf8_lossy(bytes)),
    pod_event,
    state_file,
];

const SEEDS: [&str; 11] = [
    "\0_ZNK6shapes6MatrixIdLi3EE8multiplyERKS1_.isra.0",
    "\0_ZN3app5parse17h0123456789abcdefE.llvm.7",
    "\0_RNvMs_NtCs4Cv8Wi1oAIB_3app5storeINtB4_5StoremE3get",
    "\x010x10 0x10 with spaces\r\n18 4 new\0er\n\0\x0040 10 other\n",
    "\x02/kubepods.slice/kubepods-podHASH.slice/cri-containerd-HASHHASH.scope",
    "\x02/user.slice/user@1000.service/app.slice/a\\x2db@1.service\n/system.slice/run-u12.service",
    concat!(
        "\x03",
        r#"{"type":"ADDED","object":{"metadata":{"name":"a-b","labels":{"pod-template-hash":"b"},
        "ownerReferences":[{"kind":"ReplicaSet","name":"a-b","controller":true}]},
        "spec":{"containers":[{"name":"c","image":"r:5/i:1@sha256:HASH"}]},
        "status":{"containerStatuses":[{"name":"c","containerID":"x://1"}]}}}"#
    ),
    "\x04{\"Name\":\"/web\",\"Config\":{\"Image\":\"nginx:1.27\",\"Labels\":null}}",
    "\x04{\"Name\":\"/web\",\"Config\":{\"Image\":\"sha256:HASH\",\"Labels\":{\"a\":\"b\"}}}",
    "\x04{\"annotations\":{\"io.kubernetes.cri.container-name\":\"web\"}}",
    "\x04[{\"id\":\"ID\",\"names\":[\"db\"],\"metadata\":\"{\\\"image-name\\\":\\\"redis:7\\\"}\"}]",
];

fn state_file(bytes: &[u8]) {
    let root = history::scratch();
    for path in [
        "var/lib/docker/containers/ID/config.v2.json",
        "run/containerd/io.containerd.runtime.v2.task/k8s.io/ID/config.json",
        "run/containers/storage/overlay-containers/containers.json",
    ] {
        let path = root.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
    container_state(root.path(), "ID");
}

fn seeds() -> [String; SEEDS.len()] {
    SEEDS.map(|text| text.replace("HASH", &"5e".repeat(16)))
}

libfuzzer_sys::fuzz_target!(init: seed(seeds), |bytes| {
    let mut input = Input(bytes);
    input.choose(&PARSERS)(input.0);
});
