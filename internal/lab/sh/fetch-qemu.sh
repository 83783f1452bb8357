# Unpacks the QEMU of Debian 12's backports into image/. It runs on the libraries of Debian 12's own,
# 7.2, under which a guest with two CPUs has frozen while the kernel patched its code for a probe.
update_lists
use_suite bookworm-backports
unpack image {qemu-system-{x86,data},seabios}/bookworm-backports
