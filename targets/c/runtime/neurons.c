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
    uint8_t *settled; /* a flag for each tile, from the one in hand */
    nd_span fed;      /* outside which the sums are zeros */
} nd_memory;

/* A layer's step, for neurons that are fed and for those that are not, and its parameters. These
 * repeat after `period` neurons. */
typedef struct {
    void (*fed)(const void *cell, const nd_memory *, uint32_t *sum, uint32_t at, uint32_t end);
    uint32_t (*idle)(const void *cell, const nd_memory *, uint32_t at, uint32_t end);
    const void *cells;
    uint32_t cell_bytes, period;
} nd_population;

/* One step of `count` neurons from `first`. */
ND_KERNEL void nd_step_all(const nd_population *layer, nd_memory *memory, uint32_t first,
                           uint32_t count)
{
    uint32_t *sum = memory->sums;
    for (uint32_t phase = first % layer->period, run; count; count -= run, phase = 0) {
        run = count < layer->period - phase ? count : layer->period - phase;
        layer->fed((const char *)layer->cells + phase * layer->cell_bytes, memory, sum, first,
                   first + run);
        sum += run;
        first += run;
    }
}

ND_INLINE int nd_is_fed(const nd_memory *memory, const uint32_t *sum, uint32_t count)
{
    if (sum >= memory->fed.end || sum + count <= memory->fed.first)
        return 0;
    for (; count >= 8; count -= 8, sum += 8)
        if (sum[0] | sum[1] | sum[2] | sum[3] | sum[4] | sum[5] | sum[6] | sum[7])
            return 1;
    while (count--)
        if (*sum++)
            return 1;
    return 0;
}

/* The same in tiles, for an image that events reach only here and there. It also clears the sums.
 *
 * If a step without input changes nothing in a tile, the next will not either. The tile has then
 * settled, and is skipped until it is fed. */
ND_KERNEL void nd_step_tiles(const nd_population *layer, nd_memory *memory, uint32_t first,
                             uint32_t count)
{
    const network_faults *const faults = memory->faults;
    uint32_t *sum = memory->sums, phase = first % layer->period;
    uint8_t *settled = memory->settled;
    for (uint32_t run; count; count -= run, sum += run, first += run, settled++) {
        const void *const cell = (const char *)layer->cells + phase * layer->cell_bytes;
        run = count < layer->period - phase ? count : layer->period - phase;
        run = run < ND_TILE ? run : ND_TILE;
        phase = phase + run < layer->period ? phase + run : 0;
        if (nd_is_fed(memory, sum, run)) {
            layer->fed(cell, memory, sum, first, first + run);
            nd_clear(sum, run);
            *settled = 0;
        } else if (!*settled) {
            const uint32_t before = faults->wraps + faults->saturations;
            const uint32_t changes = layer->idle(cell, memory, first, first + run);
            *settled = !changes && before == faults->wraps + faults->saturations;
        }
    }
    memory->settled = settled;
}

/* Returns zero only if `changes` is zero and the two values are equal. */
ND_INLINE uint32_t nd_compare(uint32_t changes, int32_t x, int32_t y)
{
#if ND_DSP
    __asm__("usada8 %0, %1, %2, %0" : "+r"(changes) : "r"(x), "r"(y));
    return changes;
#else
    return changes | (uint32_t)(x ^ y);
#endif
}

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
