/* The rival for a network of two dense layers: int8 weights times int16 inputs with SMLAD, four
 * neurons at a time. The loop is assembly, fully unrolled: 21 instructions for 16 weights.
 * The neurons are the export's own, so both sides give the same integers. */

#include "network.c"
#include "rival.h" /* the weights in the loop's order, the sizes, and the export's names */

#define ONE_NEURON(sum)                     \
    "ldr r10, [%[w]], #4\n"                 \
    "sxtb16 r11, r10\n"                     \
    "sxtb16 r10, r10, ror #8\n"             \
    "smlad " sum ", r11, r8, " sum "\n"     \
    "smlad " sum ", r10, r9, " sum "\n"

ND_INLINE void four_neurons(const uint32_t *w, const int16_t *x, const int size, uint32_t gain,
                            uint32_t *sums)
{
    uint32_t a = 0, b = 0, c = 0, d = 0;
    __asm__(".rept %c[quads]\n"
            "ldrd r8, r9, [%[x]], #8\n"
            ONE_NEURON("%[a]") ONE_NEURON("%[b]") ONE_NEURON("%[c]") ONE_NEURON("%[d]")
            ".endr"
            : [a] "+r"(a), [b] "+r"(b), [c] "+r"(c), [d] "+r"(d), [w] "+r"(w), [x] "+r"(x)
            : [quads] "i"(size / 4)
            : "r8", "r9", "r10", "r11", "memory");
    sums[0] = a * gain;
    sums[1] = b * gain;
    sums[2] = c * gain;
    sums[3] = d * gain;
}

static int16_t inputs[NETWORK_INPUTS] __attribute__((aligned(4)));
static int16_t spikes[HIDDEN] __attribute__((aligned(4)));

static void prepare(const int16_t *frame)
{
    for (uint32_t index = 0; index < NETWORK_INPUTS; index++)
        inputs[index] = frame[index];
}

/* The compiler cannot see how long the assembly is, so no branch or constant may lie across it. */
static __attribute__((noipa)) void first(const uint32_t *w, const int16_t *x, uint32_t *sums)
{
    four_neurons(w, x, NETWORK_INPUTS, FIRST_GAIN, sums);
}

static __attribute__((noipa)) void second(const uint32_t *w, const int16_t *x, uint32_t *sums)
{
    four_neurons(w, x, HIDDEN, SECOND_GAIN, sums);
}

static void step(network_state *state, int32_t *raw)
{
    for (int quad = 0; quad < HIDDEN / 4; quad++)
        first(first_weights + quad * NETWORK_INPUTS, inputs, state->sums + 4 * quad);
    FIRST_ADVANCE(state); /* with nothing queued, this only updates the neurons */
    nd_clear(spikes, HIDDEN / 2);
    ND_EACH_EVENT(at, FIRST_MASK, 0, HIDDEN)
        spikes[at] = 1;
    nd_clear(FIRST_MASK, HIDDEN / 32);
    for (int quad = 0; quad < NETWORK_OUTPUTS / 4; quad++)
        second(second_weights + quad * HIDDEN, spikes, state->sums + 4 * quad);
    SECOND_ADVANCE(state);
    network_read(state, 0, raw);
}
