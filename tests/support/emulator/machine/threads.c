// A block's threads as fibers. Each runs alone, in a shuffled order, until it has to wait for
// others, so the lanes of a warp drift as far apart as CUDA allows.
#include <string.h>

#include "internal.h"

enum activity { READY, AT_WARP, AT_BLOCK, DONE };
struct thread {
    void *stack_pointer;
    enum activity state;
    int line, is_sync;  // of the instruction at which it waits for the lanes in `mask`
    u32 mask, offered;
    int took_part;  // in its warp's last exchange
    u32 passed;
};

u32 special[12], thread_number, now, launched_at, warp_synced_at;
int checks_races;
u8 *stacks;
static struct thread threads[MAX_THREADS];
static u32 synced_at[MAX_THREADS / WARP], block, block_size, running;
static void *scheduler;
static void (*kernel)(void **);
static void **parameters;

__attribute__((constructor)) static void reserve_stacks(void) {
    stacks = reserve(MAX_THREADS * STACK_BYTES);
}

// Leave this stack for another, with the six registers that a call must keep on x86-64.
#define SAVED_REGISTERS 6
void switch_stack(void **save, void *next);
__asm__(
    ".text; switch_stack:"
    "push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15;"
    "mov %rsp, (%rdi); mov %rsi, %rsp;"
    "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp;"
    "ret");

static void yield(enum activity state) {
    threads[running].state = state;
    switch_stack(&threads[running].stack_pointer, scheduler);
}

static void wait_for_warp(u32 mask, int is_sync, int line) {
    struct thread *self = &threads[running];
    self->mask = mask;
    self->is_sync = is_sync;
    self->line = line;
    yield(AT_WARP);
}

void exchange(u32 mask, u32 value, int line) {
    threads[running].offered = value;
    wait_for_warp(mask, 0, line);
}

u32 lane_value(int lane, int line) {
    struct thread *other = &threads[running / WARP * WARP + lane];
    if (!other->took_part) fault(DIVERGED, line);
    return other->passed;
}

u32 ballot(void) {
    struct thread *lanes = &threads[running / WARP * WARP];
    u32 votes = 0;
    for (int lane = 0; lane < WARP; lane++)
        votes |= (u32)(lanes[lane].took_part && lanes[lane].passed) << lane;
    return votes;
}

void warp_sync(u32 mask, int line) { wait_for_warp(mask, 1, line); }

void block_sync(void) { yield(AT_BLOCK); }

void trap(int line) {
    fault(TRAP, line);
    yield(DONE);
}

void v___assertfail(void **unused) { trap(0); }

static void fiber(void) {
    kernel(parameters);
    yield(DONE);
}

static u32 draw(void) {
    static u64 seed;
    seed = seed * 6364136223846793005UL + 1442695040888963407UL;
    return seed >> 32;
}

static void resume(u32 thread) {
    running = thread;
    thread_number = block * MAX_THREADS + thread;
    warp_synced_at = synced_at[thread / WARP];
    special[0] = thread;
    special[1] = special[2] = 0;
    if (block_size != special[3]) {
        special[0] = thread % special[3];
        special[1] = thread / special[3] % special[4];
        special[2] = thread / special[3] / special[4];
    }
    switch_stack(&scheduler, threads[thread].stack_pointer);
}

// Release the lanes that `leader` waits for. All must have come to the same instruction.
static void meet(struct thread *lanes, struct thread *leader) {
    for (int lane = 0; lane < WARP; lane++) {
        struct thread *thread = &lanes[lane];
        int expected = (leader->mask >> lane & 1) && thread->state != DONE;
        thread->took_part = expected && thread->state == AT_WARP;
        if (expected && (!thread->took_part || thread->line != leader->line))
            fault(DIVERGED, leader->line);
        if (thread->took_part) {
            thread->state = READY;
            thread->passed = thread->offered;
        }
    }
}

// Run until each lane has ended or waits for the block.
static void run_warp(u32 warp) {
    struct thread *lanes = &threads[warp * WARP];
    for (;;) {
        u32 first = draw(), odd_step = draw() | 1;
        struct thread *leader = 0;
        for (u32 turn = 0; turn < WARP; turn++) {
            u32 lane = (first + turn * odd_step) % WARP;
            if (lanes[lane].state == READY) resume(warp * WARP + lane);
            if (lanes[lane].state == AT_WARP) leader = &lanes[lane];
        }
        if (!leader) return;
        meet(lanes, leader);
        if (leader->is_sync) synced_at[warp] = ++now;
    }
}

static void run_block(void) {
    u32 warps = (block_size + WARP - 1) / WARP;
    for (u32 thread = 0; thread < warps * WARP; thread++) {
        // The stacks are staggered, or their tops would compete for the same lines of the cache.
        void **top = (void **)(stacks + (thread + 1) * STACK_BYTES - 64 * (thread % 61)) - 2;
        *top = fiber;
        threads[thread].stack_pointer = top - SAVED_REGISTERS;
        threads[thread].state = thread < block_size ? READY : DONE;
    }
    for (int waiting = 1; waiting;) {
        u32 first = draw() % warps;
        for (u32 turn = 0; turn < warps; turn++) run_warp((first + turn) % warps);
        waiting = 0;
        for (u32 thread = 0; thread < block_size; thread++)
            if (threads[thread].state == AT_BLOCK) {
                threads[thread].state = READY;
                waiting = 1;
            }
    }
}

void launch(void (*function)(void **), void **arguments, u32 grid[3], u32 size[3], int races) {
    const u64 prime = 2147483647;  // steps of it visit every block once
    u64 blocks = (u64)grid[0] * grid[1] * grid[2], first = draw();
    kernel = function;
    parameters = arguments;
    checks_races = races;
    launched_at = ++now;
    block_size = size[0] * size[1] * size[2];
    memcpy(special + 3, size, 3 * sizeof *size);
    memcpy(special + 9, grid, 3 * sizeof *grid);
    for (u64 turn = 0; turn < blocks; turn++) {
        block = (first + turn * prime) % blocks;
        special[6] = block % grid[0];
        special[7] = block / grid[0] % grid[1];
        special[8] = block / grid[0] / grid[1];
        run_block();
    }
}
