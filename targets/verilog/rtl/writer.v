// Takes the sums through the neurons, and writes what they send as lists of events.
module network_writer #(.*) (
    input wire clk, rst,
    input wire begins, opens,
    input wire [A-1:0] now, age,
    input wire sum_valid,
    input wire [LANE-1:0] sum,
    input wire [A-1:0] sum_lane,
    input wire [JOB:0] sum_job,
    input wire beat_valid, beat_last,  // the input, if it goes straight into a list
    input wire [A-1:0] beat_index,
    input wire [VALUE-1:0] beat_value,
    output wire [A-1:0] frame_at, cleared_at,  // the input, if it waits in a frame
    input wire [VALUE-1:0] frame_value,
    output wire clears,
    output reg event_write, list_write, result_write,
    output reg [A-1:0] head, written_list_at, result_at,
    output reg [CHANNEL+MAGNITUDE:0] written_event,
    output wire [2*A-1:0] written_list,
    output reg [VALUE-1:0] result,
    output wire list_done,
    output reg layer_done, complete
);
    reg [A-1:0] layer;
    /* @wires */
    wire last_layer = layer == LAYERS[A-1:0] - 1'b1;
    network_layers #(.*) layers (.*);

    // Each projection is floored by its own exponent, and only then joins the others.
    wire outside, is_first, is_last;
    wire [JOB-3:0] exponent;
    assign {outside, is_first, is_last, exponent} = sum_job;
    wire signed [SUM-1:0] earlier;
    reg signed [SUM-1:0] total;
    reg [1:0] summing, finishing;
    reg starting, skipping;
    reg [A-1:0] lane1, lane2;
    network_exponents #(.*) exponents (.*);
    network_memory #(SUM, LANES, A) partial (clk, summing[1], lane2, total, 1'b1, sum_lane, earlier);
    always @(posedge clk) begin
        summing <= {summing[0], sum_valid};
        finishing <= rst ? 2'b0 : {finishing[0], sum_valid && is_last};
        {starting, skipping, lane2, lane1} <= {is_first || COMBINES == 0, outside, lane1, sum_lane};
        if (maximum && skipping) total <= starting ? {1'b1, {(SUM - 1){1'b0}}} : earlier;
        else if (starting) total <= floored;
        else if (maximum) total <= floored > earlier ? floored : earlier;
        else total <= floored + earlier;
    end

    wire fired, ends_pixel, ends_layer;
    wire [1:0] unused_ends;
    wire [A-1:0] asked_channel, channel, flat;
    network_counter #(.*) entering (
        clk, rst, sum_valid && is_last, last_channel, last_pixel, asked_channel, frame_at,
        unused_ends[0], unused_ends[1]
    );
    network_counter #(.*) leaving (
        clk, rst, fired, last_channel, last_pixel, channel, flat, ends_pixel, ends_layer
    );

    wire [STATE-1:0] states_were, states_are;
    wire [CELL-1:0] parameters;
    wire [VALUE-1:0] value;
    wire [A-1:0] own = per_neuron ? frame_at : per_channel ? asked_channel : 0;
    network_memory #(STATE, STATES, A) state_memory (
        clk, fired && updates, states + flat, states_are, 1'b1, states + frame_at, states_were
    );
    network_memory #(CELL, CELLS, A, "network_parameters.hex") parameter_memory (
        clk, 1'b0, own, {CELL{1'b0}}, 1'b1, cells + own, parameters
    );
    network_neurons #(.*) neurons (
        clk, rst || layer_done, signal, age == 0 && updates, states_were, parameters, frame_value, finishing[1],
        total, fired, value, states_are
    );
    assign {clears, cleared_at} = {fired && layer == 0, flat};

    // A pixel's list holds the channel, the sign and the size of each value that is not zero. The
    // lists of a signal's last steps are interleaved. What only matrices read is all in one list.
    wire [VALUE-1:0] sent = beat_valid ? beat_value : value;
    wire [A-1:0] sender = beat_valid ? beat_index : one_list ? flat : channel;
    wire negative = SIGNED != 0 && sent[VALUE-1];
    wire [VALUE-1:0] size = negative ? -sent : sent;
    wire unused = &{size, sender};
    wire [A-1:0] slot = now & slot_mask, stride = slot_mask + 1'b1;
    reg [A-1:0] first;
    reg pixel_ends, pixel_ended;
    reg [1:0] ending, opening;
    assign {written_list, list_done} = {first, head, ending[1]};

    always @(posedge clk) begin
        event_write <= listed && (beat_valid || fired) && sent[MAGNITUDE-1:0] != 0;
        written_event <= {sender[CHANNEL-1:0], negative, size[MAGNITUDE-1:0]};
        {result_write, result_at, result} <= {fired && shown, results + flat, value};
        pixel_ends <= beat_last || fired && (one_list ? ends_layer : ends_pixel);
        {list_write, pixel_ended} <= {pixel_ends && listed, pixel_ends};
        {layer_done, ending} <= {ending, beat_last || fired && ends_layer};
        if (event_write) head <= head + stride;
        if (pixel_ended) {first, written_list_at} <= {head, written_list_at + stride};

        opening <= {opening[0], layer_done || begins};
        if (opening[1]) {head, first, written_list_at} <= {{2{events + slot}}, lists + slot};
        if (layer_done) {layer, complete} <= {last_layer ? layer : layer + 1'b1, last_layer};
        if (rst || opens) {layer, complete, result_write, layer_done, ending} <= 0;
    end
endmodule
