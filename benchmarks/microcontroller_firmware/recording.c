/* Streams the events in input.bin, whose first row is the sensor's size. output.bin gets each
 * readout's time and integers, and counts.bin what the stream counted. With STEP_COSTS defined,
 * costs.bin gets each step's instructions, those of its events included. */

#include <stdio.h>

#include "network.h"

#define MOST_EVENTS 250000

static struct {
    int64_t t_us;
    int32_t x, y, p, padding;
} events[1 + MOST_EVENTS];

static network_stream stream;
static uint32_t cost;

#ifdef STEP_COSTS
uint32_t instructions(void);
static FILE *costs;

/* Closes the bins one by one, to count each apart. */
static void count_steps(int64_t t_us)
{
    if (stream.holding)
        network_until(&stream, stream.held.t_us);
    while (stream.started && t_us >= stream.open_us + NETWORK_BIN_US) {
        network_until(&stream, stream.open_us + NETWORK_BIN_US);
        cost += instructions();
        fwrite(&cost, sizeof cost, 1, costs);
        cost = 0;
        instructions();
    }
}
#else
#define instructions() 0u
#define count_steps(t_us)
#endif

static void write_readout(void *file, int64_t t_us, const int32_t *raw)
{
    cost += instructions();
    fwrite(&t_us, sizeof t_us, 1, file);
    fwrite(raw, sizeof *raw, NETWORK_OUTPUTS, file);
    (void)instructions();
}

int main(void)
{
    FILE *in = fopen("input.bin", "rb"), *out = fopen("output.bin", "wb");
    size_t count = fread(events, sizeof *events, 1 + MOST_EVENTS, in);
#ifdef STEP_COSTS
    costs = fopen("costs.bin", "wb");
#endif
    network_open(&stream, (uint32_t)events[0].x, (uint32_t)events[0].y, write_readout, out);
    (void)instructions();
    for (size_t each = 1; each < count; each++) {
        count_steps(events[each].t_us);
        network_event(&stream, events[each].t_us, events[each].x, events[each].y, events[each].p);
    }
    network_flush(&stream);
    const uint32_t counts[] = {stream.late, stream.dropped, stream.restarts};
    fwrite(counts, sizeof counts, 1, fopen("counts.bin", "wb"));
    return getc(in) != EOF; /* more events than fit */
}
