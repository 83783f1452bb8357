// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Keeps an emulated guest from freezing while its kernel patches its own code, as it does for each probe.
//
// The kernel covers an instruction with int3 while it rewrites it. QEMU (7.2 and 10.0) can go on
// running its translation of that int3 after another CPU has removed it. The kernel finds no int3
// in memory and tries again, for ever and with interrupts off. Any write to the byte makes QEMU
// translate it anew, so this handler, which goes before the kernel's own, writes it unchanged.
#include <asm/desc.h>
#include <asm/trapnr.h>
#include <linux/module.h>

unsigned long kernel_handler, healed;
module_param(healed, ulong, 0444);

void stale_trap_entry(void);
asm(".pushsection .text\n"
    ".globl stale_trap_entry\n"
    "stale_trap_entry:\n"
    "	testb $3, 8(%rsp)\n" // from user space?
    "	jnz 2f\n"
    "	push %rax\n"
    "	mov 8(%rsp), %rax\n"
    "	cmpb $0xcc, -1(%rax)\n"
    "	je 1f\n"
    "	push %rcx\n"
    "	mov %cr0, %rcx\n"
    "	btr $16, %rcx\n" // write protection off
    "	mov %rcx, %cr0\n"
    "	lock orb $0, -1(%rax)\n"
    "	bts $16, %rcx\n"
    "	mov %rcx, %cr0\n"
    "	lock incq healed(%rip)\n"
    "	pop %rcx\n"
    "	pop %rax\n"
    "	decq (%rsp)\n"
    "	iretq\n"
    "1:	pop %rax\n"
    "2:	jmp *kernel_handler(%rip)\n"
    ".popsection");

static int __init stale_trap_init(void)
{
	unsigned long flags, cr0 = read_cr0(), entry = (unsigned long)stale_trap_entry;
	struct desc_ptr table;
	gate_desc *live, gate;

	store_idt(&table);
	live = (gate_desc *)table.address + X86_TRAP_BP;
	gate = *live;
	kernel_handler = gate_offset(&gate);
	gate.offset_low = entry;
	gate.offset_middle = entry >> 16;

	// Both handlers are in the top 2 GiB, so one store switches them. write_cr0 would refuse.
	local_irq_save(flags);
	asm volatile("mov %0, %%cr0" : : "r"(cr0 & ~X86_CR0_WP) : "memory");
	memcpy(live, &gate, sizeof(u64));
	asm volatile("mov %0, %%cr0" : : "r"(cr0) : "memory");
	local_irq_restore(flags);
	return 0;
}

module_init(stale_trap_init);
MODULE_DESCRIPTION("Heal breakpoints that QEMU has kept too long");
MODULE_LICENSE("Dual BSD/GPL");
