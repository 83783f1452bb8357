// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Copies the error entries of mlx5's CQs before they are lost. libmlx5 wipes a QP's entries once the kernel
// has destroyed or reset it, and a process that exits loses its memory before its objects.
// The bytes before a CQE's last 20 may be payload, and are never read.
#include "state.h"

enum { CQE_SIZE = 64, CQE_FAILED_SEND = 13, CQE_FAILED_RECEIVE = 14, CQE_UNUSED = 15 };
enum { CQE_OWNER = 1, CQE_COMPRESSED = 3 << 2, SYNDROME_FLUSHED = 5 };

enum {
	// A search goes back through so many entries at most, of which so many may be successes.
	DEEPEST_SEARCH = 16384,
	MOST_SUCCESSES = 1024,
	// A process that exits may have thousands of CQs. Once they have used this many reads, each gets a few.
	READS_AT_EXIT = 1 << 17,
	FEW_READS = 16,
};

struct control {
	u8 length_and_time[11], syndrome;
	// request has the request's opcode, and then the QP's number.
	__be32 request;
	u8 counter_and_signature[3], kind;
};

// A search first halves its way to the newest entry, since not every program says what it has consumed.
struct search {
	struct remains_record found;
	u64 ring;
	u32 stride, last_place;
	// place is of the lap that entry 0 belongs to, and beyond is not.
	u32 place, beyond, owner;
	// qpn is the one QP that matters, or 0.
	u32 qpn, left, successes_left;
	// These serve a process's exit.
	s32 reads_left;
	u32 next_cq;
};
TABLE(searches, MAP_PERCPU_ARRAY, 1, u32, struct search);

static __always_inline struct search *this_search(void)
{
	u32 zero = 0;

	return bpf_map_lookup_elem(&searches, &zero);
}

// REPEAT makes a function that calls step until it gives 0. The verifier goes through a global one only once,
// however loops are nested. The outermost are inlined, since calls may be only eight deep.
#define REPEAT(linkage, name, step, times)                          \
	linkage int name(void)                                      \
	{                                                           \
		_Pragma("nounroll") for (int i = 0; i < times; i++) \
			if (!step())                                \
				return false;                       \
		return true;                                        \
	}

static __always_inline bool read_entry(struct search *search, u32 place, struct control *entry)
{
	u64 end = search->ring + (place + 1ULL) * search->stride;

	search->reads_left--;
	return !bpf_probe_read_user(entry, sizeof(*entry), (void *)(end - sizeof(*entry))) && entry->kind >> 4 != CQE_UNUSED;
}

static __always_inline u32 entry_qpn(struct control *entry)
{
	return __builtin_bswap32(entry->request) & 0xffffff;
}

static __always_inline bool entry_failed(struct control *entry)
{
	return entry->kind >> 4 == CQE_FAILED_SEND || entry->kind >> 4 == CQE_FAILED_RECEIVE;
}

static __always_inline bool entry_flushed(struct control *entry)
{
	return entry_failed(entry) && entry->syndrome == SYNDROME_FLUSHED;
}

// keep_entry keeps errors, and the success before a QP's first. Flushes may take only half of the room.
static __always_inline void keep_entry(struct remains_record *found, struct control *entry)
{
	u64 count = found->count, newer_place = (count - 1) % MOST_REMNANTS;
	struct remnant *kept = &found->remnants[newer_place];
	struct control *newer = (void *)kept->control;
	bool continues = count && entry_failed(newer) && entry_qpn(newer) == entry_qpn(entry);

	if (!(continues && entry_flushed(entry) && entry_flushed(newer) && entry->kind >> 4 == newer->kind >> 4)) {
		if (!(entry_failed(entry) || continues) || count >= MOST_REMNANTS || (entry_flushed(entry) && count >= MOST_REMNANTS / 2))
			return;
		kept = &found->remnants[count % MOST_REMNANTS];
		kept->run = 0;
		found->count++;
	}
	*(struct control *)kept->control = *entry;
	kept->run++;
}

__noinline int search_once(void)
{
	struct search *search = this_search();
	struct control entry, again;
	u32 place;

	if (!search)
		return false;
	if (search->beyond - search->place > 1) {
		place = search->place + (search->beyond - search->place) / 2;
		if (read_entry(search, place, &entry) && (entry.kind & CQE_OWNER) == search->owner)
			search->place = place;
		else
			search->beyond = place;
		return true;
	}
	place = search->place;
	search->place = (place - 1) & search->last_place;
	search->beyond = search->place;
	if (!search->left-- || !read_entry(search, place, &entry))
		return false;
	// What follows such an entry has another form.
	if ((entry.kind & CQE_COMPRESSED) == CQE_COMPRESSED) {
		search->found.count = 0;
		return false;
	}
	// The adapter may be writing it.
	if (entry_failed(&entry) &&
	    (!read_entry(search, place, &again) || again.request != entry.request || again.syndrome != entry.syndrome || again.kind != entry.kind))
		return false;
	if (!search->qpn || entry_qpn(&entry) == search->qpn)
		keep_entry(&search->found, &entry);
	// A QP that has failed succeeds no more, so nothing older than a success concerns it.
	return entry_failed(&entry) || (entry_qpn(&entry) != search->qpn && --search->successes_left);
}

REPEAT(__noinline, search_32, search_once, 32)
REPEAT(__noinline, search_1024, search_32, 32)
REPEAT(static __always_inline, search_all, search_1024, DEEPEST_SEARCH / 1024 + 1)

// is_own_memory reports whether umem is an ib_umem of that device, in the calling process.
__noinline int is_own_memory(u64 umem, u64 device)
{
	struct task_struct *task = (void *)bpf_get_current_task();

	return (s64)umem < 0 && PEEK(u64, umem + layout.umem_device) == device &&
	       PEEK(u64, umem + layout.umem_owner) == (u64)BPF_CORE_READ(task, mm);
}

// find_verbs_ring takes the first ib_umem that an mlx5_ib_cq points to, so that it needs no BTF.
static __always_inline void find_verbs_ring(struct search *search, u64 ib_cq)
{
	const int words = 64;
	u64 device = PEEK(u64, ib_cq + layout.cq_device), umem;

#pragma nounroll
	for (int i = 0; i < words; i++) {
		umem = PEEK(u64, ib_cq + layout.mlx5_cq_memory + 8 * i);
		if (is_own_memory(umem, device)) {
			search->ring = PEEK(u64, umem + layout.umem_address);
			search->last_place = PEEK(u32, ib_cq + layout.cq_cqe);
			search->stride = PEEK(u64, umem + layout.umem_length) / (search->last_place + 1ULL);
			return;
		}
	}
}

// save_entries records the errors of one QP in a CQ of the calling process, or of every QP if qpn is 0.
__noinline int save_entries(u64 key, u32 qpn)
{
	struct task_struct *task = (void *)bpf_get_current_task();
	struct search *search = this_search();
	struct cq *cq = find_cq(key);
	struct control first;
	u64 size;

	if (!cq || !search || cq->pid != bpf_get_current_pid_tgid() >> 32 || !BPF_CORE_READ(task, mm))
		return 0;
	search->ring = cq->devx_ring & ~(u64)(CQE_SIZE - 1);
	search->last_place = (1 << (cq->devx_ring & DEVX_RING_LOG_SIZE)) - 1;
	search->stride = cq->devx_ring & DEVX_RING_WIDE ? 2 * CQE_SIZE : CQE_SIZE;
	if (cq->ib_cq)
		find_verbs_ring(search, cq->ib_cq);
	if (!search->ring || (search->stride != CQE_SIZE && search->stride != 2 * CQE_SIZE) || !read_entry(search, 0, &first))
		return 0;
	search->owner = first.kind & CQE_OWNER;
	search->place = search->found.count = 0;
	search->beyond = search->last_place + 1;
	search->left = !qpn && search->reads_left <= 0 ? FEW_READS : DEEPEST_SEARCH;
	if (search->left > search->beyond)
		search->left = search->beyond;
	search->successes_left = MOST_SUCCESSES;
	search->qpn = qpn;
	search_all();

	size = __builtin_offsetof(struct remains_record, remnants) + search->found.count * sizeof(struct remnant);
	if (!search->found.count || size > sizeof(search->found))
		return 0;
	search->found.header = (struct header){ bpf_ktime_get_ns(), RECORD_REMAINS };
	search->found.cq = key;
	if (!emit_bytes(&search->found, size))
		count_loss(LOSS_RING_FULL, cq->pid);
	return 0;
}

static __always_inline void save_qp_entries(u64 send_cq, u64 recv_cq, u32 qpn)
{
	save_entries(send_cq, qpn);
	if (recv_cq != send_cq)
		save_entries(recv_cq, qpn);
}

// save_verbs_entries is for a QP that is about to be destroyed or reset.
static __always_inline void save_verbs_entries(u64 ib_qp)
{
	if (layout.mlx5_cq_memory && find_qp(ib_qp))
		save_qp_entries(PEEK(u64, PEEK(u64, ib_qp + layout.qp_send_cq) + layout.cq_uobject),
				PEEK(u64, PEEK(u64, ib_qp + layout.qp_recv_cq) + layout.cq_uobject), PEEK(u32, ib_qp + layout.qp_num));
}

__noinline int save_next_cqs(void)
{
	struct search *search = this_search();
	u32 pid = bpf_get_current_pid_tgid() >> 32;

	if (!search)
		return false;
#pragma nounroll
	for (int i = 0; i < 32; i++) {
		struct slot *slot = slot_at(&cqs, search->next_cq++);

		if (!slot)
			return false;
		if (slot->tag && ((struct cq *)(slot + 1))->pid == pid)
			save_entries(slot->tag - 1, 0);
	}
	return true;
}

REPEAT(__noinline, save_1024_cqs, save_next_cqs, 32)
REPEAT(static __always_inline, save_all_cqs, save_1024_cqs, (1 << CQ_TABLE_BITS) / 1024)

// taskstats_exit(task, is_last) comes just before a thread gives up its memory.
ON_ENTRY(process_ending, 2)
{
	struct search *search = this_search();

	if (!(u32)arg2 || !search || !layout.mlx5_cq_memory || !uses_rdma(bpf_get_current_pid_tgid() >> 32))
		return;
	search->next_cq = 0;
	search->reads_left = READS_AT_EXIT;
	save_all_cqs();
}
