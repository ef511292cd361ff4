// What translated PTX may call. Every register is a u64 that holds bits, and `line` is the line
// of PTX that a fault is reported for.
#pragma once
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long u64;
typedef unsigned __int128 u128;
typedef signed char s8;
typedef short s16;
typedef int s32;
typedef long s64;
typedef __int128 s128;
typedef float f32;
typedef double f64;

// A register's bits as a float, and back.
#define F32(x) ((union { u32 bits; f32 value; }){.bits = (x)}.value)
#define F64(x) ((union { u64 bits; f64 value; }){.bits = (x)}.value)
#define BITS32(x) ((union { u32 bits; f32 value; }){.value = (x)}.bits)
#define BITS64(x) ((union { u64 bits; f64 value; }){.value = (x)}.bits)

// memory.c
enum fault { OUT_OF_BOUNDS, UNWRITTEN_READ, RACE, DIVERGED, MISALIGNED, TRAP, FAULT_KINDS };
extern char shared[];
void fault(enum fault kind, int line);
u64 load(u64 address, int size, int line);
void store(u64 address, int size, u64 value, int line);
u64 atomic_load(u64 address, int size, int line);
void atomic_store(u64 address, int size, u64 value);

// threads.c
extern u32 special[12];  // x, y and z of the thread, the block's size, the block, the grid's size
void exchange(u32 mask, u32 value, int line);
u32 lane_value(int lane, int line);
u32 ballot(void);
void warp_sync(u32 mask, int line);
void block_sync(void);
void trap(int line);

// numbers.c
enum rounding { TOWARD_ZERO, DOWNWARD, UPWARD };
extern u64 float_operations[2];  // those in float32, and those in float64
f32 rounded_fma32(enum rounding mode, f32 a, f32 b, f32 c);
f64 rounded_fma64(enum rounding mode, f64 a, f64 b, f64 c);
f32 rounded_to_f32(enum rounding mode, long double x);
f64 rounded_to_f64(enum rounding mode, long double x);
u64 to_integer(f64 x, int bits, int is_signed);
u32 permute_bytes(u64 bytes, u32 selectors);
