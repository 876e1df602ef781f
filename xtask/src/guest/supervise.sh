# Runs the job with its output on the host's terminal, hands back the results, and powers off.
set -e
export HOME=/root PATH=/payload:/usr/sbin:/usr/bin PROFILER_TEST_OUT=/results/out

# The port appears a moment after its driver loads.
until port=$(ls /dev/vport*p1 2>/dev/null); do sleep 0.1; done

cd /tmp
status=0
/bin/sh /run/job </dev/null >"$port" 2>&1 || status=$?
echo $status >/results/status
tar -cf /dev/vdc -C /results .
sync
poweroff -f
