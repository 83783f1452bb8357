# Unpacks the kernel's headers, which a module is built against, into headers/.
release=$(<release)
update_lists
kbuild=$(apt-cache "${apt_options[@]}" depends "linux-headers-$release" | grep -o 'linux-kbuild.*') ||
	fail "apt no longer offers linux-headers-$release: delete $PWD"
unpack headers "linux-headers-$release" "linux-headers-${release%-amd64}-common" "$kbuild"

# Debian's makefile expects to be installed.
sed -i "s# /usr/src/# $PWD/headers/usr/src/#" "headers/usr/src/linux-headers-$release/Makefile"
