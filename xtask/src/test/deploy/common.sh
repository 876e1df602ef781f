# What the checks in the guest share. Each of them defines `show_logs`, and `agent`, which runs a
# client of its agent.
set -eu
NOBODY=65534

fail() {
    echo "FAILED: $*"
    show_logs
    exit 1
}

# `expect WHAT COMMAND...`
expect() {
    what=$1
    shift
    "$@" || fail "$what"
    echo "ok: $what"
}

not() { ! "$@"; }

# The limit is there only to end a check that has failed.
eventually() {
    deadline=$(($(date +%s) + 180))
    until "$@" >/tmp/attempt 2>&1; do
        [ "$(date +%s)" -lt $deadline ] || { cat /tmp/attempt; return 1; }
        sleep 0.3
    done
}

# Linux has 2, and Debian 3.
set_paranoia() { echo "$1" >/proc/sys/kernel/perf_event_paranoid; }

# `status_of PID FIELD`
status_of() { awk -v field="$2:" '$1 == field { print $2 }' "/proc/$1/status"; }

workers_of() { cat "/proc/$1"/task/*/children; }

# `workers_have PID FIELD VALUE`
workers_have() {
    [ "$(for worker in $(workers_of "$1"); do status_of "$worker" "$2"; done | uniq)" = "$3" ]
}

workers_are_nobody() { workers_have "$1" Uid $NOBODY && workers_have "$1" Gid $NOBODY; }

# `samples SELECTOR PATTERN` counts those whose folded stack matches.
samples() {
    agent report --since 1h --format folded -o - --selector "$1" >/tmp/stacks 2>/dev/null || true
    sum_of "$2"
}

sum_of() { awk -v pattern="$1" '$0 ~ pattern { sum += $NF } END { print sum + 0 }' /tmp/stacks; }

has_samples() { [ "$(samples "$1" "$2")" -ge "$3" ]; }

# Whether chain's samples reach from its entry point to its hot function, with a name for each frame.
# The few others are of its start.
are_whole() {
    whole=$(samples "$1" '^chain;_start;[a-z_;]*main;outer;inner')
    cat /tmp/stacks
    [ "$whole" -ge 40 ] && [ $((whole * 100)) -ge $(($(sum_of '^chain;') * 95)) ]
}

has_whole_stacks() { eventually are_whole "$1" && echo "$whole of $(sum_of '^chain;') samples"; }
