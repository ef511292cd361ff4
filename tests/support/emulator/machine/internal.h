// What memory.c and threads.c know of each other.
#pragma once
#include "machine.h"

#define WARP 32
#define MAX_THREADS 1024  // in a block
#define STACK_BYTES (1UL << 17)

extern u8 *stacks;
extern int checks_races;
extern u32 thread_number;  // of the running thread, in the whole grid
// The clock ticks at each launch and each sync. These are its times at the last of either.
extern u32 now, launched_at, warp_synced_at;

void *reserve(u64 size);
