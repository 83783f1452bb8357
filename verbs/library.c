//go:build linux && cgo

#define _GNU_SOURCE
#include "library.h"

#include <dlfcn.h>
#include <stdio.h>

struct rt_library rt;

// dlerror's text belongs to the thread, which the goroutine may leave before it reads the text.
static const char *complaint(void)
{
	static char text[512];

	snprintf(text, sizeof(text), "%s", dlerror());
	return text;
}

#define RESOLVE(name, version)                    \
	rt.name = dlvsym(handle, #name, version); \
	if (!rt.name)                             \
		return complaint();

const char *rt_load_ibverbs(void)
{
	void *handle = dlopen("libibverbs.so.1", RTLD_NOW | RTLD_GLOBAL);

	if (!handle)
		return complaint();
	RT_IBVERBS_SYMBOLS(RESOLVE)
	rt.ibv_get_device_index = dlvsym(handle, "ibv_get_device_index", "IBVERBS_1.9");
	return NULL;
}

const char *rt_load_rdmacm(void)
{
	void *handle = dlopen("librdmacm.so.1", RTLD_NOW);

	if (!handle)
		return complaint();
	RT_RDMACM_SYMBOLS(RESOLVE)
	return NULL;
}

struct ibv_device **rt_device_list(int *count)
{
	return rt.ibv_get_device_list(count);
}

void rt_free_device_list(struct ibv_device **list)
{
	rt.ibv_free_device_list(list);
}
