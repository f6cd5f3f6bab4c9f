/* Written by neurodeploy. All that QEMU's Cortex-M4 board, the MPS2 AN386, needs to start. */

#include <stdint.h>
#include <stdlib.h>

extern void _start(void);
uint32_t instructions(void);

/* The stack, then the handlers of a reset, an NMI and a hard fault. */
__attribute__((section(".vectors"), used)) static void (*const vectors[])(void) = {
    (void (*)(void))0x20400000, _start, abort, abort};

/* The instructions since the last call. With -icount shift=7 each takes 128 ns, and the board's
 * timer counts down every 40 ns. */
uint32_t instructions(void)
{
    volatile struct {
        uint32_t control, value, reload;
    } *timer = (void *)0x40000000;
    uint32_t ticks = UINT32_MAX - timer->value;
    uint32_t count = ticks / 16 * 5 + (ticks % 16 * 5 + 8) / 16;
    timer->reload = UINT32_MAX;
    timer->value = UINT32_MAX;
    timer->control = 1;
    return count;
}
