// Written by neurodeploy. The ULX3S board with an 85F: its clock of 25 MHz, and its USB serial port.
module top #(
    parameter ALL_OUTPUTS = 0,
    parameter MHZ = 90  // a multiple of 15
) (
    input wire clock, rx,
    output wire tx
);
    localparam DIVISOR = (600 + MHZ / 2) / MHZ;  // The oscillator runs between 400 and 800 MHz.

    wire clk, locked;
    (* ICP_CURRENT = "12", LPF_RESISTOR = "8", MFG_ENABLE_FILTEROPAMP = "1", MFG_GMCREF_SEL = "2" *)
    EHXPLLL #(
        .CLKI_DIV(5), .CLKFB_DIV(MHZ / 5), .FEEDBK_PATH("CLKOP"), .CLKOP_ENABLE("ENABLED"),
        .CLKOP_DIV(DIVISOR), .CLKOP_CPHASE(DIVISOR / 2), .CLKOP_FPHASE(0)
    ) pll (
        .CLKI(clock), .CLKFB(clk), .CLKOP(clk), .LOCK(locked), .RST(1'b0), .STDBY(1'b0),
        .PLLWAKESYNC(1'b0), .ENCLKOP(1'b0)
    );

    reg [3:0] asleep = 4'hf;
    always @(posedge clk) asleep <= {asleep[2:0], !locked};
    network_device #(.CYCLES(MHZ / 3), .ALL_OUTPUTS(ALL_OUTPUTS)) device (
        .clk(clk), .waking(asleep[3]), .rx(rx), .tx(tx)
    );
endmodule
