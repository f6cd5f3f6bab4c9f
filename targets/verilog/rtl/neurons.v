// One pipeline for each kind of neuron, which takes a neuron in each cycle. The states and the
// parameters come one cycle before the summed input. A name that ends in `_in3` is the same value
// in stage 3.
module network_neurons #(.*) (
    input wire clk, rst,
    input wire [SIGNAL-1:0] signal,  // which result the layer sends
    input wire at_rest,
    input wire [STATE-1:0] states_were,
    input wire [CELL-1:0] parameters,
    input wire [VALUE-1:0] frame_value,
    input wire enters,
    input wire signed [SUM-1:0] total,
    output wire fired,
    output wire [VALUE-1:0] value,
    output wire [STATE-1:0] states_are
);
    reg [STAGES:2] entered;
    wire [STAGES:1] valid = {entered, enters};
    always @(posedge clk) entered <= rst ? 0 : valid[STAGES-1:1];

    /* @pipelines */

    reg [VALUE+STATE:0] chosen;
    assign {fired, value, states_are} = chosen;
    always @(posedge clk) begin
        /* @signals */
        if (rst) chosen[VALUE+STATE] <= 0;
    end

    // The bounds on the values leave some of these bits without a reader.
    wire unused = &{
    /* @values */
        valid, at_rest, states_were, parameters, frame_value, total
    };
endmodule

// One multiplier. It stays a module of its own, because Yosys 0.23 crashes or loses the sign when it
// moves a wider register or adder into an iCE40's.
(* keep_hierarchy *) module network_product #(
    parameter X = 2,
    parameter Y = 2
) (
    input wire clk,
    input wire signed [X-1:0] x,
    input wire signed [Y-1:0] y,
    output reg signed [X+Y-1:0] product
);
    always @(posedge clk) product <= x * y;
endmodule
