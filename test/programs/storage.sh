# Functions that set up NVMe-oF and NFS within a throw-away guest, with a client at $NEAR and its server at $FAR.
# Both keep their data on one RAM disk, which can be made slow. All is undone when the script ends.

NEAR=$IP FAR=$IP
undo=()
later() { undo=("$*" "${undo[@]}"); }
undo_all() {
	for step in "${undo[@]}"; do eval "$step"; done
	undo=()
}
trap undo_all EXIT

load_modules() {
	modprobe -a "$@"
	later "await modprobe -r $*"
}

# use_two_devices takes the path of delayed-link.sh. Soft-RoCE's own loopback passes no filter, so nothing could be lost on it.
use_two_devices() {
	NEAR=198.51.100.1 FAR=198.51.100.2
	[[ -e /sys/class/infiniband/far0 ]] || later 'rdma link delete near0; rdma link delete far0; ip link delete veth-near0'
	"$1" 0ms
	# Two CPUs would take packets out of order, and Soft-RoCE on 6.1 can hang for good if it must resend around a registration.
	for queue in /sys/class/net/veth-{near0,far0}/queues/rx-0/rps_cpus; do
		echo 1 >"$queue"
		later "echo 0 >$queue"
	done
	# An NFS client cannot choose its source address, so the route must lead over the link.
	# ARP's answer comes before rdma_cm listens for it, which would cost the first connection 3 s.
	ip -batch - <<-COMMANDS
		neighbour replace $FAR dev veth-near0 lladdr $(</sys/class/net/veth-far0/address)
		route add $FAR dev veth-near0 src $NEAR table 100
		rule add pref 2 lookup local
		rule add pref 1 to $FAR iif lo lookup 100
		rule delete pref 0
	COMMANDS
	later 'ip rule add pref 0 lookup local; ip rule delete pref 1; ip rule delete pref 2; ip route flush table 100'
}

# lose_for SECONDS [COMMAND] loses every packet of the connections. The command starts meanwhile, and is waited for.
lose_for() {
	local seconds=$1 mend='connectx reset'
	shift
	if [[ $DEVICE == mlx5_0 ]]; then
		connectx lose count=1000000
	else
		nft 'add table inet lab; add chain inet lab in { type filter hook input priority 0; }; add rule inet lab in udp dport 4791 drop'
		mend='nft delete table inet lab'
	fi
	"${@:-true}" &
	sleep "$seconds"
	$mend
	wait $!
}

DISK=/dev/mapper/lab
disk_table() { echo "0 65536 delay /dev/ram0 0 $1"; }
make_disk() {
	modprobe brd rd_nr=1 rd_size=32768
	later modprobe -r brd
	load_modules dm-delay
	dmsetup --noudevsync create lab --table "$(disk_table 0)"
	dmsetup mknodes
	later await dmsetup --noudevsync remove lab
}

# delay_disk MILLISECONDS
delay_disk() {
	dmsetup reload lab --table "$(disk_table "$1")"
	dmsetup --noudevsync --nolockfs resume lab
}

SUBSYSTEM=/sys/kernel/config/nvmet/subsystems/nqn.2026-01.example.secret:lab PORT=/sys/kernel/config/nvmet/ports/1
offer_target() { ln -s $SUBSYSTEM $PORT/subsystems/lab; }
remove_target() { rm -f $PORT/subsystems/lab; }
controller_is() { [[ $(</sys/class/nvme/nvme0/state) == "$1" ]]; }

# start_nvme [OPTIONS] serves a disk, and connects it as /dev/nvme0n1.
start_nvme() {
	load_modules nvmet-rdma nvme-rdma
	mount -t configfs none /sys/kernel/config
	mkdir $SUBSYSTEM $SUBSYSTEM/namespaces/1 $PORT
	later "remove_target; rmdir $PORT $SUBSYSTEM/namespaces/1 $SUBSYSTEM; umount /sys/kernel/config"
	echo 1 >$SUBSYSTEM/attr_allow_any_host
	echo -n $DISK >$SUBSYSTEM/namespaces/1/device_path
	echo 1 >$SUBSYSTEM/namespaces/1/enable
	echo "$FAR" >$PORT/addr_traddr
	echo rdma >$PORT/addr_trtype
	echo 4420 >$PORT/addr_trsvcid
	echo ipv4 >$PORT/addr_adrfam
	offer_target
	connect_nvme "$@"
	later disconnect_nvme
}

connect_nvme() {
	echo "transport=rdma,traddr=$FAR,host_traddr=$NEAR,trsvcid=4420,nqn=${SUBSYSTEM##*/},nr_io_queues=1,reconnect_delay=1,${1:-keep_alive_tmo=60}" >/dev/nvme-fabrics
	await test -b /dev/nvme0n1
}

disconnect_nvme() { echo 1 >/sys/class/nvme/nvme0/delete_controller; }

stop_serving_nfs() { echo 0 >/proc/fs/nfsd/threads; }
serve_nfs() {
	echo "rdma 20049" >/proc/fs/nfsd/portlist
	echo 2 >/proc/fs/nfsd/threads
}

# start_nfs serves a filesystem on the disk, and mounts it on /run/nfs.
start_nfs() {
	load_modules rpcrdma nfsv4 nfsd ext4
	mkdir -p /run/export /run/nfs
	mkfs.ext4 -qF -O ^has_journal $DISK
	mount $DISK /run/export
	mount -t nfsd nfsd /proc/fs/nfsd
	mount -t tmpfs lib /var/lib
	later await umount -q /run/export
	later umount /var/lib /proc/fs/nfsd
	mkdir -p /var/lib/nfs/{v4recovery,rpc_pipefs}
	touch /var/lib/nfs/{etab,rmtab}
	exportfs -i -o rw,sync,fsid=0,insecure,no_root_squash,no_subtree_check "$NEAR:/run/export"
	rpc.mountd -F -N 2 -N 3 2>/dev/null &
	later "stop_serving_nfs; exportfs -ua; exportfs -f; kill $!; wait $! || true"
	echo "-3 +4" >/proc/fs/nfsd/versions
	echo 10 >/proc/fs/nfsd/nfsv4gracetime
	serve_nfs
	mount -i -t nfs4 -o "vers=4.2,proto=rdma,port=20049,addr=$FAR,clientaddr=$NEAR" "$FAR:/" /run/nfs
	later umount /run/nfs
	# This waits for the end of the server's grace period.
	touch /run/nfs/file
}
