#!/bin/sh
# Adds two Soft-RoCE devices, near0 and far0, joined by a veth pair with a delay each way.
# On 5.10, Soft-RoCE honours the RNR timer only if the NAK comes after the post has returned.
# For throw-away guests, as root:
#
#   delayed-link.sh [DELAY]        (default 2ms)
#   rnr late -d near0 --server-device far0
set -eu
delay=${1:-2ms}

add_end() { # DEVICE ADDRESS
	link=veth-$1
	# Both addresses are this host's: accept them as sources, and answer ARP on their own link.
	echo 1 >"/proc/sys/net/ipv4/conf/$link/accept_local"
	echo 1 >"/proc/sys/net/ipv4/conf/$link/arp_ignore"
	ip address add "$2/24" dev "$link"
	ip link set "$link" up
	tc qdisc add dev "$link" root netem delay "$delay"
	rdma link add "$1" type rxe netdev "$link"
}

await_end() { # DEVICE
	for _ in $(seq 100); do
		port=/sys/class/infiniband/$1/ports/1
		grep -q ACTIVE "$port/state" && grep -qs :ffff:c633: "$port"/gids/[0-3] && return
		sleep 0.1
	done
	echo "delayed-link.sh: $1 did not come up: see dmesg" >&2
	exit 1
}

[ -e /sys/class/infiniband/far0 ] && exit 0
modprobe -a veth sch_netem
ip link add veth-near0 type veth peer name veth-far0
add_end near0 198.51.100.1
add_end far0 198.51.100.2
await_end near0
await_end far0
