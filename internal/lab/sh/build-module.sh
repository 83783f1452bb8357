# Builds the one module in the folder $SOURCE into the file $OUTPUT.
# Debian 12's compiler also serves for Debian 11's kernel.
set -euo pipefail
make -s -C "headers/usr/src/linux-headers-$(<release)" M="$SOURCE" DRIVERS="$PWD/headers/drivers" \
	CC=gcc-12 CONFIG_DEBUG_INFO_BTF_MODULES= modules
cp "$SOURCE"/*.ko "$OUTPUT"
