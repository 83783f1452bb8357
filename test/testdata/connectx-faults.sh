#!/bin/bash
# connectx-faults.sh FAULT [ARGUMENT] runs a test program, and prints its output, while a fault strikes it.
set -e
rm -f output go
trap 'cat output' EXIT
await() { until "$@" &>/dev/null; do read -rt 0.2 <>/run/silent || true; done; }

# start_pingpong OPTION... leaves a connected pair that waits for the file go.
start_pingpong() {
	setsid pingpong --start-file go "$@" >output &
	await grep -q client.connected output
}

# Resends are counted by the port, whose counters the kernel caches for 10 ms.
resends() { cat /sys/class/infiniband/mlx5_0/ports/1/hw_counters/roce_adp_retrans; }
has_resent() { (($(resends) >= $1)); }

sent() { cat /sys/class/infiniband/mlx5_0/ports/1/counters/port_xmit_packets; }
has_sent() { (($(sent) >= $1)); }

case $1 in
throttled-perftest)
	limited=/sys/fs/cgroup/limited
	was_throttled() { (($(awk '/nr_throttled/ { print $2 }' $limited/cpu.stat) >= $1)); }
	echo +cpu >/sys/fs/cgroup/cgroup.subtree_control
	mkdir $limited
	before=$(sent)
	ib_send_lat -x 3 -F -u 19 -n 1000000 >/dev/null &
	server=$!
	await grep -q ":$(printf %04X 18515) .* 0A " /proc/net/tcp /proc/net/tcp6
	ib_send_lat -x 3 -F -u 19 -n 1000000 "$IP" >/dev/null &
	printf 'server.pid=%s\nclient.pid=%s\n' $server $! >output
	await has_sent $((before + 200))
	echo 200000 1000000 >$limited/cpu.max
	echo $! >$limited/cgroup.procs
	await was_throttled 3
	echo max >$limited/cpu.max
	await has_sent $(($(sent) + 200))
	kill -KILL $server $!
	wait
	rmdir $limited
	;;
port-down)
	start_pingpong --iters 5
	before=$(resends)
	connectx port down
	touch go
	await has_resent $((before + 6))
	connectx port up
	wait $!
	;;
held-tasklet)
	# The module holds CPU 1, which gets all the adapter's interrupts, while the programs run on CPU 0.
	for irq in $(awk -F: '/mlx5_comp/ { print $1 }' /proc/interrupts); do
		echo 1 >"/proc/irq/$irq/smp_affinity_list"
	done
	taskset -pc 0 $$ >/dev/null
	start_pingpong --iters 100000000 --pause-ms 3
	touch go
	taskset -c 1 insmod "$2"
	rmmod softirqhog
	# Both ends must have come out of their waits: the next messages show it.
	await has_sent $(($(sent) + 4))
	# Both at once: an end that outlived the other would have its next message lost.
	kill -KILL -- -$!
	;;
removal)
	latepeer sleeper >output &
	await grep -q client_waiting output
	await sh -c "rdmatrace report --json t.rdt | grep -q '\"pid\": $!,'"
	connectx remove
	kill $! || true
	wait $! || true
	connectx restore
	;;
esac
