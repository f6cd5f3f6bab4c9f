/* ---- Basics: what the compiler offers, and packed constants ---- */

#if defined(__GNUC__) /* clang too */
#define ND_INLINE static inline __attribute__((always_inline, unused))
#define ND_RARELY(condition) __builtin_expect(!!(condition), 0)
/* One copy of each kernel serves every layer, which keeps the code small. */
#if defined(__clang__) || __GNUC__ < 8
#define ND_KERNEL static __attribute__((noinline, unused))
#else
#define ND_KERNEL static __attribute__((noipa, unused))
#endif
typedef uint32_t __attribute__((may_alias)) nd_unit;
#else
#define ND_INLINE static inline
#define ND_RARELY(condition) (condition)
#define ND_KERNEL static inline
typedef unsigned char nd_unit;
#endif

#if defined(__GNUC__) && defined(__arm__) && defined(__ARM_FEATURE_SIMD32) && !defined(ND_PORTABLE)
#define ND_DSP 1
#else
#define ND_DSP 0
#endif

/* Sums are unsigned, so that they wrap and never overflow. C99 leaves it to the compiler how
 * they turn signed again, and how a negative number shifts right. */
typedef char nd_needs_twos_complement[(int32_t)UINT32_MAX == -1 && (-7 >> 1) == -4 ? 1 : -1];

/* The place of the lowest set bit. There must be one. */
ND_INLINE uint32_t nd_lowest_bit(uint32_t bits)
{
#if defined(__GNUC__) && !defined(ND_PORTABLE)
    return (uint32_t)__builtin_ctzl(bits);
#else
    uint32_t place = 0;
    for (uint32_t width = 16; width; width /= 2) {
        if (!(bits << (32 - width))) {
            place += width;
            bits >>= width;
        }
    }
    return place;
#endif
}

/* Zeroes so many 32-bit words. The stores are volatile, or they would become a call of memset. */
ND_KERNEL void nd_clear(void *memory, uint32_t words)
{
    volatile nd_unit *unit = memory;
    uint32_t left = words * (uint32_t)(4 / sizeof *unit);
    for (; left >= 4; left -= 4, unit += 4) {
        unit[0] = 0;
        unit[1] = 0;
        unit[2] = 0;
        unit[3] = 0;
    }
    while (left--)
        *unit++ = 0;
}

/* An array of uint8_t, int16_t or int32_t, told apart by the size of an element. */
ND_INLINE int32_t nd_load(const void *array, uint32_t bytes, uint32_t index)
{
    if (bytes == 1)
        return ((const uint8_t *)array)[index];
    return bytes == 2 ? ((const int16_t *)array)[index] : ((const int32_t *)array)[index];
}

ND_INLINE void nd_store(void *array, uint32_t bytes, uint32_t index, int32_t value)
{
    if (bytes == 1)
        ((uint8_t *)array)[index] = (uint8_t)value;
    else if (bytes == 2)
        ((int16_t *)array)[index] = (int16_t)value;
    else
        ((int32_t *)array)[index] = value;
}

typedef struct {
    const uint32_t *first, *end;
} nd_span;

/* Constants in as few bits as they need. Each is `low` plus an unsigned field. */
typedef struct {
    const uint32_t *words;
    uint32_t bits; /* of a field: a power of two, or 0 if every entry is `low` */
    int32_t low;
} nd_table;

ND_INLINE uint32_t nd_entry(const nd_table *table, uint32_t index)
{
    uint32_t bit = index * table->bits, field = 0;
    if (table->bits)
        field = table->words[bit / 32] >> bit % 32 & UINT32_MAX >> (32 - table->bits);
    return field + (uint32_t)table->low;
}
