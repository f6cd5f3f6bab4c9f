# Written by neurodeploy. It builds the self-test; your firmware needs only the .c and the .h.
#
#   make test    on this machine
#   make qemu    on an emulated Cortex-M4, which also counts instructions
#   make size    the code's and the constants' bytes on that core
#   make example runs one sample, from the standard input, through @name@

NETWORKS = @networks@
CFLAGS ?= -O2 -Wall -Wextra
ARM = arm-none-eabi-
M4 = -std=c99 -O2 -Wall -Wextra -mcpu=cortex-m4 -mthumb
# The board has 4 MB at address 0. Constants and data go to its 16 MB memory.
BOARD = --specs=rdimon.specs -Wl,--section-start=.vectors=0,--section-start=.rodata=0x21000000
QEMU = qemu-system-arm -M mps2-an386 -display none -serial none -monitor none -semihosting \
	-icount shift=7

.PHONY: test qemu size example clean
.SECONDARY:

test: $(NETWORKS:%=build/%_test)
	set -e; for each in $^; do $$each; done

qemu: $(NETWORKS:%=build/%_test.elf)
	set -e; for each in $^; do $(QEMU) -kernel $$each; done

size: $(NETWORKS:%=build/%.m4.o)
	$(ARM)size $^

example: build/@name@_example
	@$<

build/%_test: selftest/%_test.c %.c %.h
	mkdir -p build
	$(CC) -std=c99 $(CFLAGS) $< $*.c -o $@

build/%_example: example/%_example.c %.c %.h
	@mkdir -p build
	@$(CC) -std=c99 $(CFLAGS) $< $*.c -lm -o $@

build/%.m4.o: %.c %.h
	mkdir -p build
	$(ARM)gcc $(M4) -c $< -o $@

build/%_test.elf: selftest/%_test.c selftest/mps2.c build/%.m4.o
	$(ARM)gcc $(M4) $(BOARD) -DSELFTEST_COUNTS $^ -o $@

clean:
	rm -f $(foreach end,_test _example _test.elf .m4.o,$(NETWORKS:%=build/%$(end)))
