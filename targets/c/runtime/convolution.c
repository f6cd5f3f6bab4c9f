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

/* A column of the kernel: in each of `count` rows, a run of `length` places. */
typedef struct {
    uint32_t count, length;
    uint32_t place_step, row_step; /* from one run to the next, in the signal and in the matrix */
} nd_runs;

ND_KERNEL void nd_gather_column(const nd_job *job, const nd_runs *runs, uint32_t first,
                                uint32_t row)
{
    const uint32_t *const mask = job->source->mask;
    const nd_runs each = *runs;
    for (uint32_t left = each.count; left--; first += each.place_step, row += each.row_step)
        nd_gather_run(job, mask, first, first + each.length, row);
}

/* Returns a span that holds all the sums that it has added to. */
ND_KERNEL nd_span nd_convolve(const nd_convolution *layer, const nd_signal *source, uint32_t y,
                              nd_queue *queue, uint32_t *sums)
{
    const nd_window *window = &layer->window;
    const nd_taps rows = nd_taps_of(&window->y, (int32_t)y);
    /* Taps that are neighbours in the signal and in the matrix alike are read as one run. */
    const int joined = layer->groups == 1 && window->x.dilation == 1;
    const uint32_t ins = layer->ins;
    nd_job job = {&layer->matrix, source, queue, sums};
    nd_runs runs = {(uint32_t)(rows.end - rows.first), ins,
                    (uint32_t)window->y.dilation * nd_row_length(window),
                    (uint32_t)window->x.kernel * ins};
    const uint32_t first_row = (uint32_t)rows.first * runs.row_step;
    const uint32_t group_rows = (uint32_t)window->y.kernel * runs.row_step;
    nd_span fed = {sums, sums};
    ND_EACH_WINDOW(x, found, window, rows, source->mask) {
        job.sums = sums + (uint32_t)x * layer->groups * layer->outs;
        fed.first = fed.first == fed.end ? job.sums : fed.first;
        const nd_taps columns = nd_taps_of(&window->x, x);
        const int32_t taps = joined ? columns.end - columns.first : 1;
        runs.length = (uint32_t)taps * ins;
        for (uint32_t group = 0; group < layer->groups; group++, job.sums += layer->outs) {
            for (int32_t kx = columns.first; kx < columns.end; kx += taps)
                nd_gather_column(&job, &runs,
                                 nd_pixel(window, rows, rows.first, columns, kx) + group * ins,
                                 group * group_rows + first_row + (uint32_t)kx * ins);
            if (queue->spikes | queue->graded) {
                nd_flush(queue, job.matrix, job.sums);
                found = 1;
            }
        }
        fed.end = job.sums;
    }
    return fed;
}
