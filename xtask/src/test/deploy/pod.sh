# Runs the chart's pod under runc, beside other containers, and replaces it. Then the same for the
# Compose file's agent.
. ./common.sh
# Where containerd keeps a container's bundle, and so where the agent looks for its names.
TASKS=/run/containerd/io.containerd.runtime.v2.task/k8s.io

show_logs() { tail -n 40 /tmp/*.log; }
agent() { runc exec "$current" profiler "$@"; }
pid_of() { cat "/tmp/$1.pid"; }
cgroup_of() { echo "/sys/fs/cgroup/kubepods/$(cat "pods/$1/id")"; }
has_stopped() { runc state "$1" | grep -q stopped; }

# `start POD IMAGE`, on an overlay as a runtime would.
start() {
    bundle=$TASKS/$(cat "pods/$1/id")
    mkdir -p "$bundle/rootfs" "/var/upper/$1" "/var/work/$1" $(cat "pods/$1/host-paths")
    cp "pods/$1/config.json" "$bundle"
    mountpoint -q "$bundle/rootfs" ||
        mount -t overlay -o "lowerdir=/var/images/$2,upperdir=/var/upper/$1,workdir=/var/work/$1" image "$bundle/rootfs"
    runc run --detach --pid-file "/tmp/$1.pid" --bundle "$bundle" "$1" >"/tmp/$1.log" 2>&1 || fail "$1 does not start"
}

stop() {
    runc kill "$1" "$2"
    eventually has_stopped "$1"
    runc delete "$1"
}

in_pod_network() { nsenter --net --target "$(pid_of "$current")" "$@"; }

probes_pass() {
    for url in $(cat "pods/$current/probes"); do
        eventually in_pod_network curl --fail --insecure "$url" || return 1
    done
    [ -s "pods/$current/probes" ]
}

# `scrapes METRIC URL FLAGS...`, with the token that Prometheus gets.
scrapes() {
    metric=$1
    shift
    in_pod_network curl --silent --header "Authorization: Bearer $(cat "$metrics_token")" "$@" | grep -q "^$metric"
}

stays_within_its_memory() {
    cgroup=$(cgroup_of "$current")
    echo "$(($(cat "$cgroup/memory.peak") >> 20)) MiB at the peak, of $(($(cat "$cgroup/memory.max") >> 20))"
    grep -qx 'max 0' "$cgroup/memory.events"
}

# `profiles TARGET`
profiles() {
    start "$1" shop
    expect "another container's stacks are whole and named" has_whole_stacks \
        "{service_name=\"$1\", pod=\"$1\", namespace=\"default\", version=\"v2\"}"
    expect 'the workers are nobody' eventually workers_are_nobody "$(pid_of "$current")"
    expect 'it stays within its memory' stays_within_its_memory
}

start_agent() {
    current=$1
    start "$1" profiler
}

cp -r secrets /run/secrets
chmod 400 /run/secrets/*/*
# The agent's image holds what the Dockerfile takes from the package.
for image in profiler shop busybox; do mkdir -p /var/images/$image/usr/bin; done
dpkg-deb --extract profiler.deb /tmp/package
cp /tmp/package/usr/bin/profiler /var/images/profiler/usr/bin
install -o 1000 -m 700 chain /var/images/shop/usr/bin
cp /bin/busybox /var/images/busybox/usr/bin
for applet in $(busybox --list | grep -vx busybox); do ln -s busybox "/var/images/busybox/usr/bin/$applet"; done

echo '--- The chart as it comes, on a kernel as Debian sets it up'
metrics_token=/run/secrets/profiler/metrics
start_agent default
expect 'the probes pass' probes_pass
profiles cart
expect 'the API server was down all along' grep -q 'Connection refused' /tmp/default.log
expect "the node's cgroups are read" eventually scrapes 'profiler_.*throttled.*"cart"' 127.0.0.1:4747/metrics
stop cart KILL
recorded=$(samples '{pod="cart", host="node-1"}' inner)
expect 'the host is the node' [ "$recorded" -gt 0 ]
stop default TERM

echo '--- Its replacement, with mutual TLS and without CAP_SYS_ADMIN'
set_paranoia 2
start_agent narrow
expect 'the probes pass' probes_pass
expect "the history has kept its $recorded samples" has_samples '{pod="cart"}' inner "$recorded"
profiles search
tls='profiler_build_info https://127.0.0.1:4747/metrics --cacert /run/secrets/tls/tls.crt'
expect 'a scrape needs a certificate' not scrapes $tls
expect 'a scrape with one is good' scrapes $tls --cert /run/secrets/tls/tls.crt --key /run/secrets/tls/tls.key
stop search KILL
stop narrow TERM
set_paranoia 3

echo "--- The Compose file's own services"
make_secrets() {
    start secrets busybox
    eventually has_stopped secrets
    runc delete secrets
    cat /tmp/secrets.log
    find /var/volumes/grafana-secrets /var/volumes/prometheus-secrets -type f | sort | xargs stat -c '%n %u %a %s'
    cat /var/volumes/*/* | md5sum
}
secrets=$(make_secrets)
expect 'each reader gets its own secrets' [ "$(echo "$secrets" | head -n -1 | cut -d / -f 4-)" = \
    'grafana-secrets/admin_password 472 600 48
grafana-secrets/query_token 472 600 48
prometheus-secrets/metrics_token 65534 600 48' ]
expect 'they are made only once' [ "$(make_secrets)" = "$secrets" ]
metrics_token=/var/volumes/prometheus-secrets/metrics_token
start_agent profiler
profiles stock
expect "Prometheus's token is good" scrapes profiler_build_info 127.0.0.1:4747/metrics
stop stock KILL
stop profiler TERM
