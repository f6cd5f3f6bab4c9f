/* ---- Weight matrices: dense layers, and the heart of a convolution ----
 *
 * A matrix has one row for each input. An event only puts its row in a queue. The queued rows
 * are then added up for 16 neurons at a time, in registers that hold two 16-bit sums each. So a
 * weight costs about one instruction, and the sums in memory are touched once for many events. */

#if defined(__GNUC__) && defined(__arm__) && defined(__ARM_FEATURE_SIMD32) && !defined(ND_PORTABLE)
#define ND_DSP 1
#else
#define ND_DSP 0
#endif

/* A weight is `low` plus an unsigned field. A column is four neurons: one word of 8-bit fields,
 * or every other nibble of a word. A row of 16-bit fields has its low bytes, then its high ones.
 * The last column is filled up with zero weights. */
typedef struct {
    const uint32_t *words;
    uint32_t bits;    /* of a field: 4, 8 or 16 */
    uint32_t columns;
    uint32_t stride;  /* the words of a row */
    int32_t low;
    uint32_t gain;    /* a power of two that multiplies every weight */
} nd_matrix;

typedef network_queue nd_queue;

#define ND_LENGTH(array) (uint32_t)(sizeof(array) / sizeof *(array))

/* A column's sums, in two words of two 16-bit lanes. A lane has room for 257 bytes. */
typedef struct {
    uint32_t even, odd;
} nd_lanes;

ND_INLINE void nd_lanes_add(nd_lanes *lanes, uint32_t bytes)
{
#if ND_DSP
    __asm__("uxtab16 %0, %0, %1" : "+r"(lanes->even) : "r"(bytes));
    __asm__("uxtab16 %0, %0, %1, ror #8" : "+r"(lanes->odd) : "r"(bytes));
#else
    lanes->even += bytes & 0x00ff00ff;
    lanes->odd += bytes >> 8; /* this takes in byte 2 as well, which is taken off below */
#endif
}

ND_INLINE void nd_lanes_spill(nd_lanes lanes, uint32_t gain, uint32_t offset, uint32_t *sums)
{
#if !ND_DSP
    lanes.odd -= lanes.even >> 16 << 8;
#endif
    sums[0] += (lanes.even & 0xffff) * gain + offset;
    sums[1] += (lanes.odd & 0xffff) * gain + offset;
    sums[2] += (lanes.even >> 16) * gain + offset;
    sums[3] += (lanes.odd >> 16) * gain + offset;
}

/* A column of a row, as four bytes. */
ND_INLINE uint32_t nd_column(const uint32_t *row, uint32_t column, int nibbles)
{
    return nibbles ? row[column / 2] >> column % 2 * 4 & 0x0f0f0f0f : row[column];
}

/* The inner loop of the whole network: the queued spikes' rows, four columns wide. */
ND_INLINE void nd_sum_tile(const nd_queue *queue, const uint32_t *words, int nibbles,
                           nd_lanes tile[4])
{
    const uint32_t *spike = queue->spike_rows, *end = spike + queue->spikes;
    nd_lanes a = {0, 0}, b = {0, 0}, c = {0, 0}, d = {0, 0};
    do {
        const uint32_t *row = words + *spike++;
        nd_lanes_add(&a, nd_column(row, 0, nibbles));
        nd_lanes_add(&b, nd_column(row, 1, nibbles));
        nd_lanes_add(&c, nd_column(row, 2, nibbles));
        nd_lanes_add(&d, nd_column(row, 3, nibbles));
    } while (spike != end);
    tile[0] = a;
    tile[1] = b;
    tile[2] = c;
    tile[3] = d;
}

ND_INLINE void nd_sum_spikes(const nd_queue *queue, const nd_matrix *matrix, int nibbles,
                             uint32_t *sums)
{
    uint32_t gain = matrix->gain, offset = (uint32_t)matrix->low * gain * queue->spikes;
    uint32_t column = 0;
    for (; column + 4 <= matrix->columns; column += 4, sums += 16) {
        nd_lanes tile[4];
        nd_sum_tile(queue, matrix->words + (nibbles ? column / 2 : column), nibbles, tile);
        nd_lanes_spill(tile[0], gain, offset, sums);
        nd_lanes_spill(tile[1], gain, offset, sums + 4);
        nd_lanes_spill(tile[2], gain, offset, sums + 8);
        nd_lanes_spill(tile[3], gain, offset, sums + 12);
    }
    for (; column < matrix->columns; column++, sums += 4) {
        nd_lanes lanes = {0, 0};
        for (uint32_t spike = 0; spike < queue->spikes; spike++)
            nd_lanes_add(&lanes,
                         nd_column(matrix->words + queue->spike_rows[spike], column, nibbles));
        nd_lanes_spill(lanes, gain, offset, sums);
    }
}

/* Values of any size and sign need 32-bit sums, and a product for each weight. */
ND_INLINE void nd_sum_graded(const nd_queue *queue, const nd_matrix *matrix, int nibbles,
                             uint32_t *sums)
{
    uint32_t offset = 0;
    for (uint32_t each = 0; each < queue->graded; each++)
        offset += queue->graded_rows[each].value * (uint32_t)matrix->low;
    for (uint32_t column = 0; column < matrix->columns; column++, sums += 4) {
        uint32_t a = offset, b = offset, c = offset, d = offset;
        for (uint32_t each = 0; each < queue->graded; each++) {
            const uint32_t *row = matrix->words + queue->graded_rows[each].row;
            uint32_t bytes = nd_column(row, column, nibbles);
            uint32_t value = queue->graded_rows[each].value;
            a += (bytes & 0xff) * value;
            b += (bytes >> 8 & 0xff) * value;
            c += (bytes >> 16 & 0xff) * value;
            d += (bytes >> 24) * value;
        }
        sums[0] += a * matrix->gain;
        sums[1] += b * matrix->gain;
        sums[2] += c * matrix->gain;
        sums[3] += d * matrix->gain;
    }
}

ND_KERNEL void nd_sum_bytes(const nd_queue *queue, const nd_matrix *matrix, uint32_t *sums)
{
    if (queue->spikes)
        nd_sum_spikes(queue, matrix, 0, sums);
    if (queue->graded)
        nd_sum_graded(queue, matrix, 0, sums);
}

ND_KERNEL void nd_sum_nibbles(const nd_queue *queue, const nd_matrix *matrix, uint32_t *sums)
{
    if (queue->spikes)
        nd_sum_spikes(queue, matrix, 1, sums);
    if (queue->graded)
        nd_sum_graded(queue, matrix, 1, sums);
}

/* Adds the queued rows to the sums, and empties the queue. */
ND_KERNEL void nd_flush(nd_queue *queue, const nd_matrix *matrix, uint32_t *sums)
{
    if (ND_HAS_NIBBLES && matrix->bits == 4)
        nd_sum_nibbles(queue, matrix, sums);
    else if (ND_HAS_BYTES)
        nd_sum_bytes(queue, matrix, sums);
    if (ND_HAS_HIGH_BYTES && matrix->bits == 16) {
        const nd_matrix high = {matrix->words + matrix->columns, 8, matrix->columns,
                                matrix->stride, 0, matrix->gain << 8};
        nd_sum_bytes(queue, &high, sums);
    }
    queue->spikes = queue->graded = 0;
}

/* Queues a row, given as its first word. The queue is never left full. */
ND_INLINE void nd_queue_spike(nd_queue *queue, const nd_matrix *matrix, uint32_t row,
                              uint32_t *sums)
{
    uint32_t spikes = queue->spikes;
    queue->spike_rows[spikes++] = row;
    queue->spikes = spikes;
    if (ND_RARELY(spikes == ND_LENGTH(queue->spike_rows)))
        nd_flush(queue, matrix, sums);
}

/* Up to three spikes cost less than a product. Counts and residual sums are mostly that small. */
ND_INLINE void nd_queue_value(nd_queue *queue, const nd_matrix *matrix, uint32_t row,
                              int32_t value, uint32_t *sums)
{
    if ((uint32_t)value <= 3) {
        while (value--)
            nd_queue_spike(queue, matrix, row, sums);
        return;
    }
    queue->graded_rows[queue->graded].row = row;
    queue->graded_rows[queue->graded].value = (uint32_t)value;
    if (++queue->graded == ND_LENGTH(queue->graded_rows))
        nd_flush(queue, matrix, sums);
}

/* Queues the events of `source` from `first` up to `end`. The row of `first` is `row`. */
ND_INLINE void nd_gather(nd_queue *queue, const nd_matrix *matrix, const nd_signal *source,
                         uint32_t first, uint32_t end, uint32_t row, uint32_t *sums)
{
    uint32_t stride = matrix->stride, origin = (row - first) * stride;
    if (source->bytes) {
        ND_EACH_EVENT(at, source->mask, first, end)
            nd_queue_value(queue, matrix, origin + at * stride, nd_event(source, at), sums);
    } else {
        ND_EACH_EVENT(at, source->mask, first, end)
            nd_queue_spike(queue, matrix, origin + at * stride, sums);
    }
}

ND_KERNEL void nd_dense(const nd_matrix *matrix, const nd_signal *source, uint32_t inputs,
                        nd_queue *queue, uint32_t *sums)
{
    nd_gather(queue, matrix, source, 0, inputs, 0, sums);
    nd_flush(queue, matrix, sums);
}
