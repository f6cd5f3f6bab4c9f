/* Runs one sample from rest, and prints the answer of the first output. Written by neurodeploy.
 *
 *     make example < sample.txt
 *
 * The sample is FRAMES times NETWORK_INPUTS numbers, as your model takes them, in PyTorch's order. */

#include <math.h>
#include <stdio.h>

#include "../network.h"

/* @sizes */

static network_state state;
static float frame[NETWORK_INPUTS];
static double values[STEPS][NETWORK_OUTPUTS];

int main(void)
{
    network_reset(&state);
    for (int t = 0; t < STEPS; t++) {
        for (uint32_t index = 0; index < NETWORK_INPUTS; index++) {
            if (t < FRAMES && scanf("%f", &frame[index]) != 1) {
                fprintf(stderr, "Give %d times %d numbers.\n", FRAMES, NETWORK_INPUTS);
                return 1;
            }
            if (frame[index] != 0)
                network_add(&state, index, (int32_t)lrintf(frame[index] * NETWORK_INPUT_SCALE));
        }
        int32_t raw[NETWORK_OUTPUTS];
        network_step(&state, raw);
        for (int i = 0; i < NETWORK_OUTPUTS; i++)
            /* @value */
    }
    /* @readouts */
    for (int i = 0; i < NETWORK_OUTPUTS; i++)
        printf("%.7g\n", values[STEPS - 1][i]);
    return state.faults.wraps || state.faults.inputs;
}
