/* Written by neurodeploy. Checks that the network gives the simulator's integers.
 *
 * To run it in your firmware, define SELFTEST_NO_MAIN and call network_selftest. */

#include "../network.h"

#define LENGTH(array) (uint32_t)(sizeof(array) / sizeof *(array))

typedef struct {
    uint32_t step, index;
    int32_t value;
} input;

typedef struct {
    int32_t t_us, x, y, p;
} event;

/* Two samples of STEPS steps each, with every output of each step in `expected`. Then, for a
 * network that takes raw events, a recording, with the first output of each readout. */
/* @vector */

#ifdef SELFTEST_COUNTS
uint32_t instructions(void);
#else
#define instructions() 0u
#endif

#ifdef NETWORK_BIN_US
static network_stream stream;
static network_state *const state = &stream.state;
#else
static network_state memory, *const state = &memory;
#endif

static uint32_t differences, total_cost, worst_cost;

static void compare(const int32_t *ours, const int32_t *theirs, uint32_t count)
{
    while (count--)
        differences += *ours++ != *theirs++;
}

static void check_steps(void)
{
    static int32_t raw[LARGEST_OUTPUT];
    const int32_t *wanted = expected;
    uint32_t next = 0;
    for (uint32_t step = 0; step < 2 * STEPS; step++) {
        if (step % STEPS == 0)
            network_reset(state);
        (void)instructions();
        for (; next < LENGTH(inputs) && inputs[next].step == step; next++)
            network_add(state, inputs[next].index, inputs[next].value);
        network_step(state, raw);
        uint32_t cost = instructions();
        total_cost += cost;
        worst_cost = cost > worst_cost ? cost : worst_cost;
        for (uint32_t output = 0; output < NETWORK_OUTPUT_COUNT; output++) {
            if (output)
                network_read(state, output, raw);
            compare(raw, wanted, sizes[output]);
            wanted += sizes[output];
        }
    }
}

#ifdef SENSOR
static void compare_result(void *context, int64_t t_us, const int32_t *raw)
{
    uint32_t index = (*(uint32_t *)context)++;
    if (index < LENGTH(readout_us) && t_us == readout_us[index])
        compare(raw, readouts + index * NETWORK_OUTPUTS, NETWORK_OUTPUTS);
    else
        differences++;
}

static void check_events(void)
{
    uint32_t count = 0;
    network_open(&stream, SENSOR, compare_result, &count);
    for (const event *each = events; each < events + LENGTH(events); each++)
        network_event(&stream, each->t_us, each->x, each->y, each->p);
    network_flush(&stream);
    differences += count != LENGTH(readout_us);
}
#endif

/* Returns how many integers differ. */
uint32_t network_selftest(void);
uint32_t network_selftest(void)
{
    differences = total_cost = worst_cost = 0;
    check_steps();
#ifdef SENSOR
    check_events();
#endif
    return differences;
}

#ifndef SELFTEST_NO_MAIN
#include <stdio.h>

int main(void)
{
    unsigned long found = network_selftest();
    printf("network.c %s: %lu integers differ from the simulator's.\n",
           found ? "FAILED" : "passed", found);
    if (worst_cost)
        printf("Instructions a step on the test vector: mean %lu, worst %lu.\n",
               (unsigned long)total_cost / (2 * STEPS), (unsigned long)worst_cost);
    return found != 0;
}
#endif
