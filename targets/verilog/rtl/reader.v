// Reads the events of each run, and asks for one word of weights a cycle.
//
// No lane multiplies. An event's value is taken a bit at a time, while the lanes double their
// weights, so a spike takes one cycle and a count of 5 takes three.
module network_reader #(.*) (
    input wire clk, rst,
    input wire run_valid,
    output wire run_ready,
    input wire run_live,
    input wire [A-1:0] run_first, run_limit, run_stride, run_channel,
    input wire [W-1:0] run_weights,
    input wire [DELAY+2:0] run_manner,
    input wire run_closes,
    input wire [A-1:0] run_width,
    input wire [JOB:0] run_job,
    input wire [A-1:0] head,  // where the list that is being written ends
    input wire pending, list_done,  // It may still grow, or has just got its last event.
    output wire advance,
    output reg [A-1:0] event_at,
    input wire [CHANNEL+MAGNITUDE:0] event_word,
    output reg [W-1:0] weight_at,
    output reg adds, doubles, negative, closes,
    output reg [1:0] packing, part,
    output reg [DELAY-1:0] lateness,
    output reg [A-1:0] width,
    output reg [JOB:0] job
);
    localparam TAG = 2 * A + W + DELAY + JOB + 4;
    localparam [A-1:0] LANE_MASK = LANES[A-1:0] - 1'b1;

    // Stage 0 counts through the run. The cycle after its last event can close a sum.
    reg busy, follows, closing;
    reg [A-1:0] limit, stride;
    reg [TAG-1:0] tag0, tag1, tag2;
    wire has_event = busy && event_at != limit;
    wire ends = busy && !has_event && !follows;
    assign run_ready = advance && (!busy || ends);

    always @(posedge clk) begin
        if (follows) {limit, follows} <= {head, pending && !list_done};
        if (advance && has_event) event_at <= event_at + stride;
        if (run_ready) begin
            {busy, follows} <= {run_valid, run_valid && run_live};
            {event_at, stride, closing} <= {run_first, run_stride, run_closes};
            limit <= run_live ? run_first : run_limit;
            tag0 <= {run_channel, run_weights, run_manner, run_width, run_job};
        end
        if (rst) {busy, follows} <= 0;
    end

    // Stage 1 waits for the memory. Stage 2 keeps an event until its bits are used up.
    reg event1, close1, close2, sign, again, more;
    reg [MAGNITUDE-1:0] rest;
    reg [CHANNEL-1:0] channel;
    reg [A:0] draining;  // cycles until the lanes' last sums have left, less one
    wire [A-1:0] tile, tile_width;
    wire [W-1:0] weights;
    wire diagonal;
    wire [1:0] tap_packing;
    wire [DELAY-1:0] tap_lateness;
    wire [JOB:0] tap_job;
    assign {tile, weights, diagonal, tap_packing, tap_lateness, tile_width, tap_job} = tag2;
    assign advance = !more && !(close2 && !draining[A]);

    wire [MAGNITUDE-1:0] next = !advance ? rest >> 1 : event1 ? event_word[MAGNITUDE-1:0] : 0;
    always @(posedge clk) begin
        {rest, more, again} <= {next, next >> 1 != 0, more};
        if (advance) begin
            {event1, close1, tag1} <= {has_event, ends && closing, tag0};
            {close2, tag2, channel, sign} <= {close1, tag1, event_word[MAGNITUDE+:CHANNEL+1]};
        end
        // Sums close at least four cycles apart, which the writer needs to add one to another.
        if (close2 && advance) draining <= {1'b0, tile_width[A-1:2], 2'b10};
        else if (!draining[A]) draining <= draining - 1'b1;
        if (rst) {event1, close1, close2, more, rest, draining[A]} <= 1;
    end

    // Stage 3 addresses the weights. Where each channel feeds only itself, a tile stores just the
    // square on the diagonal, and passes over the events of other tiles.
    wire [A-1:0] source = {{(A - CHANNEL){1'b0}}, channel};
    wire [A-1:0] row = diagonal ? source & LANE_MASK : source;
    always @(posedge clk) begin
        weight_at <= weights + {{(W - A){1'b0}}, row >> tap_packing};
        adds <= !rst && rest[0] && (!diagonal || (source & ~LANE_MASK) == tile);
        closes <= !rst && close2 && advance;
        {doubles, negative, packing, part} <= {again, sign, tap_packing, row[1:0]};
        {lateness, width, job} <= {tap_lateness, tile_width, tap_job};
    end
endmodule
