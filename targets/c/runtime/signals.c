/* ---- Signals: what a layer gives in one step ----
 *
 * A mask has one bit for each value that is not zero, so a reader skips 32 silent neurons at
 * once. An image lies in memory as (y, x, channel), so a pixel's channels are neighbours. */

typedef struct {
    uint32_t *mask;
    void *values;   /* valid only where the mask is set */
    uint32_t bytes; /* of a value; 0 for spikes, which need only the mask */
} nd_signal;

/* Loops over `at`, the places from `first` up to `end` whose bits in `mask` are set. */
#define ND_EACH_EVENT(at, mask, first, end)                                                 \
    for (uint32_t from_ = (first), end_ = (end); from_ < end_; from_ = (from_ | 31) + 1)    \
        for (uint32_t bits_ = nd_bits(mask, from_, end_), at;                               \
             bits_ && (at = from_ + nd_lowest_bit(bits_), 1); bits_ &= bits_ - 1)

/* The bits from `first`, up to `end` or to the end of their word. */
ND_INLINE uint32_t nd_bits(const uint32_t *mask, uint32_t first, uint32_t end)
{
    uint32_t bits = mask[first / 32] >> first % 32;
    return end - first < 32 ? bits & ~(UINT32_MAX << (end - first)) : bits;
}

ND_INLINE void nd_mark(uint32_t *mask, uint32_t at)
{
    mask[at / 32] |= (uint32_t)1 << at % 32;
}

ND_INLINE int nd_is_marked(const uint32_t *mask, uint32_t at)
{
    return mask[at / 32] >> at % 32 & 1;
}

/* The value at a place whose bit is known to be set. */
ND_INLINE int32_t nd_event(const nd_signal *signal, uint32_t at)
{
    return signal->bytes ? nd_load(signal->values, signal->bytes, at) : 1;
}

ND_INLINE int32_t nd_value(const nd_signal *signal, uint32_t at)
{
    return nd_is_marked(signal->mask, at) ? nd_event(signal, at) : 0;
}

ND_INLINE void nd_put(const nd_signal *signal, uint32_t at, int32_t value)
{
    nd_mark(signal->mask, at);
    if (signal->bytes)
        nd_store(signal->values, signal->bytes, at, value);
}

/* A signal that is read late has a ring of `slots` steps. This is the slot `delay` steps back. */
ND_INLINE uint32_t nd_slot(uint32_t now, uint32_t delay, uint32_t slots)
{
    return now >= delay ? now - delay : now + slots - delay;
}

/* Copies a signal out in PyTorch's order: (channel, y, x). */
ND_KERNEL void nd_copy_out(const nd_signal *signal, uint32_t size, uint32_t channels, int32_t *raw)
{
    const nd_signal local = *signal; /* which no store to `raw` can change */
    for (uint32_t channel = 0; channel < channels; channel++)
        for (uint32_t at = channel; at < size; at += channels)
            *raw++ = nd_value(&local, at);
}
