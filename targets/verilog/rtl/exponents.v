// Multiplies a sum by a power of two, and rounds down. It has only the powers that are in use.
module network_exponents #(
    parameter JOB = 3,
    parameter LANE = 2,
    parameter SUM = 2
) (
    input wire clk,
    input wire [JOB-3:0] exponent,
    input wire [LANE-1:0] sum,
    output reg [SUM-1:0] floored
);
    wire signed [SUM+LANE-1:0] wide = {{SUM{sum[LANE-1]}}, sum};
    reg [SUM+LANE-1:0] shifted;
    wire unused = &shifted;
    always @*
        case (exponent)
            /* @cases */
        endcase
    always @(posedge clk) floored <= shifted[SUM-1:0];
endmodule
