/* ---- The input ---- */

void network_reset(network_state *state)
{
    nd_clear(state, sizeof *state / 4);
}

ND_INLINE int32_t nd_clip_input(network_state *state, int32_t value)
{
    if (ND_RARELY(value < NETWORK_INPUT_MIN || value > NETWORK_INPUT_MAX)) {
        state->faults.inputs++;
        return value < 0 ? NETWORK_INPUT_MIN : NETWORK_INPUT_MAX;
    }
    return value;
}

#ifdef ND_INPUT_MATRIX

/* One dense layer is all that reads the input, so an event goes straight to its queue. */
ND_INLINE void nd_take(network_state *state, uint32_t index, int32_t value)
{
    const nd_matrix *matrix = &ND_INPUT_MATRIX;
    uint32_t row = index * matrix->stride;
    if (ND_RARELY(value != 1))
        nd_queue_value(&state->queue, matrix, row, nd_clip_input(state, value), state->sums);
    else
        nd_queue_spike(&state->queue, matrix, row, state->sums);
}

#else

ND_INLINE void nd_take(network_state *state, uint32_t index, int32_t value)
{
    const nd_signal input = ND_INPUT_SIGNAL;
    const uint32_t pixels = NETWORK_INPUTS / ND_INPUT_CHANNELS;
    uint32_t at = index % pixels * ND_INPUT_CHANNELS + index / pixels;
    if (value)
        nd_put(&input, at, nd_clip_input(state, nd_value(&input, at) + nd_clip_input(state, value)));
}

#endif

void network_add(network_state *state, uint32_t index, int32_t value)
{
    if (ND_RARELY(index >= NETWORK_INPUTS))
        state->faults.inputs++;
    else
        nd_take(state, index, value);
}
