/* Control verbs that take long or never return. */
#include "traffic.h"

#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

enum { ACK_DELAY_MS = 700 };

static int mebibytes = 512;

/* The memory is untouched and in small pages, so the call has to fault in each one. */
static int64_t time_registration(size_t bytes)
{
	struct ibv_pd *pd = need(ibv_alloc_pd(device()), "ibv_alloc_pd");
	void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	expect(memory != MAP_FAILED, "mmap: %s", strerror(errno));
	madvise(memory, bytes, MADV_NOHUGEPAGE);
	fact("bytes", bytes);
	int64_t start = now_ms();
	struct ibv_mr *mr = need(ibv_reg_mr(pd, memory, bytes, IBV_ACCESS_LOCAL_WRITE), "ibv_reg_mr");
	int64_t registered = now_ms();
	check(ibv_dereg_mr(mr), "ibv_dereg_mr");
	fact("dereg_ms", now_ms() - registered);
	check(ibv_dealloc_pd(pd), "ibv_dealloc_pd");
	munmap(memory, bytes);
	return registered - start;
}

static void slow_registration(int link)
{
	expect_stall(time_registration((size_t)mebibytes << 20));
}

/* There is no GPU to export a buffer, so the call fails once it has reached the driver. */
static void bad_dmabuf(int link)
{
	struct ibv_pd *pd = need(ibv_alloc_pd(device()), "ibv_alloc_pd");
	struct ibv_mr *mr = ibv_reg_dmabuf_mr(pd, 0, (size_t)mebibytes << 20, 0, pd->context->async_fd, IBV_ACCESS_LOCAL_WRITE);

	expect(!mr && errno == EINVAL, "ibv_reg_dmabuf_mr should have refused the descriptor, but gave: %s", strerror(errno));
}

static void quick_verbs(int link)
{
	time_registration(BUFFER_BYTES);
	healthy_client(link);
}

/* Switches ARP on the device's link, and returns whether it was on. */
static bool set_arp(bool on)
{
	struct ifreq request = { 0 };
	int control = socket(AF_INET, SOCK_DGRAM, 0);

	need(if_indextoname(ipv4_gid(device()).ndev_ifindex, request.ifr_name), "if_indextoname");
	check(ioctl(control, SIOCGIFFLAGS, &request), "reading the link's flags");
	bool was_on = !(request.ifr_flags & IFF_NOARP);
	if (was_on != on) {
		request.ifr_flags ^= IFF_NOARP;
		check(ioctl(control, SIOCSIFFLAGS, &request), "switching ARP (needs root)");
	}
	close(control);
	return was_on;
}

static void slow_rtr(int link)
{
	struct endpoint *end = open_endpoint(link, default_settings);

	end->remote = end->local;
	aim_at_absent_host(end);
	bool arp_was_on = set_arp(true);
	int64_t start = now_ms();
	int error = move_to_rtr(end);
	int64_t took = now_ms() - start;
	set_arp(arp_was_on);
	fact("errno", error);
	expect(error == ETIMEDOUT, "RTR should have timed out, but gave: %s", strerror(error));
	expect_stall(took);
	destroy_endpoint(end);
}

static void slow_ah(int link)
{
	struct endpoint *end = open_endpoint(link, default_settings);
	struct ibv_ah_attr attr = { .is_global = true, .port_num = PORT, .grh.hop_limit = 1 };

	end->remote = end->local;
	aim_at_absent_host(end);
	attr.grh.dgid = end->remote.gid;
	attr.grh.sgid_index = ipv4_gid(device()).gid_index;
	bool arp_was_on = set_arp(true);
	int64_t start = now_ms();
	int error = ibv_create_ah(end->pd, &attr) ? 0 : errno;
	int64_t took = now_ms() - start;
	set_arp(arp_was_on);
	expect(error == ETIMEDOUT, "ibv_create_ah should have timed out, but gave: %s", strerror(error));
	expect_stall(took);
	destroy_endpoint(end);
}

static struct endpoint *collect_unacked_events(int link)
{
	refuse_busy_polling();
	struct endpoint *end = connect_endpoint(link, default_settings);

	end->withhold_acks = true;
	ask_rounds(end, GOOD_ROUNDS);
	meet(link);
	fact("unacked", end->count.events);
	expect(end->count.events > 0, "no event came");
	return end;
}

static void unacked(int link)
{
	struct endpoint *end = collect_unacked_events(link);

	check(ibv_destroy_qp(end->qp), "ibv_destroy_qp");
	start_thread(end_hang, &link);
	ibv_destroy_cq(end->cq);
	die("ibv_destroy_cq returned, but should hang");
}

static void batched_ack(int link)
{
	struct endpoint *end = collect_unacked_events(link);

	sleep_ms(ACK_DELAY_MS);
	ibv_ack_cq_events(end->cq, end->count.events);
	destroy_endpoint(end);
	sleep_ms(ACK_DELAY_MS); /* a sleep after the destroy must not pass for a hang in it */
}

static const struct mode modes[] = {
	{ "healthy", "a small registration, RTR and teardown", quick_verbs, healthy_server },
	{ "slow-reg", "a large registration of untouched memory", slow_registration },
	{ "bad-dmabuf", "a registration of a descriptor that is no dma-buf", bad_dmabuf },
	{ "slow-rtr", "RTR towards a neighbour that answers no ARP", slow_rtr },
	{ "slow-ah", "an address handle for such a neighbour", slow_ah },
	{ "unacked", "ibv_destroy_cq with events not acknowledged", unacked, healthy_server },
	{ "batched-ack", "all events acknowledged at once, late", batched_ack, healthy_server },
	{ 0 },
};

static const struct flag flags[] = {
	{ "mib", "size of the region to register (512)", .number = &mebibytes },
	{ 0 },
};

int main(int argc, char **argv)
{
	return run_mode(parse_command_line(argc, argv, modes, flags));
}
