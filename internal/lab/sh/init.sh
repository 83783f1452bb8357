#!/bin/busybox sh
# The guest's first process: makes the host's files its root, then becomes the agent.
set -e
/bin/busybox --install -s /bin
for module in /modules/*.ko; do
	insmod "$module"
done

# Only the root is cached. The other shares change while the guest runs.
ninep=trans=virtio,version=9p2000.L,msize=512000
mount -t 9p -o $ninep,ro,cache=loose root /host
cd /host
mount -t 9p -o $ninep shared mnt
mount -t tmpfs -o mode=755 run run
mkdir run/lab run/bin
mkdir -m 1777 run/tmp
mount -t 9p -o $ninep control run/lab

mount -t proc proc proc
mount -t sysfs sysfs sys
mount -t debugfs debugfs sys/kernel/debug
mount -t tracefs tracefs sys/kernel/tracing
mount -t bpf bpf sys/fs/bpf
mount -t cgroup2 cgroup2 sys/fs/cgroup
mount -t devtmpfs devtmpfs dev
mkdir dev/shm dev/pts
mount -t tmpfs shm dev/shm
mount -t devpts devpts dev/pts
ln -s /proc/self/fd dev/fd
ln -s fd/0 dev/stdin
ln -s fd/1 dev/stdout
ln -s fd/2 dev/stderr
cd /
exec switch_root /host /bin/bash /run/lab/agent.sh
