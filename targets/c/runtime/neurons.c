/* ---- Neurons, in Loihi's arithmetic ----
 *
 *     u = alpha * u + 64 * sum        the current, which wraps at 24 bits
 *     v = beta * v + u + drive        the membrane, which saturates at 24 bits
 *     spike = v > threshold
 *
 * alpha and beta count 4096ths, and their products round toward zero. */

#define ND_STATE_MAX INT32_C(0x7fffff)
#define ND_STATE_SPAN UINT32_C(0x1000000)

/* What a spike does to the membrane. The delayed rules act in the step after it. */
enum {
    ND_NONE,
    ND_ZERO,             /* sets it to v_reset */
    ND_ZERO_DELAYED,     /* forgets it */
    ND_ZERO_REFRACTORY,  /* forgets it, and that step's input too */
    ND_SUBTRACT,
    ND_SUBTRACT_DELAYED,
    ND_SUBTRACT_GUARDED  /* what is left above the threshold must fire twice over */
};

typedef struct {
    int32_t drive, threshold;
    int32_t beta; /* shifted left by 18 bits, for nd_leak */
} nd_cell;

/* The parameters repeat after `period` neurons: mostly, after one pixel's channels. */
typedef struct {
    const nd_cell *cells;
    nd_table alpha, v_reset;
    uint32_t period;
} nd_population;

typedef struct {
    uint32_t *sums, *spikes;
    void *u, *v; /* NULL where nothing is kept from step to step */
    network_faults *faults;
} nd_memory;

/* beta * v + drive in one multiply-accumulate. The low word rounds a negative product up. */
ND_INLINE uint32_t nd_leak(int32_t v, const nd_cell *cell)
{
    uint64_t start = (uint64_t)(uint32_t)cell->drive << 32 | (uint32_t)(v >> 31);
    return (uint32_t)((start + (uint64_t)((int64_t)(4 * v) * cell->beta)) >> 32);
}

ND_INLINE int32_t nd_saturate(int32_t v)
{
    return v > ND_STATE_MAX ? ND_STATE_MAX : v < -ND_STATE_MAX ? -ND_STATE_MAX : v;
}

/* The two rare cases. A current is folded once into (-2^23, 2^23]. */
ND_KERNEL uint32_t nd_wrap(uint32_t u, uint32_t sum, const nd_memory *memory)
{
    const int outside = u + ND_STATE_MAX >= ND_STATE_SPAN;
    const int went_round = sum + (ND_STATE_SPAN - 1) >= 2 * ND_STATE_SPAN - 1; /* 64 * sum did */
    memory->faults->wraps += outside || went_round;
    return !outside ? u : (int32_t)u < 0 ? u + ND_STATE_SPAN : u - ND_STATE_SPAN;
}

ND_KERNEL int32_t nd_overflow(int32_t v, const nd_memory *memory)
{
    memory->faults->saturations++;
    return nd_saturate(v);
}

ND_INLINE int32_t nd_clamp(int32_t v, const nd_memory *memory)
{
    return ND_RARELY(v > ND_STATE_MAX || v < -ND_STATE_MAX) ? nd_overflow(v, memory) : v;
}

/* The neuron's next membrane, from its last one and its new current. */
ND_INLINE int32_t nd_integrate(const nd_population *layer, const nd_memory *memory,
                               const nd_cell *cell, uint32_t at, uint32_t u, int32_t v,
                               const int reset)
{
    const int32_t threshold = cell->threshold;
    const int was_above = v > threshold;
    uint32_t next = nd_leak(v, cell) + u;
    if (reset == ND_ZERO_DELAYED && was_above)
        next = (uint32_t)cell->drive + u;
    if (reset == ND_ZERO_REFRACTORY && was_above)
        next = 0;
    if ((reset == ND_SUBTRACT_DELAYED || reset == ND_SUBTRACT_GUARDED) && was_above)
        next -= (uint32_t)threshold;
    v = (int32_t)next;
    if (ND_RARELY(v > threshold || v < -ND_STATE_MAX)) { /* no threshold is above the limit */
        v = nd_clamp(v, memory);
        if (v > threshold) {
            nd_mark(memory->spikes, at);
            if (reset == ND_ZERO)
                return (int32_t)nd_entry(&layer->v_reset, (uint32_t)(cell - layer->cells));
            if (reset == ND_SUBTRACT || (reset == ND_SUBTRACT_GUARDED && !was_above))
                return nd_clamp(v - threshold, memory);
            return v;
        }
    }
    return reset == ND_SUBTRACT_GUARDED && was_above ? nd_clamp(v + threshold, memory) : v;
}

/* One step of `count` neurons from `first`. A membrane that is not kept replaces its sum. */
ND_INLINE void nd_advance(const nd_population *layer, const nd_memory *memory, uint32_t first,
                          uint32_t count, const int reset, const uint32_t u_bytes,
                          const uint32_t v_bytes)
{
    void *const us = memory->u, *const vs = memory->v;
    uint32_t *sum = memory->sums, at = first;
    for (uint32_t skip = first % layer->period; count; skip = 0) {
        const uint32_t run = count < layer->period - skip ? count : layer->period - skip;
        const nd_cell *cell = layer->cells + skip;
        const uint32_t end = at + run;
        count -= run;
        do {
            uint32_t u = 64 * *sum;
            if (u_bytes) {
                int32_t alpha = (int32_t)nd_entry(&layer->alpha, (uint32_t)(cell - layer->cells));
                u += (uint32_t)((int64_t)nd_load(us, u_bytes, at) * alpha / 4096);
            }
            if (ND_RARELY(*sum + 0x10000 >= 0x20000 || (u_bytes && u + 0x400000 >= 0x800000)))
                u = nd_wrap(u, *sum, memory); /* a quick test that lets no wrap through */
            if (u_bytes)
                nd_store(us, u_bytes, at, (int32_t)u);
            int32_t v = v_bytes ? nd_load(vs, v_bytes, at) : 0;
            v = nd_integrate(layer, memory, cell, at, u, v, reset);
            if (v_bytes)
                nd_store(vs, v_bytes, at, v);
            else
                *sum = (uint32_t)v;
            cell++;
            sum++;
        } while (++at != end);
    }
}

/* Defines the kernel for one reset rule, with u and v kept in so many bytes: 0, 2 or 4. */
#define ND_NEURONS(name, reset, u_bytes, v_bytes)                                            \
    ND_KERNEL void name(const nd_population *layer, const nd_memory *memory, uint32_t first, \
                        uint32_t count)                                                      \
    {                                                                                        \
        nd_advance(layer, memory, first, count, reset, u_bytes, v_bytes);                    \
    }

/* Currents or membranes as a signal: cut to 24 bits, and shifted right. */
ND_KERNEL void nd_emit_state(const nd_signal *target, uint32_t first, uint32_t count,
                             const void *state, uint32_t bytes, uint32_t shift)
{
    const nd_signal local = *target;
    for (uint32_t index = 0; index < count; index++) {
        int32_t value = nd_saturate(nd_load(state, bytes, index)) >> shift;
        if (value)
            nd_put(&local, first + index, value);
    }
}
