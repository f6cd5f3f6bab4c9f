/* The back end's side of the shared library: whole frames in, and every output back. */

#include "network.h"

#ifdef _WIN32
#define EXPORTED __declspec(dllexport)
#else
#define EXPORTED
#endif

EXPORTED size_t state_bytes(void)
{
    return sizeof(network_state);
}

/* `done` steps came before these. Every `period` steps the network starts from rest. */
EXPORTED void feed(network_state *state, const int32_t *frames, size_t steps, size_t done,
                   size_t period, int32_t *const *outputs, const size_t *sizes)
{
    for (size_t step = 0; step < steps; step++, done++, frames += NETWORK_INPUTS) {
        if (period ? done % period == 0 : done == 0)
            network_reset(state);
        for (uint32_t index = 0; index < NETWORK_INPUTS; index++)
            if (frames[index])
                network_add(state, index, frames[index]);
        network_step(state, NULL);
        for (uint32_t output = 0; output < NETWORK_OUTPUT_COUNT; output++)
            network_read(state, output, outputs[output] + step * sizes[output]);
    }
}
