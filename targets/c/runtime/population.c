typedef struct {
    /* @parameters */
} nd_kind_cell;

/* One step of the neurons from `at` up to `end`. Unless they are fed, their sums count as zeros.
 * Returns zero only if none has fired and no state has changed. */
ND_INLINE uint32_t nd_kind_tile(
    const nd_kind_cell *cell, const nd_memory *memory, uint32_t *sum, uint32_t at, uint32_t end,
    const int is_fed)
{
    /* @memory */
    uint32_t changes = 0;
    (void)memory; /* A step without states or overflows has no use for it. */
    do {
        const int32_t synaptic = is_fed ? (int32_t)*sum : 0;
        /* @step */
        cell++;
        sum++;
    } while (++at != end);
    return changes;
}

ND_KERNEL void nd_kind_fed(const void *cell, const nd_memory *memory, uint32_t *sum, uint32_t at,
                           uint32_t end)
{
    nd_kind_tile(cell, memory, sum, at, end, 1);
}

ND_KERNEL uint32_t nd_kind_idle(const void *cell, const nd_memory *memory, uint32_t at, uint32_t end)
{
    return nd_kind_tile(cell, memory, memory->sums, at, end, 0);
}
