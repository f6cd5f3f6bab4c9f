# Written by neurodeploy.
#
#   make test        runs the core under Verilator, and compares it with the simulator's integers
#   make lint        checks the core and its wrapper
#   make bitstream   builds for the board, and fails if the clock is too fast; MHZ= sets another
MHZ ?= @mhz@
ALL_OUTPUTS ?= 0
SEED ?= 1
YOSYS ?= yosys
SOURCES = network.v network_device.v

.PHONY: test lint bitstream
.DELETE_ON_ERROR:

test: obj_dir/Vnetwork_bench
	$< +beats=network_beats.txt +steps=steps.txt +stall > /dev/null
	tail -n +2 network_steps.txt | cmp - steps.txt
	@echo "Every output is the simulator's."

obj_dir/Vnetwork_bench: network.v network_bench.v
	verilator --binary -j 0 --top-module network_bench $^ > /dev/null

lint:
	verilator --lint-only -Wall --top-module network_device $(SOURCES)

@board@
