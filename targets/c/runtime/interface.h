/* A spiking network in integers. Written by neurodeploy; export again rather than edit.
 *
 *     static network_state state;
 *     int32_t raw[NETWORK_OUTPUTS];
 *     network_reset(&state);
 *     network_add(&state, index, value);   for each input of the step that is not zero
 *     network_step(&state, raw);           the model's answer is raw[i] * NETWORK_SCALE
 *
 * The code keeps nothing outside the structs that you pass, so it can run any number of copies.
 * No call may interrupt another on the same struct. */

#ifndef NETWORK_H
#define NETWORK_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* @sizes */

/* Counted since the last reset. */
typedef struct {
    uint32_t wraps;       /* a current left its bits: the result is wrong */
    uint32_t saturations; /* a membrane met its limit: harmless while the neuron is just silent */
    uint32_t inputs;      /* network_add dropped an index or clipped a value */
} network_faults;

typedef struct {
    uint32_t row, value;
} network_graded_row;

/* The rows of weights that wait to be added up. */
typedef struct {
    uint32_t spikes, graded;
    /* @queue */
} network_queue;

/* All that changes as the network runs. Read `faults`; the rest is private. */
typedef struct {
    network_queue queue;
    network_faults faults;
    /* @state */
} network_state;

/* Puts the network at rest. Call it first, and before each sample. */
void network_reset(network_state *state);

/* Adds `value` to one input of the coming step. Inputs are flat, in PyTorch's order. */
void network_add(network_state *state, uint32_t index, int32_t value);

/* Runs one step, and writes the first output's NETWORK_OUTPUTS integers unless `raw` is NULL. */
void network_step(network_state *state, int32_t *raw);

/* Writes the integers that an output, counted from 0, gave in the last step. */
void network_read(const network_state *state, uint32_t output, int32_t *raw);

/* @events */

#ifdef __cplusplus
}
#endif

#endif
