NEXTPNR ?= nextpnr-ice40
PACK ?= icepack

bitstream: network.bin

network.bin: $(SOURCES) icebreaker.v icebreaker.pcf Makefile
	$(YOSYS) -q -l yosys.log -p 'read_verilog $(SOURCES) icebreaker.v' \
	    -p 'chparam -set MHZ $(MHZ) -set ALL_OUTPUTS $(ALL_OUTPUTS) top' \
	    -p 'synth_ice40 -dsp -spram -top top -json top.json'
	$(NEXTPNR) -q -l nextpnr.log --up5k --package sg48 --pcf icebreaker.pcf --json top.json \
	    --asc top.asc --freq $(MHZ) --seed $(SEED)
	$(PACK) top.asc $@
	@grep -E 'ICESTORM_(LC|RAM|SPRAM|DSP):' nextpnr.log; grep 'Max frequency' nextpnr.log | tail -1
