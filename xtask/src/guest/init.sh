#!/bin/busybox sh
# The first process of a guest: assembles the root and moves into it.
# Any failure ends this process, which panics the kernel and stops QEMU.
set -e
busybox mkdir -p /dev /proc /new
busybox mount -t proc proc /proc
mount -t devtmpfs dev /dev
for module in /modules/*; do insmod "$module"; done

mount -t ext4 -o noatime,noinit_itable /dev/vda /new
cd /new
mkdir -p dev proc sys tmp run root payload results/out
mount -t ext4 -o noatime,noinit_itable /dev/vdb payload
mount --move /dev dev
mount -t proc proc proc
mount -t sysfs sys sys
mount -t cgroup2 cgroup2 sys/fs/cgroup
mount -t tmpfs tmp tmp
mount -t tmpfs -o mode=755 run run
mkdir -p dev/pts dev/shm
mount -t devpts devpts dev/pts
mount -t tmpfs shm dev/shm
ln -s /proc/self/fd dev/fd
ln -s fd/0 dev/stdin
ln -s fd/1 dev/stdout
ln -s fd/2 dev/stderr
chmod 1777 results/out

printf 'root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n' >etc/passwd
printf 'root:x:0:\nnogroup:x:65534:\n' >etc/group
echo '127.0.0.1 localhost guest' >etc/hosts
hostname guest
ip link set lo up

cp -r /job /supervise /modules run
chroot . /bin/busybox --install -s /usr/bin
[ -x lib/systemd/systemd ] || exec switch_root /new /bin/busybox sh /run/supervise

# With an ID, systemd does not take this for a first boot, at which it would enable every unit.
tr -d - <proc/sys/kernel/random/uuid >etc/machine-id
cat >etc/systemd/system/job.service <<END
[Unit]
FailureAction=poweroff-immediate
[Service]
ExecStart=/bin/busybox sh /run/supervise
END
exec switch_root /new /lib/systemd/systemd --unit=job.service
