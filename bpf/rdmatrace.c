// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// One object holds every kernel probe, so that they share tables. tracer/internal/probes loads
// each program by itself: one that a kernel refuses takes no other with it.
#include "state.h"

#include "objects.c"
#include "sleepers.c"
#include "channels.c"
#include "waits.c"
#include "spells.c"
#include "scheduler.c"
#include "news.c"
#include "remains.c"
#include "devx.c"
#include "clients.c"
#include "verbs.c"
#include "cm.c"
#include "cm_calls.c"
#include "irq.c"
#include "rxe.c"
#include "rdmavt.c"
#include "mlx5.c"
#include "inspect.c"
#include "threads.c"

char licence[] SEC("license") = "Dual BSD/GPL";
