/* ---- Synapses that have delays of their own ---- */

/* A delay takes just the bits that it needs, so its field may lie in two words. */
ND_INLINE uint32_t nd_delay(const nd_table *table, uint32_t index)
{
    const uint32_t bit = index * table->bits;
    const uint32_t *const words = table->words + bit / 32;
    const uint32_t field = words[0] >> bit % 32 | words[1] << 1 << (31 - bit % 32);
    return (field & ~(UINT32_MAX << table->bits)) + (uint32_t)table->low;
}

/* A delay for each neuron: it takes each value from its own slot of the source's ring. */
typedef struct {
    nd_table delays;
    uint32_t size, slots;
} nd_line;

ND_KERNEL void nd_delay_line(const nd_line *line, const nd_signal *ring, uint32_t now,
                             uint32_t first, uint32_t count, uint32_t *sums)
{
    const uint32_t words = (line->size + 31) / 32;
    for (uint32_t at = first; at < first + count; at++) {
        const uint32_t slot = nd_slot(now, nd_delay(&line->delays, at), line->slots);
        if (nd_is_marked(ring->mask + slot * words, at))
            sums[at - first] += (uint32_t)nd_event(ring, slot * line->size + at);
    }
}

/* A delay for each synapse. Those of input i are from starts[i] up to starts[i + 1], unless the
 * layer is dense. Where the synapses of a target share their delay, it is stored once. */
typedef struct {
    nd_table starts, targets, weights, delays;
    uint32_t is_dense, shares_delays, inputs, outputs, slots, gain;
} nd_delayed;

/* An event adds its weights to the steps in which they will arrive. `ring` is the slot of this
 * step, and then the sums of each slot. */
ND_KERNEL void nd_send_ahead(const nd_delayed *wiring, const nd_signal *source, uint32_t *ring,
                             uint32_t *sums)
{
    const nd_delayed own = *wiring; /* which no store to the sums can change */
    const uint32_t now = ring[0];
    uint32_t *const pending = ring + 1, *const due = pending + now * own.outputs;
    ND_EACH_EVENT(at, source->mask, 0, own.inputs) {
        const uint32_t value = (uint32_t)nd_event(source, at) * own.gain;
        const uint32_t start = own.is_dense ? at * own.outputs : nd_entry(&own.starts, at);
        const uint32_t end = own.is_dense ? start + own.outputs : nd_entry(&own.starts, at + 1);
        for (uint32_t each = start; each < end; each++) {
            const uint32_t target = own.is_dense ? each - start : nd_entry(&own.targets, each);
            uint32_t slot = now + nd_delay(&own.delays, own.shares_delays ? target : each);
            slot -= slot < own.slots ? 0 : own.slots;
            pending[slot * own.outputs + target] += nd_entry(&own.weights, each) * value;
        }
    }
    for (uint32_t target = 0; target < own.outputs; target++)
        sums[target] += due[target];
    nd_clear(due, own.outputs);
    ring[0] = now + 1 < own.slots ? now + 1 : 0;
}
