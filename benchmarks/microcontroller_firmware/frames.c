/* Runs the frames in input.bin. For each step, output.bin gets its instructions and its output.
 * With DENSE defined, the step is that of dense.c. Neither side pays for preparing its input. */

#include <stdio.h>

#ifdef DENSE
#include "dense.c"
#else
#include "network.h"

static struct {
    uint32_t index;
    int32_t value;
} events[NETWORK_INPUTS], *end;

static void prepare(const int16_t *frame)
{
    end = events;
    for (uint32_t index = 0; index < NETWORK_INPUTS; index++)
        if (frame[index])
            end->index = index, end++->value = frame[index];
}

static void step(network_state *state, int32_t *raw)
{
    for (__typeof__(end) event = events, last = end; event != last; event++)
        network_add(state, event->index, event->value);
    network_step(state, raw);
}
#endif

uint32_t instructions(void);

int main(void)
{
    static network_state state;
    static int16_t frame[NETWORK_INPUTS];
    static int32_t row[1 + NETWORK_OUTPUTS];
    FILE *in = fopen("input.bin", "rb"), *out = fopen("output.bin", "wb");
    network_reset(&state);
    while (fread(frame, sizeof frame, 1, in)) {
        prepare(frame);
        instructions();
        step(&state, row + 1);
        row[0] = (int32_t)instructions();
        fwrite(row, sizeof row, 1, out);
    }
    return fclose(out);
}
