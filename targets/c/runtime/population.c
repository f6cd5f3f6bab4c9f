typedef struct {
    /* @parameters */
} nd_kind_cell;

/* One step of `count` neurons from `first`. Their parameters repeat after `period` neurons. */
ND_KERNEL void nd_kind(const nd_kind_cell *cells, uint32_t period, const nd_memory *memory,
                       uint32_t first, uint32_t count)
{
    /* @memory */
    uint32_t *sum = memory->sums, at = first;
    for (uint32_t skip = first % period; count; skip = 0) {
        const uint32_t run = count < period - skip ? count : period - skip, end = at + run;
        const nd_kind_cell *cell = cells + skip;
        count -= run;
        do {
            /* @step */
            cell++;
            sum++;
        } while (++at != end);
    }
}
