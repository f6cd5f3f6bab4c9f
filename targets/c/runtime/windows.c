/* ---- Windows: pools, and what convolutions share with them ----
 *
 * Each kernel gives one row `y` of its output image. */

typedef struct {
    int32_t size, kernel, stride, padding, dilation, out;
} nd_axis;

typedef struct {
    nd_axis y, x;
    uint32_t channels; /* of the image that is read */
} nd_window;

/* The taps from `first` up to `end` lie inside the image. Tap 0 reads at `origin`. */
typedef struct {
    int32_t origin, first, end;
} nd_taps;

ND_INLINE nd_taps nd_taps_of(const nd_axis *axis, int32_t out)
{
    nd_taps taps = {out * axis->stride - axis->padding, 0, axis->kernel};
    while (taps.first < taps.end && taps.origin + taps.first * axis->dilation < 0)
        taps.first++;
    while (taps.first < taps.end && taps.origin + (taps.end - 1) * axis->dilation >= axis->size)
        taps.end--;
    return taps;
}

/* Where the channels that a tap reads begin. */
ND_INLINE uint32_t nd_pixel(const nd_window *window, nd_taps y, int32_t ky, nd_taps x, int32_t kx)
{
    int32_t row = y.origin + ky * window->y.dilation, column = x.origin + kx * window->x.dilation;
    return (uint32_t)(row * window->x.size + column) * window->channels;
}

ND_INLINE uint32_t nd_row_length(const nd_window *window)
{
    return (uint32_t)window->x.size * window->channels;
}

/* Whether a row of windows surely holds no event, as much of an event camera's image does. */
ND_INLINE int nd_is_silent(const nd_window *window, nd_taps rows, const nd_signal *source)
{
    for (int32_t ky = rows.first; ky < rows.end; ky++) {
        uint32_t first = (uint32_t)(rows.origin + ky * window->y.dilation) * nd_row_length(window);
        for (uint32_t word = first / 32; word * 32 < first + nd_row_length(window); word++)
            if (source->mask[word])
                return 0;
    }
    return 1;
}

/* Each channel has a kernel of its own: a depthwise convolution, or a sum or average pool. */
typedef struct {
    nd_window window;
    nd_table weights; /* (y, x, channel) */
    uint32_t gain;
} nd_channelwise;

ND_KERNEL void nd_depthwise(const nd_channelwise *layer, const nd_signal *source, uint32_t y,
                            uint32_t *sums)
{
    const nd_window *window = &layer->window;
    const nd_taps rows = nd_taps_of(&window->y, (int32_t)y);
    if (nd_is_silent(window, rows, source))
        return;
    for (int32_t x = 0; x < window->x.out; x++, sums += window->channels) {
        const nd_taps columns = nd_taps_of(&window->x, x);
        for (int32_t ky = rows.first; ky < rows.end; ky++) {
            for (int32_t kx = columns.first; kx < columns.end; kx++) {
                uint32_t pixel = nd_pixel(window, rows, ky, columns, kx);
                uint32_t tap = (uint32_t)(ky * window->x.kernel + kx) * window->channels;
                ND_EACH_EVENT(at, source->mask, pixel, pixel + window->channels) {
                    uint32_t weight = nd_entry(&layer->weights, tap + at - pixel) * layer->gain;
                    sums[at - pixel] += weight * (uint32_t)nd_event(source, at);
                }
            }
        }
    }
}

/* The maximum of values that are never negative, where only events can raise it above zero. */
ND_KERNEL void nd_max_of_events(const nd_window *window, const nd_signal *source, uint32_t y,
                                uint32_t *sums)
{
    const nd_taps rows = nd_taps_of(&window->y, (int32_t)y);
    if (nd_is_silent(window, rows, source))
        return;
    for (int32_t x = 0; x < window->x.out; x++, sums += window->channels) {
        const nd_taps columns = nd_taps_of(&window->x, x);
        for (int32_t ky = rows.first; ky < rows.end; ky++) {
            for (int32_t kx = columns.first; kx < columns.end; kx++) {
                uint32_t pixel = nd_pixel(window, rows, ky, columns, kx);
                ND_EACH_EVENT(at, source->mask, pixel, pixel + window->channels) {
                    uint32_t value = (uint32_t)nd_event(source, at);
                    if (value > sums[at - pixel])
                        sums[at - pixel] = value;
                }
            }
        }
    }
}

/* The maximum of any values. Padding takes no part. */
ND_KERNEL void nd_max(const nd_window *window, const nd_signal *source, uint32_t y, uint32_t *sums)
{
    const nd_taps rows = nd_taps_of(&window->y, (int32_t)y);
    for (int32_t x = 0; x < window->x.out; x++) {
        const nd_taps columns = nd_taps_of(&window->x, x);
        for (uint32_t channel = 0; channel < window->channels; channel++) {
            int32_t most = INT32_MIN;
            for (int32_t ky = rows.first; ky < rows.end; ky++) {
                for (int32_t kx = columns.first; kx < columns.end; kx++) {
                    uint32_t pixel = nd_pixel(window, rows, ky, columns, kx);
                    int32_t value = nd_value(source, pixel + channel);
                    most = value > most ? value : most;
                }
            }
            *sums++ = (uint32_t)most;
        }
    }
}
