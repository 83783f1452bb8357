# Unpacks what a module is built against into headers/: the kernel's own headers,
# and the private ones of hfi1 and mlx5 from the source of the very same build.
release=$(<release)
version=$(<package-version)
update_lists
kbuild=$(apt-cache "${apt_options[@]}" depends "linux-headers-$release" | grep -o 'linux-kbuild.*') ||
	fail "apt no longer offers linux-headers-$release: delete $PWD"
unpack headers "linux-headers-$release" "linux-headers-${release%-amd64}-common" "$kbuild" "linux-source-$KERNEL=$version"

# Debian's makefile expects to be installed.
sed -i "s# /usr/src/# $PWD/headers/usr/src/#" "headers/usr/src/linux-headers-$release/Makefile"
archive=headers/usr/src/linux-source-$KERNEL.tar.xz
tar -xf "$archive" -C headers --strip-components=1 --wildcards \
	'*/drivers/infiniband/hw/hfi1/*.h' '*/drivers/net/ethernet/mellanox/mlx5/core/*.h'
rm "$archive"
