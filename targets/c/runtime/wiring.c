/* ---- Other wiring: one to one, and synapse by synapse ---- */

typedef struct {
    nd_table weights;
    uint32_t gain;
} nd_diagonal;

ND_KERNEL void nd_one_to_one(const nd_diagonal *wiring, const nd_signal *source, uint32_t first,
                             uint32_t count, uint32_t *sums)
{
    const nd_diagonal own = *wiring; /* which no store to `sums` can change */
    const nd_signal local = *source;
    ND_EACH_EVENT(at, local.mask, first, first + count) {
        uint32_t weight = nd_entry(&own.weights, at) * own.gain;
        sums[at - first] += weight * (uint32_t)nd_event(&local, at);
    }
}

/* The synapses of input i are those from starts[i] up to starts[i + 1]. */
typedef struct {
    nd_table starts, targets, weights;
    uint32_t gain;
} nd_synapses;

ND_KERNEL void nd_sparse(const nd_synapses *wiring, const nd_signal *source, uint32_t inputs,
                         uint32_t *sums)
{
    ND_EACH_EVENT(at, source->mask, 0, inputs) {
        uint32_t value = (uint32_t)nd_event(source, at) * wiring->gain;
        uint32_t end = nd_entry(&wiring->starts, at + 1);
        for (uint32_t each = nd_entry(&wiring->starts, at); each < end; each++)
            sums[nd_entry(&wiring->targets, each)] += nd_entry(&wiring->weights, each) * value;
    }
}
