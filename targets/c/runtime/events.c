/* ---- Raw events ----
 *
 * An event is added to the network as it comes, so little is left to do when its bin ends. */

/* @settings */

/* The longest silence that is caught up on. A call's time grows with it. */
#ifndef ND_MAX_GAP_US
#define ND_MAX_GAP_US ND_USUAL_MAX_GAP_US
#endif

/* So many events as a value of the input: times a power of two, rounded half to even. */
ND_INLINE int32_t nd_level(uint32_t count)
{
    uint32_t half = (UINT32_C(1) << ND_COUNT_DOWN) / 2;
    uint32_t rounding = half ? half - 1 + (count >> ND_COUNT_DOWN & 1) : 0;
    return (int32_t)((count + rounding) >> ND_COUNT_DOWN << ND_COUNT_UP);
}

/* A pixel with more events than the input can take has a burst, of which one event is kept. */
ND_INLINE void nd_count(network_stream *stream, uint32_t index)
{
    if (nd_is_marked(stream->closed, index)) {
        stream->dropped += !ND_BINARY;
        return;
    }
#if ND_KEEPS_COUNTS
    const uint32_t before = stream->counts[index]++;
#elif ND_BINARY
    const uint32_t before = 0;
#else /* the network's input holds the count */
    const nd_signal input = ND_INPUT_SIGNAL((&stream->state));
    const uint32_t before = (uint32_t)nd_value(&input, nd_input_place(index));
#endif
    uint32_t after = before + 1;
    if (ND_BINARY || after > ND_MOST_EVENTS) {
        nd_mark(stream->closed, index);
        stream->dropped += before;
        after = 1;
    }
    nd_mark(stream->touched, index / 32);
    nd_change_input(&stream->state, index, nd_level(after) - nd_level(before));
}

/* Clears only the groups of 32 pixels that had an event. */
ND_INLINE void nd_forget_frame(network_stream *stream)
{
    const uint32_t groups = (NETWORK_INPUTS + 31) / 32;
    ND_EACH_EVENT(group, stream->touched, 0, groups) {
        stream->closed[group] = 0;
#if ND_KEEPS_COUNTS
        nd_clear(stream->counts + 32 * group, 16);
#endif
    }
    nd_clear(stream->touched, (groups + 31) / 32);
}

/* The start of the bin of `t_us`. Long division, so that no 64-bit routine is linked in. */
ND_KERNEL int64_t nd_bin_of(int64_t t_us)
{
    uint64_t digits = (uint64_t)(t_us < 0 ? -(t_us + 1) : t_us), rest = 0;
    for (int bit = 0; bit < 64; bit++, digits <<= 1) {
        rest = rest << 1 | digits >> 63;
        if (rest >= NETWORK_BIN_US)
            rest -= NETWORK_BIN_US;
    }
    return t_us - (t_us < 0 ? NETWORK_BIN_US - 1 - (int64_t)rest : (int64_t)rest);
}

ND_KERNEL void nd_rest(network_stream *stream)
{
    network_reset(&stream->state);
    stream->steps = 0;
}

ND_KERNEL void nd_close_bin(network_stream *stream)
{
    const int ends_sample = ++stream->steps == NETWORK_PERIOD && NETWORK_PERIOD != 0;
    const int due = ends_sample || NETWORK_READS_EACH_STEP;
    network_step(&stream->state, due ? stream->raw : NULL);
    nd_forget_frame(stream);
    stream->open_us += NETWORK_BIN_US;
    stream->filled = 0;
    if (due && stream->on_readout)
        stream->on_readout(stream->context, stream->open_us, stream->raw);
    if (ends_sample)
        nd_rest(stream);
}

ND_KERNEL void nd_close_bins(network_stream *stream, int64_t t_us)
{
    while (t_us >= stream->open_us + NETWORK_BIN_US)
        nd_close_bin(stream);
}

/* Runs the step of the last event, and fills its sample up with empty ones. */
ND_KERNEL void nd_end_sequence(network_stream *stream)
{
    while (stream->filled || (NETWORK_PERIOD != 0 && stream->steps))
        nd_close_bin(stream);
}

/* Puts an event into the open bin. */
ND_KERNEL void nd_bin(network_stream *stream, uint32_t x, uint32_t y, int on)
{
    stream->filled = 1;
    if (on ? ND_TAKES_ON : ND_TAKES_OFF) {
        uint32_t row = y * ND_FRAME_HEIGHT / stream->height;
        if (on && ND_FRAME_CHANNELS == 2)
            row += ND_FRAME_HEIGHT;
        nd_count(stream, row * ND_FRAME_WIDTH + x * ND_FRAME_WIDTH / stream->width);
    }
}

/* ---- The sensor's clock ----
 *
 * An event whose time jumps is held until the next one shows what happened: a silence, a single
 * wild time, or a restart of the clock. */

/* Whether one clock cannot show these times in this order. */
ND_KERNEL int nd_breaks(int64_t before_us, int64_t after_us)
{
    return after_us - before_us < -ND_JUMP_US || after_us - before_us > ND_BREAK_US;
}

/* Whether so long a silence ends the sequence. One that fits in a sample or a bin never does. */
ND_INLINE int nd_is_too_long(int64_t gap_us)
{
    return gap_us > (int64_t)(ND_MAX_GAP_US) && gap_us > ND_LEAST_MAX_GAP_US;
}

ND_KERNEL void nd_believe(network_stream *stream, const network_raw_event *event)
{
    const int64_t gap_us = event->t_us - stream->now_us;
    if (stream->started && (nd_is_too_long(gap_us) || nd_breaks(stream->now_us, event->t_us))) {
        nd_end_sequence(stream);
        nd_rest(stream);
        stream->restarts++;
        stream->started = 0;
    }
    if (!stream->started)
        stream->open_us = nd_bin_of(event->t_us);
    if (!stream->started || event->t_us > stream->now_us)
        stream->now_us = event->t_us;
    stream->started = 1;
    stream->late += event->t_us < stream->open_us;
    nd_close_bins(stream, event->t_us);
    nd_bin(stream, event->x, event->y, event->on);
}

ND_KERNEL void nd_release(network_stream *stream, int wild)
{
    stream->holding = 0;
    if (wild)
        stream->dropped++;
    else
        nd_believe(stream, &stream->held);
}

/* The held event is wild if the clock breaks less often without it. */
ND_KERNEL void nd_judge(network_stream *stream, int64_t next_us)
{
    int more = nd_breaks(stream->held.t_us, next_us);
    if (stream->started)
        more += nd_breaks(stream->now_us, stream->held.t_us) - nd_breaks(stream->now_us, next_us);
    nd_release(stream, more > 0);
}

ND_INLINE int nd_is_time(int64_t t_us)
{
    return t_us > -(INT64_C(1) << 62) && t_us < INT64_C(1) << 62;
}

void network_open(network_stream *stream, uint32_t width, uint32_t height,
                  network_readout *on_readout, void *context)
{
    nd_clear(stream, sizeof *stream / 4);
    stream->on_readout = on_readout;
    stream->context = context;
    if (width <= 65536 && height <= 65536) { /* or else every event is dropped */
        stream->width = width;
        stream->height = height;
    }
}

void network_event(network_stream *stream, int64_t t_us, int32_t x, int32_t y, int32_t p)
{
    if ((uint32_t)x >= stream->width || (uint32_t)y >= stream->height || p < -1 || p > 1 ||
        !nd_is_time(t_us)) {
        stream->dropped++;
    } else if (stream->started && !stream->holding &&
               (uint64_t)t_us - (uint64_t)stream->open_us < NETWORK_BIN_US) { /* nearly all */
        if (t_us > stream->now_us)
            stream->now_us = t_us;
        nd_bin(stream, (uint32_t)x, (uint32_t)y, p > 0);
    } else {
        if (stream->holding)
            nd_judge(stream, t_us);
        stream->held.t_us = t_us;
        stream->held.x = (uint16_t)x;
        stream->held.y = (uint16_t)y;
        stream->held.on = p > 0;
        stream->holding = 1;
        int64_t jump_us = t_us - stream->now_us;
        if (stream->started && jump_us >= -ND_JUMP_US && jump_us <= ND_JUMP_US)
            nd_release(stream, 0);
    }
}

void network_until(network_stream *stream, int64_t t_us)
{
    if (!nd_is_time(t_us))
        return;
    if (stream->holding && stream->held.t_us <= t_us)
        nd_judge(stream, t_us);
    if (!stream->started || t_us <= stream->now_us)
        return;
    if (nd_is_too_long(t_us - stream->now_us) || nd_breaks(stream->now_us, t_us)) {
        nd_end_sequence(stream); /* the next event begins another */
    } else {
        stream->now_us = t_us;
        nd_close_bins(stream, t_us);
    }
}

void network_flush(network_stream *stream)
{
    if (stream->holding) { /* nothing can confirm it any more */
        int64_t gap_us = stream->started ? stream->held.t_us - stream->now_us : 0;
        nd_release(stream, gap_us < 0 || gap_us > ND_MAX_LAST_GAP_US);
    }
    nd_end_sequence(stream);
    if (NETWORK_PERIOD != 0) /* the next sample begins with the next event */
        stream->started = 0;
}
