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
ND_KERNEL void nd_queue_input(network_state *state, uint32_t row, int32_t value)
{
    nd_queue_value(&state->queue, &ND_INPUT_MATRIX, row, value, state->sums);
}

ND_INLINE void nd_change_input(network_state *state, uint32_t index, int32_t change)
{
#ifdef ND_TILE_WIDTH /* The pixels of a tile are summed, so they share a row of weights. */
    const uint32_t x = index % ND_IMAGE_WIDTH, y = index / ND_IMAGE_WIDTH % ND_IMAGE_HEIGHT;
    const uint32_t tile = y / ND_TILE_HEIGHT * ND_TILES_ACROSS + x / ND_TILE_WIDTH;
    index = tile * ND_IMAGE_CHANNELS + index / (ND_IMAGE_WIDTH * ND_IMAGE_HEIGHT);
#endif
    const uint32_t row = index * ND_INPUT_MATRIX.stride;
    if (change == 1)
        nd_queue_spike(&state->queue, &ND_INPUT_MATRIX, row, state->sums);
    else
        nd_queue_input(state, row, change);
}

#else

ND_INLINE uint32_t nd_input_place(uint32_t index)
{
    const uint32_t pixels = NETWORK_INPUTS / ND_INPUT_CHANNELS;
    return index % pixels * ND_INPUT_CHANNELS + index / pixels;
}

ND_KERNEL void nd_change_input(network_state *state, uint32_t index, int32_t change)
{
    const nd_signal input = ND_INPUT_SIGNAL(state);
    const uint32_t at = nd_input_place(index);
    if (change)
        nd_put(&input, at, nd_clip_input(state, nd_value(&input, at) + change));
}

#endif

void network_add(network_state *state, uint32_t index, int32_t value)
{
    if (ND_RARELY(index >= NETWORK_INPUTS))
        state->faults.inputs++;
    else if (value == 1) /* a spike, which is always in range */
        nd_change_input(state, index, 1);
    else
        nd_change_input(state, index, nd_clip_input(state, value));
}
