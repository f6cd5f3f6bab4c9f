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
    uint32_t period, reset;
} nd_population;

typedef struct {
    uint32_t *sums, *spikes;
    void *u, *v; /* NULL where nothing is kept from step to step */
    network_faults *faults;
} nd_memory;

/* beta * v in one multiply-accumulate: what is added to a negative product rounds it up. */
ND_INLINE int32_t nd_leak(int32_t v, int32_t beta)
{
    return (int32_t)(((int64_t)(4 * v) * beta + (uint32_t)(v >> 31)) >> 32);
}

/* Adds the sum to what is left of u, and folds once into (-2^23, 2^23]. */
ND_INLINE int32_t nd_charge(int32_t left, uint32_t sum, int keeps_u, network_faults *faults)
{
    uint32_t u = (uint32_t)left + 64 * sum;
    int small = sum + 0x10000 < 0x20000;
    if (ND_RARELY(!small || (keeps_u && u + ND_STATE_MAX >= ND_STATE_SPAN))) {
        int outside = u + ND_STATE_MAX >= ND_STATE_SPAN;
        faults->wraps += outside || sum + (ND_STATE_SPAN - 1) >= 2 * ND_STATE_SPAN - 1;
        if (outside)
            u += (int32_t)u < 0 ? ND_STATE_SPAN : 0 - ND_STATE_SPAN;
    }
    return (int32_t)u;
}

ND_INLINE int32_t nd_saturate(int32_t v)
{
    return v > ND_STATE_MAX ? ND_STATE_MAX : v < -ND_STATE_MAX ? -ND_STATE_MAX : v;
}

ND_INLINE int32_t nd_clamp(int32_t v, network_faults *faults)
{
    if (ND_RARELY(v != nd_saturate(v))) {
        faults->saturations++;
        return nd_saturate(v);
    }
    return v;
}

/* The membrane of neuron `at` when it fires, has just fired, or saturates. `v` was its last
 * value, and `input` is u + drive. */
ND_INLINE int32_t nd_settle(const nd_population *layer, const nd_memory *memory,
                            const nd_cell *cell, uint32_t at, int32_t v, uint32_t input)
{
    const int32_t threshold = cell->threshold;
    const uint32_t reset = layer->reset;
    const int was_above = v > threshold;
    uint32_t next = (uint32_t)nd_leak(v, cell->beta) + input;
    if (was_above) {
        if (reset == ND_ZERO_DELAYED)
            next = input;
        else if (reset == ND_ZERO_REFRACTORY)
            next = 0;
        else if (reset == ND_SUBTRACT_DELAYED || reset == ND_SUBTRACT_GUARDED)
            next -= (uint32_t)threshold;
    }
    v = nd_clamp((int32_t)next, memory->faults);
    if (v > threshold) {
        nd_mark(memory->spikes, at);
        if (reset == ND_ZERO)
            return (int32_t)nd_entry(&layer->v_reset, (uint32_t)(cell - layer->cells));
        if (reset == ND_SUBTRACT || (reset == ND_SUBTRACT_GUARDED && !was_above))
            return nd_clamp(v - threshold, memory->faults);
    } else if (reset == ND_SUBTRACT_GUARDED && was_above) {
        return nd_clamp(v + threshold, memory->faults);
    }
    return v;
}

/* One step of `count` neurons from `first`. A membrane that is not kept replaces its sum. */
ND_INLINE void nd_advance(const nd_population *layer, const nd_memory *memory, uint32_t first,
                          uint32_t count, const uint32_t u_bytes, const uint32_t v_bytes)
{
    uint32_t *sum = memory->sums;
    void *const us = memory->u, *const vs = memory->v;
    for (uint32_t at = first, skip = first % layer->period; count; skip = 0) {
        const uint32_t run = count < layer->period - skip ? count : layer->period - skip;
        const nd_cell *cell = layer->cells + skip, *end = cell + run;
        count -= run;
        do {
            int32_t u = 0, v = v_bytes ? nd_load(vs, v_bytes, at) : 0;
            if (u_bytes) {
                int32_t alpha = (int32_t)nd_entry(&layer->alpha, (uint32_t)(cell - layer->cells));
                u = (int32_t)((int64_t)nd_load(us, u_bytes, at) * alpha / 4096);
            }
            u = nd_charge(u, *sum, u_bytes != 0, memory->faults);
            uint32_t input = (uint32_t)u + (uint32_t)cell->drive;
            int32_t next = (int32_t)((uint32_t)nd_leak(v, cell->beta) + input);
            /* Every reset rule treats a quiet neuron alike, and most neurons are quiet. */
            if (ND_RARELY(v > cell->threshold || next > cell->threshold || next < -ND_STATE_MAX))
                next = nd_settle(layer, memory, cell, at, v, input);
            if (u_bytes)
                nd_store(us, u_bytes, at, u);
            if (v_bytes)
                nd_store(vs, v_bytes, at, next);
            else
                *sum = (uint32_t)next;
            at++;
            sum++;
        } while (++cell != end);
    }
}

/* Defines the kernel for neurons that keep u and v in so many bytes: 0, 2 or 4. */
#define ND_NEURONS(u_bytes, v_bytes)                                                        \
    ND_KERNEL void nd_neurons_u##u_bytes##_v##v_bytes(                                      \
        const nd_population *layer, const nd_memory *memory, uint32_t first, uint32_t count) \
    {                                                                                       \
        nd_advance(layer, memory, first, count, u_bytes, v_bytes);                          \
    }

/* Currents or membranes as a signal: cut to 24 bits, and shifted right. */
ND_KERNEL void nd_emit_state(const nd_signal *target, uint32_t first, uint32_t count,
                             const void *state, uint32_t bytes, uint32_t shift)
{
    for (uint32_t index = 0; index < count; index++) {
        int32_t value = nd_saturate(nd_load(state, bytes, index)) >> shift;
        if (value)
            nd_put(target, first + index, value);
    }
}
