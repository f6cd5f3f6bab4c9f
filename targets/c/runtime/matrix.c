/* ---- Weight matrices: dense layers, and the heart of a convolution ----
 *
 * A matrix has one row for each input. An event only puts its row in a queue. The queued rows
 * are then added up for 16 neurons at a time, in registers that hold two 16-bit sums each. So a
 * weight costs about one instruction, and the sums in memory are touched once for many events. */

/* A matrix of mostly zeros lists the other weights of each row. An entry is the distance from the
 * neuron before it, and below that the weight's field. Entries of zero bridge a longer gap. */
typedef struct {
    nd_table starts, entries;
} nd_lists;

/* A weight is `low` plus an unsigned field. A column is four neurons, one in each byte of a word.
 * Narrower fields put two or four columns into those bytes. A row of 16-bit fields has its low
 * bytes, then its high ones. The last column is filled up with zero weights. */
typedef struct {
    const void *words; /* or the nd_lists, if there are no columns */
    uint32_t bits;     /* of a field: 2, 4, 8 or 16 */
    uint32_t columns;
    uint32_t stride;   /* the words of a row */
    int32_t low;
    uint32_t gain;     /* a power of two that multiplies every weight */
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

/* From the sum of the fields to that of the weights: times `gain`, plus `offset`. */
typedef struct {
    uint32_t gain, offset;
} nd_scale;

/* The sums are volatile, or the compiler would load them all first and run out of registers. */
ND_INLINE void nd_lanes_spill(nd_lanes lanes, nd_scale scale, volatile uint32_t *sums)
{
#if !ND_DSP
    lanes.odd -= lanes.even >> 16 << 8;
#endif
    sums[0] += (lanes.even & 0xffff) * scale.gain + scale.offset;
    sums[1] += (lanes.odd & 0xffff) * scale.gain + scale.offset;
    sums[2] += (lanes.even >> 16) * scale.gain + scale.offset;
    sums[3] += (lanes.odd >> 16) * scale.gain + scale.offset;
}

/* A column of a row, as four bytes. */
ND_INLINE uint32_t nd_column(const uint32_t *row, uint32_t column, uint32_t bits)
{
    return row[column / (8 / bits)] >> column % (8 / bits) * bits & 0x01010101u * ((1u << bits) - 1);
}

/* The inner loop of the whole network: the queued spikes' rows, four columns wide. */
ND_INLINE void nd_tile(const nd_queue *queue, const uint32_t *words, const nd_scale *scale,
                       uint32_t *sums, uint32_t bits)
{
    const uint32_t *spike = queue->spike_rows, *end = spike + queue->spikes;
    nd_lanes a = {0, 0}, b = {0, 0}, c = {0, 0}, d = {0, 0};
    do {
        const uint32_t *row = words + *spike++;
#if ND_DSP
        __asm__("" : "+r"(row)); /* with one pointer, the compiler loads the words in pairs */
#endif
        nd_lanes_add(&a, nd_column(row, 0, bits));
        nd_lanes_add(&b, nd_column(row, 1, bits));
        nd_lanes_add(&c, nd_column(row, 2, bits));
        nd_lanes_add(&d, nd_column(row, 3, bits));
    } while (spike != end);
    const nd_scale same = *scale;
    nd_lanes_spill(a, same, sums);
    nd_lanes_spill(b, same, sums + 4);
    nd_lanes_spill(c, same, sums + 8);
    nd_lanes_spill(d, same, sums + 12);
}

/* Functions of their own, since the loop needs every register of a Cortex-M. */
ND_KERNEL void nd_tile_of_bytes(const nd_queue *queue, const uint32_t *words,
                                const nd_scale *scale, uint32_t *sums)
{
    nd_tile(queue, words, scale, sums, 8);
}

ND_KERNEL void nd_tile_of_nibbles(const nd_queue *queue, const uint32_t *words,
                                  const nd_scale *scale, uint32_t *sums)
{
    nd_tile(queue, words, scale, sums, 4);
}

ND_KERNEL void nd_tile_of_pairs(const nd_queue *queue, const uint32_t *words,
                                const nd_scale *scale, uint32_t *sums)
{
    nd_tile(queue, words, scale, sums, 2);
}

ND_INLINE void nd_sum_spikes(const nd_queue *queue, const nd_matrix *matrix, uint32_t *sums,
                             uint32_t bits)
{
    const nd_scale scale = {matrix->gain, (uint32_t)matrix->low * matrix->gain * queue->spikes};
    const uint32_t *words = matrix->words;
    for (uint32_t tiles = matrix->columns / 4; tiles--; words += bits / 2, sums += 16)
        (bits == 8 ? nd_tile_of_bytes : bits == 4 ? nd_tile_of_nibbles : nd_tile_of_pairs)(
            queue, words, &scale, sums);
    for (uint32_t column = 0; column < matrix->columns % 4; column++, sums += 4) {
        const uint32_t *spike = queue->spike_rows, *end = spike + queue->spikes;
        nd_lanes lanes = {0, 0};
        do
            nd_lanes_add(&lanes, nd_column(words + *spike++, column, bits));
        while (spike != end);
        nd_lanes_spill(lanes, scale, sums);
    }
}

/* Values of any size and sign need 32-bit sums, and a product for each weight. */
ND_INLINE void nd_sum_values(const nd_queue *queue, const nd_matrix *matrix,
                             volatile uint32_t *sums, uint32_t bits)
{
    const network_graded_row *const end = queue->graded_rows + queue->graded;
    uint32_t offset = 0;
    for (const network_graded_row *each = queue->graded_rows; each != end; each++)
        offset += each->value * (uint32_t)matrix->low;
    for (uint32_t column = 0; column < matrix->columns; column++, sums += 4) {
        const network_graded_row *each = queue->graded_rows;
        const uint32_t *words = (const uint32_t *)matrix->words + column / (8 / bits);
        uint32_t a = offset, b = offset, c = offset, d = offset;
        do {
            uint32_t bytes = nd_column(words + each->row, column % (8 / bits), bits);
            a += (bytes & 0xff) * each->value;
            b += (bytes >> 8 & 0xff) * each->value;
            c += (bytes >> 16 & 0xff) * each->value;
            d += (bytes >> 24) * each->value;
        } while (++each != end);
        const uint32_t gain = matrix->gain;
        sums[0] += a * gain;
        sums[1] += b * gain;
        sums[2] += c * gain;
        sums[3] += d * gain;
    }
}

/* The bits of a matrix's fields, as a constant where all the program's matrices have the same. */
ND_INLINE uint32_t nd_bits_of(const nd_matrix *matrix)
{
    if (ND_HAS_PAIRS && (!(ND_HAS_NIBBLES || ND_HAS_BYTES) || matrix->bits == 2))
        return 2;
    return ND_HAS_NIBBLES && (!ND_HAS_BYTES || matrix->bits == 4) ? 4 : 8;
}

ND_KERNEL void nd_sum_graded(const nd_queue *queue, const nd_matrix *matrix, uint32_t *sums)
{
    if (nd_bits_of(matrix) == 2)
        nd_sum_values(queue, matrix, sums, 2);
    else if (nd_bits_of(matrix) == 4)
        nd_sum_values(queue, matrix, sums, 4);
    else
        nd_sum_values(queue, matrix, sums, 8);
}

ND_KERNEL void nd_sum_rows(const nd_queue *queue, const nd_matrix *matrix, uint32_t *sums)
{
    if (queue->graded)
        nd_sum_graded(queue, matrix, sums);
    if (queue->spikes && nd_bits_of(matrix) == 2)
        nd_sum_spikes(queue, matrix, sums, 2);
    else if (queue->spikes && nd_bits_of(matrix) == 4)
        nd_sum_spikes(queue, matrix, sums, 4);
    else if (queue->spikes)
        nd_sum_spikes(queue, matrix, sums, 8);
}

ND_KERNEL void nd_sum_list(const nd_matrix *matrix, uint32_t row, uint32_t value, uint32_t *sums)
{
    const nd_lists *lists = matrix->words;
    const uint32_t *const words = lists->entries.words;
    const uint32_t width = lists->entries.bits, bits = matrix->bits, low = (uint32_t)matrix->low;
    const uint32_t of_entry = UINT32_MAX >> (32 - width), of_field = (1u << bits) - 1;
    const uint32_t end = nd_entry(&lists->starts, row + 1) * width, gain = matrix->gain * value;
    for (uint32_t bit = nd_entry(&lists->starts, row) * width; bit != end; bit += width) {
        const uint32_t entry = words[bit / 32] >> bit % 32 & of_entry;
        sums += entry >> bits;
        *sums += ((entry & of_field) + low) * gain;
    }
}

/* Adds the queued rows to the sums, and empties the queue. */
ND_KERNEL void nd_flush(nd_queue *queue, const nd_matrix *matrix, uint32_t *sums)
{
    if (ND_HAS_LISTS && !matrix->columns) {
        for (uint32_t each = 0; each < queue->spikes; each++)
            nd_sum_list(matrix, queue->spike_rows[each], 1, sums);
        for (uint32_t each = 0; each < queue->graded; each++)
            nd_sum_list(matrix, queue->graded_rows[each].row, queue->graded_rows[each].value, sums);
    } else if (ND_HAS_PAIRS || ND_HAS_NIBBLES || ND_HAS_BYTES) {
        nd_sum_rows(queue, matrix, sums);
        if (ND_HAS_HIGH_BYTES && matrix->bits == 16) {
            const nd_matrix high = {(const uint32_t *)matrix->words + matrix->columns, 8,
                                    matrix->columns, matrix->stride, 0, matrix->gain << 8};
            nd_sum_rows(queue, &high, sums);
        }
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

/* What all the events of one sum have in common. */
typedef struct {
    const nd_matrix *matrix;
    const nd_signal *source;
    nd_queue *queue;
    uint32_t *sums;
} nd_job;

ND_KERNEL void nd_gather_any(const nd_job *job, uint32_t bits, uint32_t at, uint32_t word)
{
    const nd_signal source = *job->source;
    for (const uint32_t stride = job->matrix->stride; bits; bits &= bits - 1) {
        const uint32_t bit = nd_lowest_bit(bits);
        nd_queue_value(job->queue, job->matrix, word + bit * stride, nd_event(&source, at + bit),
                       job->sums);
    }
}

/* Queues the events in a word of the mask, whose bit 0 is the place `at` and has the row `row`. */
ND_KERNEL void nd_gather(const nd_job *job, uint32_t bits, uint32_t at, uint32_t row)
{
    nd_queue *const queue = job->queue;
    const uint32_t stride = job->matrix->stride;
    row *= stride;
    uint32_t *next = queue->spike_rows + queue->spikes;
    const uint32_t *const full = queue->spike_rows + ND_LENGTH(queue->spike_rows);
    /* Two shortcuts for while the queue has room: spikes, and small counts. */
    if (job->source->bytes == 0 && full - next > 32) {
        for (; bits; bits &= bits - 1)
            *next++ = row + nd_lowest_bit(bits) * stride;
    } else if (job->source->bytes == 1) {
        const uint8_t *const counts = (const uint8_t *)job->source->values + at;
        for (; bits && full - next > 3; bits &= bits - 1) {
            const uint32_t bit = nd_lowest_bit(bits), count = counts[bit];
            if (count > 3)
                break;
            next[0] = next[1] = next[2] = row + bit * stride;
            next += count;
        }
    }
    queue->spikes = (uint32_t)(next - queue->spike_rows);
    if (bits)
        nd_gather_any(job, bits, at, row);
}

/* The same for the places from `first` up to `end`. */
ND_INLINE void nd_gather_run(const nd_job *job, const uint32_t *mask, uint32_t first,
                             uint32_t end, uint32_t row)
{
    uint32_t at = first;
    do {
        uint32_t bits = nd_bits(mask, at, end);
        if (bits)
            nd_gather(job, bits, at, row + (at - first));
        at = (at | 31) + 1;
    } while (at < end);
}

ND_KERNEL void nd_dense(const nd_matrix *matrix, const nd_signal *source, uint32_t inputs,
                        nd_queue *queue, uint32_t *sums)
{
    const nd_job job = {matrix, source, queue, sums};
    nd_gather_run(&job, source->mask, 0, inputs, 0);
    nd_flush(queue, matrix, sums);
}
