# Packs busybox, $INIT and the modules that reach the host into the file $OUTPUT.
set -euo pipefail
export PATH=$PATH:/usr/sbin:/sbin
root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT
mkdir "$root"/{bin,modules,host}
cp /bin/busybox "$root/bin"
printf '%s' "$INIT" >"$root/init"
chmod +x "$root/init"

# The numbers keep modprobe's order, which puts dependencies first.
modprobe -d image -S "$(<release)" --show-depends -a virtio_pci virtio_console 9pnet_virtio 9p |
	awk '$1 == "insmod" && !seen[$2]++ { print 100 + NR, $2 }' |
	while read -r number module; do
		xz -dcf "$module" >"$root/modules/$number.ko"
	done
(cd "$root" && find . | cpio --quiet -o -H newc -R 0:0) >"$OUTPUT"
