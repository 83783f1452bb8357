# Adds the private headers of hfi1 and mlx5 to headers/, from the source of the very same build.
if [[ ! -d headers/drivers ]]; then
	update_lists
	unpack source "linux-source-$KERNEL=$(<package-version)"
	tar -xf "source/usr/src/linux-source-$KERNEL.tar.xz" -C source --strip-components=1 --wildcards \
		'*/drivers/infiniband/hw/hfi1/*.h' '*/drivers/net/ethernet/mellanox/mlx5/core/*.h'
	mv source/drivers headers
	rm -rf source
fi
