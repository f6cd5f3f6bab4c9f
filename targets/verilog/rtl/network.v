// Give it a step's inputs that are not zero, in any order and each once, with `in_last` on the last
// beat. An empty step is one beat with the value 0. It then gives the step's outputs, one a beat,
// and takes the next step when they have all been taken. One cycle of `rst` puts it at rest.
module network #(
    parameter ALL_OUTPUTS = 0  // With 1, the model's other outputs follow its first.
) (
    input wire clk,
    input wire rst,
    input wire in_valid,
    output wire in_ready,
    input wire [23:0] in_index,  // flat, in PyTorch's order
    input wire signed [15:0] in_value,
    input wire in_last,
    output wire out_valid,
    input wire out_ready,
    output wire signed [31:0] out_value,
    output wire out_last,
    /* @ports */
    output wire fault  // Since `rst`, a beat was dropped for its index or its value.
);
    /* @settings */
    localparam OUTPUTS = ALL_OUTPUTS != 0 ? ALL_VALUES : FIRST_VALUES;
    localparam LAYERS = ALL_OUTPUTS != 0 ? ALL_LAYERS : FIRST_LAYERS;

    // `now` picks the slot of a delayed signal, and `age` tells which slots are from before `rst`.
    reg [A-1:0] now, age;
    wire begins, layer_done, complete, sent;
    wire opens = complete && sent;
    always @(posedge clk) begin
        if (opens) {now, age} <= {now + 1'b1, age == LONGEST[A-1:0] ? age : age + 1'b1};
        if (rst) {now, age} <= 0;
    end

    wire beat_valid, beat_last, clears;
    wire [A-1:0] beat_index, frame_at, cleared_at;
    wire [VALUE-1:0] beat_value, frame_value;
    network_inlet #(.*) inlet (.*);

    wire event_write, list_write, advance;
    wire [A-1:0] head, event_at, written_list_at, list_at;
    wire [CHANNEL+MAGNITUDE:0] written_event, event_word;
    wire [2*A-1:0] written_list, list;
    network_memory #(CHANNEL + MAGNITUDE + 1, EVENTS, A) events (
        clk, event_write, head, written_event, advance, event_at, event_word
    );
    network_memory #(2 * A, LISTS, A) lists (
        clk, list_write, written_list_at, written_list, 1'b1, list_at, list
    );

    wire run_valid, run_ready, run_live, run_closes, pending;
    wire [A-1:0] run_first, run_limit, run_stride, run_channel, run_width;
    wire [W-1:0] run_weights;
    wire [DELAY+2:0] run_manner;
    wire [JOB:0] run_job;
    network_walker #(.*) walker (.*);

    wire adds, doubles, negative, closes;
    wire [1:0] packing, part;
    wire [DELAY-1:0] lateness;
    wire [A-1:0] width;
    wire [JOB:0] job;
    wire [W-1:0] weight_at;
    network_reader #(.*) reader (.*);

    localparam WORD = LANES * (OWN_DELAY + WEIGHT);
    wire [WORD-1:0] word;
    /* @weights */

    wire sum_valid;
    wire [LANE-1:0] sum;
    wire [A-1:0] sum_lane;
    wire [JOB:0] sum_job;
    network_lanes #(.*) lanes (.*);

    wire result_write;
    wire [A-1:0] result_at;
    wire [VALUE-1:0] result;
    network_writer #(.*) writer (.*);

    network_outlet #(.*) outlet (.*);
endmodule
