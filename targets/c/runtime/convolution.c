/* ---- Convolutions ----
 *
 * An output pixel is a small dense layer: the events in its window queue their rows, and its
 * channels are the matrix's neurons. */

typedef struct {
    nd_window window;
    nd_matrix matrix;   /* its rows are (group, y, x, input channel) */
    uint32_t groups;
    uint32_t ins, outs; /* the channels of one group */
} nd_convolution;

ND_KERNEL void nd_convolve(const nd_convolution *layer, const nd_signal *source, uint32_t y,
                           nd_queue *queue, uint32_t *sums)
{
    const nd_window *window = &layer->window;
    const nd_taps rows = nd_taps_of(&window->y, (int32_t)y);
    const uint32_t ins = layer->ins, kernel_row = (uint32_t)window->x.kernel * ins;
    for (int32_t x = 0; x < window->x.out; x++) {
        const nd_taps columns = nd_taps_of(&window->x, x);
        /* Taps that are neighbours in the signal and in the matrix alike are read as one run. */
        const int32_t run =
            layer->groups == 1 && window->x.dilation == 1 ? columns.end - columns.first : 1;
        for (uint32_t group = 0; group < layer->groups; group++, sums += layer->outs) {
            for (int32_t kx = columns.first; kx < columns.end; kx += run) {
                for (int32_t ky = rows.first; ky < rows.end; ky++) {
                    uint32_t first = nd_pixel(window, rows, ky, columns, kx) + group * ins;
                    uint32_t row = (group * (uint32_t)window->y.kernel + (uint32_t)ky) * kernel_row;
                    nd_gather(queue, &layer->matrix, source, first, first + (uint32_t)run * ins,
                              row + (uint32_t)kx * ins, sums);
                }
            }
            if (queue->spikes | queue->graded)
                nd_flush(queue, &layer->matrix, sums);
        }
    }
}
