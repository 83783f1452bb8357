# Unpacks the newest stock build of $KERNEL into image/.
update_lists
package=$(apt-cache "${apt_options[@]}" pkgnames "linux-image-$KERNEL." | grep -E '[0-9]-amd64$' | sort -V | tail -n 1) ||
	fail "apt offers no linux-image-$KERNEL for amd64: the lab needs Debian 12's main and security sources"
unpack image "$package"
release=${package#linux-image-}
depmod -b image "$release"
ln -sf "image/boot/vmlinuz-$release" vmlinuz
echo "$release" >release
apt-cache "${apt_options[@]}" show --no-all-versions "$package" | sed -n 's/^Version: //p' >package-version
