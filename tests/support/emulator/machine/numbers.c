// The arithmetic for which C has no operator.
#include <fenv.h>
#include <math.h>

#include "machine.h"

u64 float_operations[2];

static const int MODES[] = {FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};

// `volatile` keeps the operation between the two changes of mode.
#define RETURN_ROUNDED(type, operand, expression) \
    fesetround(MODES[mode]);                      \
    volatile __typeof__(operand) first = operand; \
    volatile type result = expression;            \
    fesetround(FE_TONEAREST);                     \
    return result

f32 rounded_fma32(enum rounding mode, f32 a, f32 b, f32 c) {
    RETURN_ROUNDED(f32, a, fmaf(first, b, c));
}

f64 rounded_fma64(enum rounding mode, f64 a, f64 b, f64 c) {
    RETURN_ROUNDED(f64, a, fma(first, b, c));
}

f32 rounded_to_f32(enum rounding mode, long double x) { RETURN_ROUNDED(f32, x, first); }

f64 rounded_to_f64(enum rounding mode, long double x) { RETURN_ROUNDED(f64, x, first); }

// A GPU saturates, and takes NaN to 0, or to the lowest number for 64 bits.
u64 to_integer(f64 x, int bits, int is_signed) {
    f64 limit = 2.0 * (1UL << (bits - is_signed - 1));
    if (isnan(x)) return bits == 64 ? 1UL << 63 : 0;
    if (x >= limit) return -1UL >> (64 - bits + is_signed);
    if (is_signed) return (s64)(x < -limit ? -limit : x);
    return x < 0 ? 0 : (u64)x;
}

// Each four bits of `selectors` pick one of eight bytes, or its sign.
u32 permute_bytes(u64 bytes, u32 selectors) {
    u32 result = 0;
    for (int i = 0; i < 4; i++, selectors >>= 4) {
        s8 byte = bytes >> 8 * (selectors & 7);
        result |= (u32)(u8)(selectors & 8 ? byte >> 7 : byte) << 8 * i;
    }
    return result;
}
