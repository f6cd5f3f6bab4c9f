/* Runs the samples of STEPS frames in input.bin. output.bin gets every output of every step, and
 * faults.bin each sample's wraps and saturations. */

#include <stdio.h>

#include "network.h"

int main(void)
{
    static network_state state;
    static int32_t frame[NETWORK_INPUTS], raw[LARGEST];
    static const uint32_t sizes[] = {SIZES};
    FILE *in = fopen("input.bin", "rb"), *out = fopen("output.bin", "wb");
    FILE *faults = fopen("faults.bin", "wb");
    for (int step = 0; fread(frame, sizeof frame, 1, in); step = (step + 1) % STEPS) {
        if (step == 0)
            network_reset(&state);
        for (uint32_t index = NETWORK_INPUTS; index--;)
            if (frame[index])
                network_add(&state, index, frame[index]);
        network_step(&state, raw);
        for (uint32_t output = 0; output < NETWORK_OUTPUT_COUNT; output++) {
            if (output)
                network_read(&state, output, raw);
            fwrite(raw, sizeof *raw, sizes[output], out);
        }
        if (step == STEPS - 1)
            fwrite(&state.faults, sizeof state.faults, 1, faults);
    }
    return fclose(in) | fclose(out) | fclose(faults);
}
