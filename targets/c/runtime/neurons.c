/* ---- The operations of a neuron's step ----
 *
 * A current is charged with ND_UNIT times the summed input, and states stay within ND_STATE_MAX.
 * A decay is stored as its share of 2^30. */

/* @arithmetic */

#define ND_STATE_SPAN (2 * (uint32_t)ND_STATE_MAX + 2)

/* Where a layer's values lie. A state that no later step needs has no memory. */
typedef struct {
    uint32_t *sums, *spikes;
    network_faults *faults;
    void *states[ND_STATES];
} nd_memory;

/* These wrap, where signed arithmetic would be undefined. */
ND_INLINE int32_t nd_add(int32_t x, int32_t y)
{
    return (int32_t)((uint32_t)x + (uint32_t)y);
}

ND_INLINE int32_t nd_subtract(int32_t x, int32_t y)
{
    return (int32_t)((uint32_t)x - (uint32_t)y);
}

ND_INLINE int32_t nd_multiply(int32_t x, int32_t y)
{
    return (int32_t)((uint32_t)x * (uint32_t)y);
}

ND_INLINE int32_t nd_leak_any(int32_t x, int32_t kept)
{
    const int64_t product = (int64_t)x * kept;
    return (int32_t)(ND_ROUNDS_DOWN ? product >> 30 : product / (INT64_C(1) << 30));
}

/* For an x of up to 30 bits, the leak and a sum take one multiply-accumulate. Its low word rounds
 * a negative product up. */
ND_INLINE int32_t nd_leak(int32_t x, int32_t kept, int32_t plus)
{
    uint64_t start = (uint64_t)(uint32_t)plus << 32 | (ND_ROUNDS_DOWN ? 0 : (uint32_t)(x >> 31));
    return (int32_t)(uint32_t)((start + (uint64_t)((int64_t)(4 * x) * kept)) >> 32);
}

ND_INLINE int32_t nd_times(int32_t x, int32_t gain)
{
    return (int32_t)(uint32_t)(((int64_t)x * gain + (1 << (ND_GAIN_BITS - 1))) >> ND_GAIN_BITS);
}

/* Spikes past those that a signal holds count as a saturation. */
ND_INLINE int32_t nd_spikes_in(int32_t x, int32_t threshold, int32_t most, const nd_memory *memory)
{
    if (x < threshold || x < 1)
        return 0;
    x = threshold > 0 ? x / threshold : x;
    x = x < most ? x : most;
    memory->faults->saturations += x > ND_MOST_SPIKES;
    return x < ND_MOST_SPIKES ? x : ND_MOST_SPIKES;
}

ND_INLINE int32_t nd_weigh(int32_t x, int32_t sum)
{
    return nd_add(x, nd_multiply(sum, ND_UNIT));
}

ND_INLINE int32_t nd_clip(int32_t x)
{
    return x > ND_STATE_MAX ? ND_STATE_MAX : x < -ND_STATE_MAX ? -ND_STATE_MAX : x;
}

/* The two rare cases. A current is folded only once. */
ND_KERNEL int32_t nd_wrap(uint32_t x, uint32_t sum, const nd_memory *memory)
{
    const int outside = x + ND_STATE_MAX >= ND_STATE_SPAN;
    const int is_huge = sum + (ND_STATE_SPAN - 1) >= 2 * ND_STATE_SPAN - 1;
    memory->faults->wraps += outside || is_huge;
    return (int32_t)(!outside ? x : (int32_t)x < 0 ? x + ND_STATE_SPAN : x - ND_STATE_SPAN);
}

ND_KERNEL int32_t nd_overflow(int32_t x, const nd_memory *memory)
{
    memory->faults->saturations++;
    return nd_clip(x);
}

/* A quick test, which lets no wrap through, comes first. Without an x, the sum alone tells. */
ND_INLINE int32_t nd_charge(int32_t x, int32_t sum, const nd_memory *memory, const int has_x)
{
    const uint32_t total = (uint32_t)nd_weigh(x, sum), half = ND_STATE_SPAN / 4;
    if (ND_RARELY((uint32_t)sum + half / ND_UNIT >= 2 * half / ND_UNIT ||
                  (has_x && total + half >= 2 * half)))
        return nd_wrap(total, (uint32_t)sum, memory);
    return (int32_t)total;
}

ND_INLINE int32_t nd_saturate(int32_t x, const nd_memory *memory)
{
    return ND_RARELY(x > ND_STATE_MAX || x < -ND_STATE_MAX) ? nd_overflow(x, memory) : x;
}

/* Gives a state as a signal: cut to its width, and shifted right. */
ND_KERNEL void nd_emit_state(const nd_signal *target, uint32_t first, uint32_t count,
                             const void *state, uint32_t bytes, uint32_t shift)
{
    const nd_signal local = *target;
    for (uint32_t index = 0; index < count; index++) {
        int32_t value = nd_clip(nd_load(state, bytes, index)) >> shift;
        if (value)
            nd_put(&local, first + index, value);
    }
}
