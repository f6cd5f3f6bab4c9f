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

/* The first window from `x` on that may hold an event. Most of an event camera's image has none. */
ND_KERNEL int32_t nd_next_window(const nd_window *window, const nd_taps *rows,
                                 const uint32_t *mask, int32_t x)
{
    const nd_axis *const axis = &window->x;
    const int32_t left = x * axis->stride - axis->padding;
    const uint32_t length = nd_row_length(window);
    const uint32_t from = left > 0 ? (uint32_t)left * window->channels : 0;
    uint32_t found = length; /* within a row */
    for (int32_t ky = rows->first; ky < rows->end; ky++) {
        const uint32_t row = (uint32_t)(rows->origin + ky * window->y.dilation) * length;
        for (uint32_t at = row + from; at < row + found; at = (at | 31) + 1) {
            const uint32_t bits = mask[at / 32] >> at % 32;
            if (bits && at + nd_lowest_bit(bits) < row + found)
                found = at + nd_lowest_bit(bits) - row;
        }
    }
    if (found == length)
        return axis->out;
    const int32_t beyond =
        (int32_t)(found / window->channels) - left - (axis->kernel - 1) * axis->dilation;
    return beyond > 0 ? x + (beyond + axis->stride - 1) / axis->stride : x;
}

/* Loops over `x`, the windows of a row that may hold an event. The body sets `found` if it met
 * one, since the next window then most likely has one too. */
#define ND_EACH_WINDOW(x, found, window, rows, mask)                                   \
    for (int32_t found = 0, x = 0;                                                     \
         (x = found ? x : nd_next_window(window, &rows, mask, x)) < window->x.out &&   \
         (found = 0, 1);                                                               \
         x++)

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
    ND_EACH_WINDOW(x, found, window, rows, source->mask) {
        uint32_t *const own = sums + (uint32_t)x * window->channels;
        const nd_taps columns = nd_taps_of(&window->x, x);
        for (int32_t ky = rows.first; ky < rows.end; ky++) {
            for (int32_t kx = columns.first; kx < columns.end; kx++) {
                uint32_t pixel = nd_pixel(window, rows, ky, columns, kx);
                uint32_t tap = (uint32_t)(ky * window->x.kernel + kx) * window->channels;
                ND_EACH_EVENT(at, source->mask, pixel, pixel + window->channels) {
                    uint32_t weight = nd_entry(&layer->weights, tap + at - pixel) * layer->gain;
                    own[at - pixel] += weight * (uint32_t)nd_event(source, at);
                    found = 1;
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
    ND_EACH_WINDOW(x, found, window, rows, source->mask) {
        uint32_t *const own = sums + (uint32_t)x * window->channels;
        const nd_taps columns = nd_taps_of(&window->x, x);
        for (int32_t ky = rows.first; ky < rows.end; ky++) {
            for (int32_t kx = columns.first; kx < columns.end; kx++) {
                uint32_t pixel = nd_pixel(window, rows, ky, columns, kx);
                ND_EACH_EVENT(at, source->mask, pixel, pixel + window->channels) {
                    uint32_t value = (uint32_t)nd_event(source, at);
                    if (value > own[at - pixel])
                        own[at - pixel] = value;
                    found = 1;
                }
            }
        }
    }
}

/* The maximum of spikes, which is whether there is any. It goes from one mask to the other. */
ND_KERNEL void nd_max_of_spikes(const nd_window *window, const uint32_t *mask, uint32_t y,
                                uint32_t *target)
{
    const nd_taps rows = nd_taps_of(&window->y, (int32_t)y);
    const uint32_t channels = window->channels;
    const uint32_t down = (uint32_t)window->y.dilation * nd_row_length(window);
    const uint32_t across = (uint32_t)window->x.dilation * channels;
    ND_EACH_WINDOW(x, found, window, rows, mask) {
        const nd_taps columns = nd_taps_of(&window->x, x);
        const uint32_t corner = nd_pixel(window, rows, rows.first, columns, columns.first);
        const uint32_t out = (y * (uint32_t)window->x.out + (uint32_t)x) * channels;
        for (uint32_t channel = 0, count; channel < channels; channel += count) {
            uint32_t any = 0, row = corner + channel;
            count = 32 - (out + channel) % 32;
            count = count < channels - channel ? count : channels - channel;
            for (int32_t ky = rows.first; ky < rows.end; ky++, row += down) {
                uint32_t at = row;
                for (int32_t kx = columns.first; kx < columns.end; kx++, at += across) {
                    any |= mask[at / 32] >> at % 32;
                    if (ND_RARELY(at % 32 + count > 32))
                        any |= mask[at / 32 + 1] << (32 - at % 32);
                }
            }
            any &= UINT32_MAX >> (32 - count);
            target[(out + channel) / 32] |= any << (out + channel) % 32;
            found |= any != 0;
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
