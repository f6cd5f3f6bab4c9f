/* ---- A maximum of currents, taken as each row of them is summed ----
 *
 * So a convolution's image is never kept, only its pooled one. */

/* Gives a row of a state to one row of windows, whose values begin at `at`. The mask is set only
 * with the last row that they hold. */
ND_INLINE void nd_raise_row(const nd_window *window, const nd_signal target, uint32_t at,
                            const void *state, uint32_t bytes, uint32_t shift, int is_first,
                            int is_last)
{
    const uint32_t channels = window->channels, across = (uint32_t)window->x.dilation * channels;
    for (int32_t x = 0; x < window->x.out; x++) {
        const nd_taps columns = nd_taps_of(&window->x, x);
        uint32_t first = (uint32_t)(columns.origin + columns.first * window->x.dilation) * channels;
        const uint32_t reach = (uint32_t)(columns.end - columns.first - 1) * across;
        for (const uint32_t end = at + channels; at != end; at++, first++) {
            int32_t most = nd_load(state, bytes, first);
            for (uint32_t other = reach; other; other -= across) {
                const int32_t value = nd_load(state, bytes, first + other);
                most = value > most ? value : most;
            }
            if (ND_RARELY(most > ND_STATE_MAX || most < -ND_STATE_MAX))
                most = nd_clip(most);
            most >>= shift;
            if (!is_first && nd_load(target.values, target.bytes, at) > most)
                most = nd_load(target.values, target.bytes, at);
            nd_store(target.values, target.bytes, at, most);
            if (is_last && most)
                nd_mark(target.mask, at);
        }
    }
}

/* Gives the row `y` of a state to each row of windows that holds it. */
ND_KERNEL void nd_raise_maxima(const nd_window *window, const nd_signal *target, uint32_t y,
                               const void *state, uint32_t bytes, uint32_t shift)
{
    const nd_signal wide = {target->mask, target->values, 4};
    for (int32_t out = 0; out < window->y.out; out++) {
        const nd_taps rows = nd_taps_of(&window->y, out);
        const int32_t offset = (int32_t)y - rows.origin, ky = offset / window->y.dilation;
        if (offset < 0 || offset % window->y.dilation || ky >= rows.end)
            continue;
        const uint32_t at = (uint32_t)(out * window->x.out) * window->channels;
        const int is_first = ky == rows.first, is_last = ky == rows.end - 1;
        /* The usual widths get loops of their own. */
        if (bytes == 4 && target->bytes == 4 && is_first && !is_last)
            nd_raise_row(window, wide, at, state, 4, shift, 1, 0);
        else if (bytes == 4 && target->bytes == 4 && !is_first)
            nd_raise_row(window, wide, at, state, 4, shift, 0, is_last);
        else
            nd_raise_row(window, *target, at, state, bytes, shift, is_first, is_last);
    }
}
