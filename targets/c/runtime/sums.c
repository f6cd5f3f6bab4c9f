/* ---- Sums: from a layer's weighted inputs to its total ----
 *
 * All layers share one array of sums, and each leaves it cleared for the next. An image is
 * worked through row by row, so `first` and `count` say which of its neurons the sums are for. */

/* Divides by 2^shift, rounding down. */
ND_KERNEL void nd_shift_down(uint32_t *sums, uint32_t count, uint32_t shift)
{
    for (uint32_t *end = sums + count; sums < end; sums++)
        *sums = (uint32_t)((int32_t)*sums >> shift);
}

/* The same for an input that was summed apart, which then joins the total and is cleared. */
ND_KERNEL void nd_merge(uint32_t *sums, uint32_t *part, uint32_t count, uint32_t shift)
{
    for (volatile uint32_t *each = part; each < part + count; each++) {
        *sums++ += (uint32_t)((int32_t)*each >> shift);
        *each = 0;
    }
}

/* The table repeats after `period` neurons. */
ND_KERNEL void nd_add_bias(const nd_table *bias, uint32_t period, uint32_t first, uint32_t count,
                           uint32_t *sums)
{
    for (uint32_t index = first % period; count--; index = index + 1 < period ? index + 1 : 0)
        *sums++ += nd_entry(bias, index);
}

/* For a layer without neurons, the sums are the signal. */
ND_KERNEL void nd_emit(const nd_signal *target, uint32_t first, uint32_t count,
                       const uint32_t *sums)
{
    const nd_signal local = *target;
    for (uint32_t index = 0; index < count; index++)
        if (sums[index])
            nd_put(&local, first + index, (int32_t)sums[index]);
}
