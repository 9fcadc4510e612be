/* The start of each generated file. It needs no header, as one would take longer than the rest. */
typedef __INT8_TYPE__ int8_t;
typedef __INT16_TYPE__ int16_t;
typedef __INT32_TYPE__ int32_t;
typedef __INT64_TYPE__ int64_t;
typedef __UINT8_TYPE__ uint8_t;
typedef __UINT16_TYPE__ uint16_t;
typedef __UINT32_TYPE__ uint32_t;
typedef __UINT64_TYPE__ uint64_t;
typedef union { int64_t integer; double real; } number;
typedef union { uint32_t bits; float value; } word;

static inline uint32_t bits_of(float value) { return (word){.value = value}.bits; }
static inline float float_of(uint32_t bits) { return (word){.bits = bits}.value; }

static inline float from_f16(uint16_t half) {
    uint32_t sign = (half & 0x8000u) << 16, rest = (half & 0x7fffu) << 13;
    return float_of(sign | (rest >= 0x7c00u << 13 ? rest | 0x7f800000u : bits_of(float_of(rest) * 0x1p112f)));
}

static inline uint16_t to_f16(float value) {
    uint32_t sign = bits_of(value) >> 16 & 0x8000u, rest = bits_of(value) & 0x7fffffffu;
    if (rest >= 0x47800000u) return sign | (rest > 0x7f800000u ? 0x7e00u : 0x7c00u);
    /* Beside a half, one unit in the last place is the least subnormal, so the sum rounds for us. */
    if (rest < 0x38800000u) return sign | (bits_of(float_of(rest) + 0.5f) - 0x3f000000u);
    return sign | (rest - 0x38000000u + 0xfffu + (rest >> 13 & 1)) >> 13;
}

static inline float from_bf16(uint16_t half) { return float_of((uint32_t)half << 16); }

static inline uint16_t to_bf16(float value) {
    uint32_t bits = bits_of(value);
    return value != value ? 0x7fc0u : (bits + 0x7fffu + (bits >> 16 & 1)) >> 16;
}

/* These two give NaN if either operand is. */
#define LARGER(a, b) ((a) >= (b) || (a) != (a) ? (a) : (b))
#define SMALLER(a, b) ((a) <= (b) || (a) != (a) ? (a) : (b))
/* Whether the truncating division that left `rest` rounded up. */
#define ROUNDED_UP(rest, divisor) ((rest) != 0 && ((rest) < 0) != ((divisor) < 0))

/* Dividing the least integer by -1 would trap. */
static inline int64_t quotient(int64_t a, int64_t b, int *fault) {
    *fault |= b == 0;
    return b == 0 ? 0 : b == -1 ? -a : a / b;
}

static inline int64_t rest_of(int64_t a, int64_t b, int *fault) { return a - b * quotient(a, b, fault); }

static inline int64_t power(int64_t base, int64_t exponent) {
    if (exponent < 0 && base != 1 && base != -1) return 0;
    int64_t result = 1;
    for (uint64_t bits = exponent; bits; bits >>= 1, base *= base) result *= bits & 1 ? base : 1;
    return result;
}

#define FLOAT_FUNCTIONS(T, f) \
    T acos##f(T), acosh##f(T), asin##f(T), asinh##f(T), atan##f(T), atanh##f(T), ceil##f(T), cos##f(T), \
        cosh##f(T), erf##f(T), exp##f(T), expm1##f(T), fabs##f(T), floor##f(T), log##f(T), log10##f(T), \
        log1p##f(T), log2##f(T), rint##f(T), sin##f(T), sinh##f(T), sqrt##f(T), tan##f(T), tanh##f(T), \
        trunc##f(T), atan2##f(T, T), copysign##f(T, T), fmod##f(T, T), pow##f(T, T); \
    static inline T log_odds##f(T p) { return log##f(p / (1 - p)); } \
    static inline T modulo##f(T a, T b) { \
        T rest = fmod##f(a, b); \
        return ROUNDED_UP(rest, b) ? rest + b : rest; \
    } \
    /* From the exact remainder, because a / b may round up to a whole number. */ \
    static inline T floor_quotient##f(T a, T b) { \
        if (b == 0) return a / b; \
        T rest = fmod##f(a, b), near = (a - rest) / b - ROUNDED_UP(rest, b), below = floor##f(near); \
        return near == 0 ? copysign##f(0, a / b) : below + (near - below > 0.5f); \
    }
FLOAT_FUNCTIONS(float, f)
FLOAT_FUNCTIONS(double, )

/* n: the length of the loop, then what else the kernel needs. p: each tensor. s: each one's stride
   along the loop. The result is 1 after an integer division by zero. */
#define KERNEL(name) int name(const int64_t *n, void *const *p, const int64_t *s, const number *numbers)
