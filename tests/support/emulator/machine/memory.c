// Device memory. For each byte, a shadow says whether it may be used and who wrote it last.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>
#include <sys/mman.h>

#include "internal.h"

#define ARENA_BYTES (1UL << 37)
#define SHARED_BYTES (1 << 18)
#define PAGE 4096

enum state { UNUSED, UNWRITTEN, WRITTEN };
struct writer {
    u32 thread;
    u32 time : 31, atomic : 1;
};

u64 fault_counts[FAULT_KINDS], fault_lines[FAULT_KINDS];
char shared[SHARED_BYTES] __attribute__((aligned(16)));
static u8 *arena, *states;
static struct writer *writers;
static u64 mapped = PAGE;

void fault(enum fault kind, int line) {
    if (!fault_counts[kind]++) fault_lines[kind] = line;
}

// Address space, which costs memory only where it is touched.
void *reserve(u64 size) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    return mmap(0, size, PROT_READ | PROT_WRITE, flags, -1, 0);
}

__attribute__((constructor)) static void reserve_arena(void) {
    arena = reserve(ARENA_BYTES);
    states = reserve(ARENA_BYTES);
    writers = reserve(ARENA_BYTES * sizeof *writers);
}

static u64 offset(u64 address) { return address - (u64)arena; }

int on_device(u64 address) { return offset(address) < ARENA_BYTES; }

// cudaMalloc. No address is given twice, and the bytes are unused until they are marked.
u64 map(u64 size) {
    u64 address = (u64)arena + mapped;
    mapped += (size / PAGE + 2) * PAGE;
    return address;
}

void unmap(u64 address, u64 size) {
    u64 at = offset(address);
    madvise(arena + at, size, MADV_DONTNEED);
    madvise(states + at, size, MADV_DONTNEED);
    madvise(writers + at, size * sizeof *writers, MADV_DONTNEED);
}

void mark(u64 address, u64 size, enum state state) {
    memset(states + offset(address), state, size);
}

static int holds(u64 address, u64 size, enum state state) {
    return on_device(address) && memchr(states + offset(address), state, size);
}

void copy(u64 target, u64 source, u64 size) {
    if (holds(target, size, UNUSED) || holds(source, size, UNUSED)) return fault(OUT_OF_BOUNDS, 0);
    memmove((void *)target, (void *)source, size);
    if (on_device(target) && on_device(source))
        memmove(states + offset(target), states + offset(source), size);
    else if (on_device(target))
        mark(target, size, WRITTEN);
    else if (holds(source, size, UNWRITTEN))
        fault(UNWRITTEN_READ, 0);
}

static inline u64 peek(void *place, int size) {
    if (size == 4) return *(u32 *)place;
    if (size == 8) return *(u64 *)place;
    return size == 2 ? *(u16 *)place : *(u8 *)place;
}

static inline void poke(void *place, int size, u64 value) {
    if (size == 4) *(u32 *)place = value;
    else if (size == 8) *(u64 *)place = value;
    else if (size == 2) *(u16 *)place = value;
    else *(u8 *)place = value;
}

// A thread's stack, the block's shared memory, or a table of a kernel's own module.
static __attribute__((noinline)) int is_private(u64 address) {
    static u64 known_page = -1;
    Dl_info module;
    if (address - (u64)stacks < MAX_THREADS * STACK_BYTES) return 1;
    if (address - (u64)shared < SHARED_BYTES) return 1;
    if (address / PAGE != known_page && !dladdr((void *)address, &module)) return 0;
    known_page = address / PAGE;
    return 1;
}

static inline int may_use(u64 address, int size, int line) {
    u64 at = offset(address);
    if (address & (size - 1)) fault(MISALIGNED, line);
    if (on_device(address) ? states[at] && states[at + size - 1] : is_private(address)) return 1;
    fault(OUT_OF_BOUNDS, line);
    return 0;
}

// It is a race if another thread wrote here in this launch, and no sync came in between. A read
// that comes too early is found when the shuffled order puts it after the write.
static inline void check_race(u64 address, int atomic, int line) {
    struct writer last = writers[offset(address)];
    if (last.time < launched_at || last.thread == thread_number || (atomic && last.atomic)) return;
    if (last.thread / WARP == thread_number / WARP && last.time < warp_synced_at) return;
    fault(RACE, line);
}

static inline u64 checked_load(u64 address, int size, int atomic, int line) {
    if (!may_use(address, size, line)) return 0;
    if (on_device(address)) {
        if (states[offset(address)] == UNWRITTEN) fault(UNWRITTEN_READ, line);
        if (checks_races) check_race(address, atomic, line);
    }
    return peek((void *)address, size);
}

u64 load(u64 address, int size, int line) { return checked_load(address, size, 0, line); }

u64 atomic_load(u64 address, int size, int line) { return checked_load(address, size, 1, line); }

void atomic_store(u64 address, int size, u64 value) {
    if (!may_use(address, size, 0)) return;
    if (on_device(address) && checks_races)
        writers[offset(address)] = (struct writer){thread_number, now, 1};
    poke((void *)address, size, value);
}

void store(u64 address, int size, u64 value, int line) {
    if (!may_use(address, size, line)) return;
    if (on_device(address)) {
        u64 at = offset(address);
        int changes = states[at] == UNWRITTEN || peek(&value, size) != peek(arena + at, size);
        if (checks_races && changes) {
            check_race(address, 0, line);
            writers[at] = (struct writer){thread_number, now, 0};
        } else if (checks_races && writers[at].thread != thread_number) {
            writers[at].time = 0;  // the dialect lets all lanes write the same value
        }
        poke(states + at, size, WRITTEN * 0x0101010101010101UL);
    }
    poke((void *)address, size, value);
}
