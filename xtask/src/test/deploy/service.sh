# Takes the .deb through its life under a real systemd.
. ./common.sh
DROP_INS=/etc/systemd/system/profiler.service.d
CONFIG=/etc/profiler/profiler.toml

show_logs() { journalctl --no-pager --lines 40 --unit profiler; }
agent() { profiler "$@"; }
main_pid() { systemctl show --property MainPID --value profiler; }
is_running() { systemctl --quiet is-active profiler; }
is_serving() { curl --silent --fail --output /dev/null 127.0.0.1:4747/healthz; }
has_failed() { systemctl --quiet is-failed profiler; }
is_silent() { output=$("$@" 2>&1) && [ -z "$output" ] || { echo "$output"; false; }; }

# `start_target SERVICE PROGRAM [LOADER]`. Only the right capabilities can read it: it is another
# user's, private and deleted. Through a loader, it is mapped like a library.
start_target() {
    install -o 1000 -m 700 "$2" /run/chain
    systemd-run --quiet --unit "$1" setpriv --reuid 1000 --regid 1000 --clear-groups ${3-} /run/chain 3600000
    eventually sh -c "journalctl --unit $1 | grep -q ready"
    rm /run/chain
    target=$(systemctl show --property MainPID --value "$1")
}

# Runs a script with the unit's capabilities and in its sandbox.
in_sandbox() {
    echo "$1" >/run/probe
    systemctl --quiet reload profiler 2>/dev/null
}

reads_targets_memory() {
    page=$((0x$(head -n 1 "/proc/$target/maps" | cut -d - -f 1) / 4096))
    in_sandbox "dd if=/proc/$target/mem bs=4096 skip=$page count=1 | grep -q ELF"
}

can_end_workers() { in_sandbox "kill -0 $(workers_of "$(main_pid)")"; }
is_hastened() { cat "/proc/$(main_pid)"/task/*/stat | awk '$19 == -10 { found = 1 } END { exit !found }'; }

# Restarts it with a drop-in of these lines, in which a failure is final.
restart_with() {
    printf '%s\n' '[Service]' Restart=no StartLimitInterval=0 'ExecReload=/bin/sh /run/probe' "$@" >$DROP_INS/test.conf
    systemctl daemon-reload
    systemctl restart profiler
    eventually has_settled
}
has_settled() { has_failed || is_serving; }

# Whether the samples that were taken without this capability lack the target's names.
loses_names() {
    eventually has_samples "{service_name=\"library\", without=\"$1\"}" . 10 &&
        ! grep -q inner /tmp/stacks
}

echo '--- The package, on a kernel as Debian sets it up'
expect 'it installs' dpkg --install profiler.deb
expect 'systemd-analyze verify finds nothing' is_silent systemd-analyze verify profiler.service
systemd-analyze security profiler.service | tail -n 1
expect 'it starts nothing by itself' not is_running
expect 'it enables nothing by itself' not systemctl --quiet is-enabled profiler
start_target cart chain
systemctl --quiet enable --now profiler
expect 'stacks are whole and named' has_whole_stacks '{service_name="cart"}'
expect 'the workers are nobody' eventually workers_are_nobody "$(main_pid)"

sed -i '/These are examples/,$!s/^#\([a-z-]* = \)/\1/' $CONFIG
edited=$(cat $CONFIG) before=$(main_pid)
systemctl stop cart
expect 'it upgrades' dpkg --install profiler.deb
expect 'the edited settings are kept' [ "$(cat $CONFIG)" = "$edited" ]
expect 'the service is restarted' [ "$(main_pid)" != "$before" ]
expect 'the history is kept' has_whole_stacks '{service_name="cart"}'

echo "--- With the unit's own capabilities alone"
mkdir -p $DROP_INS
ln -s /dev/null $DROP_INS/sys-admin.conf
restart_with
expect "Debian's setting needs CAP_SYS_ADMIN" has_failed
set_paranoia 2
start_target search chain
restart_with
capabilities=$(systemctl show --property CapabilityBoundingSet --value profiler | tr a-z A-Z)
echo "$capabilities"
expect 'stacks are whole and named' has_whole_stacks '{service_name="search"}'
expect 'the workers are nobody' eventually workers_are_nobody "$(main_pid)"
expect 'a worker can be ended' eventually can_end_workers
expect 'the walker has priority' is_hastened
expect "another user's memory can be read" reads_targets_memory
expect 'the system cannot be written' not in_sandbox 'touch /etc/written'
systemctl stop search
start_target library dynamic "$(ls /lib*/ld-linux*.so.* | head -n 1)"
restart_with
expect 'a deleted library is named' eventually has_samples '{service_name="library"}' 'main;outer;inner' 10

for capability in $capabilities; do
    restart_with "CapabilityBoundingSet=~$capability" "Environment=PROFILER_LABEL=without=$capability"
    case $capability in
    CAP_BPF | CAP_PERFMON) check=has_failed ;;
    CAP_SYS_PTRACE | CAP_DAC_READ_SEARCH | CAP_CHECKPOINT_RESTORE) check="loses_names $capability" ;;
    CAP_SETUID | CAP_SETGID) check="not workers_are_nobody $(main_pid)" ;;
    CAP_KILL) check='not can_end_workers' ;;
    CAP_SYS_NICE) check='not is_hastened' ;;
    *) fail "nothing shows that $capability is needed" ;;
    esac
    [ "$check" = has_failed ] || is_serving || fail "it does not start without $capability"
    expect "$capability is needed" $check
done

echo '--- Removal'
systemctl stop library
restart_with
rm -r $DROP_INS
expect 'it is removed' dpkg --remove profiler
expect 'the service is stopped' not is_running
expect 'the settings and the history are kept' ls -d $CONFIG /var/lib/profiler/history
expect 'it is purged' dpkg --purge profiler
expect 'nothing is left' is_silent find /etc /usr /var/lib -name 'profiler*'
set_paranoia 3
