"""Programs as Verilog: an event-driven engine, a host port, and the FPGAs that hold them."""
