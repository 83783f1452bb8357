# Unpacks the QEMU of Debian 12's backports into image/. It runs on the libraries of Debian 12's own.
update_lists
use_suite bookworm-backports
unpack image {qemu-system-{x86,data},seabios}/bookworm-backports
