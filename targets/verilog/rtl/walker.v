// The loops of a step: for each layer, each pixel, each tile of LANES channels, and each tap.
//
// A tap is one place of a kernel, at one delay; a dense layer has one pixel, and one tap for each
// projection. The walker looks up which events the tap meets, and hands that run to the reader.
module network_walker #(.*) (
    input wire clk, rst,
    input wire begins,      // A step begins.
    input wire layer_done,  // The last neuron of a layer has been written.
    input wire [A-1:0] now,
    input wire [A-1:0] age,
    output reg pending,     // The layer before this one is still on its way to memory.
    output reg [A-1:0] list_at,
    input wire [2*A-1:0] list,
    output wire run_valid,
    input wire run_ready,
    output wire run_live,
    output wire [A-1:0] run_first, run_limit, run_stride,
    output reg [A-1:0] run_channel,
    output reg [W-1:0] run_weights,
    output wire [DELAY+2:0] run_manner,
    output wire run_closes,
    output wire [A-1:0] run_width,
    output wire [JOB:0] run_job
);
    localparam [2:0] IDLE = 0, FETCH = 1, PLACE = 2, LOOK = 3, OFFER = 4, WAIT = 5;
    localparam [A-1:0] TILE = LANES[A-1:0];

    reg [2:0] phase;
    reg [A-1:0] layer, tap, y, x;
    reg [W-1:0] tile_weights;
    reg meets, outside, ends_pixel, ends_line, ends_image;

    /* @wires */
    network_loops #(.*) loops (.*);
    network_taps #(.*) taps (.*);

    // Each tap remembers where it stands in its source, which spares two multiplications.
    wire [A-1:0] stored;
    reg [A-1:0] cursor;
    wire at_origin = IMAGES == 0 || (y == 0 && x == 0);
    wire [A-1:0] place = at_origin ? lists : stored;
    network_memory #(A, TAPS, A) cursors (
        clk, phase == LOOK && ends_pixel, tap, cursor + (ends_line ? y_step : x_step),
        phase == FETCH, tap, stored
    );

    wire covered = IMAGES == 0 || (y >= top && y <= bottom && x >= left && x <= right);
    assign run_valid = phase == OFFER;
    assign run_live = live && pending && at_origin && run_channel == 0;
    assign run_first = run_live ? events + (now & slot_mask) : meets ? list[A+:A] : 0;
    assign run_limit = meets ? list[0+:A] : 0;
    assign run_stride = slot_mask + 1'b1;
    assign run_manner = {diagonal, packing, lateness};
    assign run_width = ends_pixel ? last_width : TILE - 1'b1;
    assign run_job = {outside, is_first, is_last, exponent};

    // A live run follows the list that is being written. All else waits for that layer's end.
    wire moves = !pending && (phase == OFFER && run_ready || phase == WAIT);

    always @(posedge clk) begin
        if (layer_done) pending <= 0;
        case (phase)
            FETCH: phase <= PLACE;
            PLACE: if (!pending || run_live) phase <= LOOK;
            LOOK: phase <= OFFER;
            OFFER: if (run_ready) phase <= WAIT;
            default: ;
        endcase
        cursor <= place;
        run_weights <= first_word + tile_weights + weights;
        list_at <= place + ((now - delay) & slot_mask);
        outside <= !covered;
        meets <= covered && delay <= age;
        ends_pixel <= run_channel == last_tile;
        ends_line <= IMAGES == 0 || x == last_x;
        ends_image <= IMAGES == 0 || y == last_y;

        if (moves) begin
            phase <= FETCH;
            tap <= last_tap ? first_tap : tap + 1'b1;
            if (last_tap) begin
                run_channel <= ends_pixel ? 0 : run_channel + TILE;
                tile_weights <= ends_pixel && shares_weights ? 0 : tile_weights + tile_words;
            end
            if (last_tap && ends_pixel) begin
                x <= ends_line ? 0 : x + 1'b1;
                if (ends_line) y <= ends_image ? 0 : y + 1'b1;
                if (ends_line && ends_image) begin
                    {layer, tap, tile_weights} <= {layer + 1'b1, tap + 1'b1, {W{1'b0}}};
                    pending <= 1;
                    if (layer == LAYERS[A-1:0] - 1'b1) phase <= IDLE;
                end
            end
        end
        if (rst || begins) begin
            phase <= rst ? IDLE : FETCH;
            {tap, y, x, run_channel, tile_weights} <= 0;
            layer <= FRAME == 0 ? 1 : 0;
            pending <= FRAME == 0;
        end
    end
endmodule
