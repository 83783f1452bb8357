// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Tables of threads, CQs and QPs. Every hook starts with a look-up, and the kernel's hash maps cost
// five times as much as an array, whose look-up it inlines. So a key has a few places in an array.
#pragma once

#include "kernel.h"
#include "losses.h"

#define TABLE(name, map_type, entries, key_type, value_type) \
	struct {                                             \
		__uint(type, map_type);                      \
		__uint(max_entries, entries);                \
		__uint(key_size, sizeof(key_type));          \
		__uint(value_size, sizeof(value_type));      \
	} name SEC(".maps")

// tag is the key plus one, or 0. claims is not 0 while the slot is taken.
struct slot {
	u64 tag, claims;
};

// Each place comes from mixing the key once more.
#define EACH_PLACE(slot, table, bits, places, key)                                     \
	_Pragma("nounroll") for (u64 tries = 0, mixed = key; tries < places; tries++) \
		if ((slot = slot_at(table, (mixed = (mixed + 1) * 0x9e3779b97f4a7c15) >> (64 - bits))))

static __always_inline struct slot *slot_at(void *table, u32 index)
{
	return bpf_map_lookup_elem(table, &index);
}

static __always_inline void *find(void *table, u32 bits, u32 places, u64 key)
{
	struct slot *slot;

	EACH_PLACE(slot, table, bits, places, key) {
		if (slot->tag == key + 1)
			return slot + 1;
	}
	return 0;
}

// claim takes a free slot. Before 5.12 there is no compare-and-swap, so rivals all back off.
static __always_inline void *claim(void *table, u32 bits, u32 places, u64 key)
{
	struct slot *slot;

	EACH_PLACE(slot, table, bits, places, key) {
		if (slot->claims)
			continue;
		__sync_fetch_and_add(&slot->claims, 1);
		if (*(volatile u64 *)&slot->claims == 1)
			return slot + 1;
		__sync_fetch_and_add(&slot->claims, -1);
	}
	return 0;
}

// release looks in every place, since two CPUs may have inserted a key at once.
static __always_inline void release(void *table, u32 bits, u32 places, u64 key)
{
	struct slot *slot;

	EACH_PLACE(slot, table, bits, places, key) {
		if (slot->tag == key + 1) {
			slot->tag = 0;
			__sync_fetch_and_add(&slot->claims, -1);
		}
	}
}

// OBJECT_TABLE(qp, 17, 8) makes the map qps of 2^17 struct qp, with find_qp, insert_qp and remove_qp.
// With a quarter of it in use, one key in 4^8 finds all its 8 places taken. Each place costs the verifier time.
#define OBJECT_TABLE(type, bits, places)                                                             \
	TABLE(type##s, MAP_ARRAY, 1 << bits, u32, u8[sizeof(struct slot) + sizeof(struct type)]);    \
	static __always_inline struct type *find_##type(u64 key)                                     \
	{                                                                                            \
		return find(&type##s, bits, places, number(key));                                    \
	}                                                                                            \
	static __noinline struct type *insert_##type(u64 key, struct type *fresh)                    \
	{                                                                                            \
		struct type *entry = find_##type(key) ?: claim(&type##s, bits, places, number(key)); \
                                                                                                     \
		if (entry) {                                                                         \
			*entry = *fresh;                                                             \
			asm volatile("" ::: "memory");                                               \
			((struct slot *)entry)[-1].tag = number(key) + 1;                            \
		} else {                                                                             \
			count_loss(LOSS_TABLE_FULL, fresh->pid);                                     \
		}                                                                                    \
		return entry;                                                                        \
	}                                                                                            \
	static __noinline void remove_##type(u64 key)                                                \
	{                                                                                            \
		release(&type##s, bits, places, number(key));                                        \
	}
