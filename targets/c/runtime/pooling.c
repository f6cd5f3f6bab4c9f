/* ---- A maximum of currents, taken as each row of them is summed ----
 *
 * So a convolution's image is never kept, only its pooled one. */

/* Gives the row `y` of a state to each row of windows that holds it. */
ND_KERNEL void nd_raise_maxima(const nd_window *window, const nd_signal *target, uint32_t y,
                               const void *state, uint32_t bytes, uint32_t shift)
{
    const uint32_t channels = window->channels;
    for (int32_t out = 0; out < window->y.out; out++) {
        const nd_taps rows = nd_taps_of(&window->y, out);
        const int32_t offset = (int32_t)y - rows.origin, ky = offset / window->y.dilation;
        if (offset < 0 || offset % window->y.dilation || ky >= rows.end)
            continue;
        uint32_t at = (uint32_t)(out * window->x.out) * channels;
        for (int32_t x = 0; x < window->x.out; x++) {
            const nd_taps columns = nd_taps_of(&window->x, x);
            for (uint32_t channel = 0; channel < channels; channel++, at++) {
                int32_t most = ky == rows.first ? INT32_MIN : nd_value(target, at);
                for (int32_t kx = columns.first; kx < columns.end; kx++) {
                    uint32_t pixel = (uint32_t)(columns.origin + kx * window->x.dilation);
                    int32_t value = nd_load(state, bytes, pixel * channels + channel);
                    value = nd_clip(value) >> shift;
                    most = value > most ? value : most;
                }
                target->mask[at / 32] &= ~((uint32_t)1 << at % 32);
                if (most)
                    nd_put(target, at, most);
            }
        }
    }
}
