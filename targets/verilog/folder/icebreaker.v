// Written by neurodeploy. The iCEBreaker board: its clock of 12 MHz, and its USB serial port.
module top #(
    parameter ALL_OUTPUTS = 0,
    parameter MHZ = 36  // a multiple of 3, from 18 up
) (
    input wire clock, rx,
    output wire tx
);
    localparam HALVINGS = $clog2(533 / MHZ + 1);  // The oscillator runs between 533 and 1066 MHz.

    wire clk, locked;
    SB_PLL40_PAD #(
        .FEEDBACK_PATH("SIMPLE"), .DIVR(0), .DIVF((MHZ << HALVINGS) / 12 - 1), .DIVQ(HALVINGS),
        .FILTER_RANGE(1)
    ) pll (.PACKAGEPIN(clock), .PLLOUTGLOBAL(clk), .LOCK(locked), .RESETB(1'b1), .BYPASS(1'b0));

    reg [3:0] awake = 0;
    always @(posedge clk) awake <= {awake[2:0], locked};
    network_device #(.CYCLES(MHZ / 3), .ALL_OUTPUTS(ALL_OUTPUTS)) device (
        .clk(clk), .waking(!awake[3]), .rx(rx), .tx(tx)
    );
endmodule
