// How the walker goes through each layer. A row comes one cycle after its index, as in all tables.
module network_loops #(.*) (
    input wire clk,
    input wire [A-1:0] layer,
    output reg [A-1:0] first_tap, last_y, last_x, last_tile, last_width,
    output reg [W-1:0] first_word, tile_words,
    output reg shares_weights  // between its pixels
);
    /* @loops */
endmodule

// What each tap reads. It meets its source for the pixels from `top` and `left` to `bottom` and
// `right`. It takes only the synapses whose own delay has the rank `lateness`.
module network_taps #(.*) (
    input wire clk,
    input wire [A-1:0] tap,
    output reg [A-1:0] top, bottom, left, right, lists, x_step, y_step, delay, slot_mask, events,
    output reg [W-1:0] weights,
    output reg [1:0] packing,
    output reg [DELAY-1:0] lateness,
    output reg [JOB-3:0] exponent,
    output reg diagonal, is_first, is_last, live, run_closes, last_tap
);
    /* @taps */
endmodule

// Where the writer finds and keeps what belongs to each layer.
module network_layers #(.*) (
    input wire clk,
    input wire [A-1:0] layer,
    output reg [A-1:0] last_channel, last_pixel, states, cells, events, lists, slot_mask, results,
    output reg [SIGNAL-1:0] signal,
    output reg per_channel, per_neuron, updates, maximum, listed, one_list, shown
);
    /* @layers */
endmodule

// Multiplies a sum by a power of two, and rounds down. It has only the powers that are in use.
module network_exponents #(.*) (
    input wire clk,
    input wire [JOB-3:0] exponent,
    input wire [LANE-1:0] sum,
    output wire signed [SUM-1:0] floored
);
    wire signed [SUM+LANE-1:0] wide = {{SUM{sum[LANE-1]}}, sum};
    reg [SUM+LANE-1:0] shifted;
    wire unused = &shifted;
    assign floored = shifted[SUM-1:0];
    /* @exponents */
endmodule
