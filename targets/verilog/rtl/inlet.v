// Takes a step's beats, and drops with a fault those that the network cannot take.
//
// A flat input's beats pass straight on. An image's are added into a frame, since its lists must
// be in the order of the pixels. If the network begins by summing tiles of its input, the frame
// has only those sums.
module network_inlet #(.*) (
    input wire clk, rst,
    input wire opens,  // The last step is over.
    input wire in_valid,
    output wire in_ready,
    input wire [23:0] in_index,
    input wire signed [15:0] in_value,
    input wire in_last,
    output reg fault,
    output wire begins,
    output wire beat_valid, beat_last,
    output wire [A-1:0] beat_index,
    output wire [VALUE-1:0] beat_value,
    input wire [A-1:0] frame_at, cleared_at,
    output wire [VALUE-1:0] frame_value,
    input wire clears
);
    reg taken, last, fits, is_zero;
    reg [23:0] index;
    reg signed [15:0] value;
    wire [31:0] wide = {{16{value[15]}}, value};
    wire signed [31:0] offered = {{16{in_value[15]}}, in_value};
    wire has_room;
    wire is_event = taken && fits && has_room && !is_zero;
    wire unused = &{index, wide};

    always @(posedge clk) begin
        taken <= in_valid && in_ready && !rst;
        if (in_ready) begin
            {index, value, last, is_zero} <= {in_index, in_value, in_last, in_value == 0};
            fits <= {8'b0, in_index} < INPUTS && offered >= LOWEST && offered <= HIGHEST;
        end
        fault <= !rst && (fault || taken && !is_zero && !is_event);
    end

`ifdef FRAME
    localparam [2:0] CLEAR = 0, TAKE = 1, PLACE = 2, READ = 3, ADD = 5, WRITE = 6, FULL = 7;

    reg [2:0] phase;
    reg [A-1:0] at;
    reg [FRAME_VALUE-1:0] was, added;
    wire [FRAME_VALUE-1:0] word;
    /* @wires */
    wire wipes = phase == FULL;
    network_memory #(FRAME_VALUE, FRAME, A) frame (
        clk, wipes ? clears : phase == CLEAR || phase == WRITE, wipes ? cleared_at : at,
        added, 1'b1, wipes ? frame_at : at, word
    );
    assign {in_ready, has_room} = {phase == TAKE, 1'b1};
    assign begins = last && (phase == WRITE || taken && !is_event);
    assign {beat_valid, beat_last, beat_index, beat_value} = 0;
    assign frame_value = {{(VALUE - FRAME_VALUE){word[FRAME_VALUE-1]}}, word};

    network_tiles #(.*) tiles (.*);

    always @(posedge clk) begin
        was <= word;
        added <= phase == ADD ? was + wide[FRAME_VALUE-1:0] : 0;
        case (phase)
            CLEAR: {phase, at} <= {at == FRAME[A-1:0] ? TAKE : CLEAR, at + 1'b1};
            TAKE: if (in_valid) phase <= PLACE;
            PLACE: if (placed) {phase, at} <= {READ, place};
            FULL: if (opens) phase <= TAKE;
            default: phase <= phase + 1'b1;
        endcase
        if (phase == WRITE || taken && !is_event) phase <= last ? FULL : TAKE;
        if (rst) {phase, at, added} <= 0;
    end
`else
    localparam X = $clog2(INPUTS + 1);
    reg ready, opening;  // The writer needs a cycle to turn to the input's list.
    reg [X-1:0] count;
    wire unused_frame = &{frame_at, cleared_at, clears};
    assign {in_ready, begins, has_room} = {ready, opening, count != INPUTS[X-1:0]};
    assign {beat_valid, beat_last} = {is_event, taken && last};
    assign {beat_index, beat_value, frame_value} = {index[A-1:0], {2{wide[VALUE-1:0]}}};
    always @(posedge clk) begin
        opening <= rst || opens;
        ready <= !rst && (opening || ready && !(in_valid && in_last));
        count <= begins ? 0 : is_event ? count + 1'b1 : count;
    end
`endif
endmodule

// Finds the tile of the frame that an input falls into. It takes a few cycles for each bit.
module network_tiles #(.*) (
    input wire clk, rst, is_event, in_ready,
    input wire [23:0] index,
    output wire placed,
    output wire [A-1:0] place
);
    wire unused = &{clk, rst, is_event, in_ready, index};
`ifdef WIDTH
    localparam X = $clog2(INPUTS + 1);
    localparam ACROSS = (WIDTH + TILE_WIDTH - 1) / TILE_WIDTH;
    localparam PLANE = (HEIGHT + TILE_HEIGHT - 1) / TILE_HEIGHT * ACROSS;
    localparam C = $clog2(WIDTH + 1), L = $clog2(INPUTS / WIDTH + 1);
    wire lined, split, row_done, column_done;
    wire [L-1:0] line;
    wire [C:0] x, unused_x;
    wire [L:0] y, unused_y;
    wire [A-1:0] plane, row, column;
    reg [1:0] known;
    network_ratio #(X, C + 1, L) to_line (
        clk, rst, is_event, index[X-1:0], WIDTH[C:0], lined, line, x
    );
    network_ratio #(L, L + 1, A, 1, PLANE[A-1:0]) to_plane (
        clk, rst, lined, line, HEIGHT[L:0], split, plane, y
    );
    network_ratio #(L + 1, L + 1, A, 1, ACROSS[A-1:0]) to_row (
        clk, rst, split, y, TILE_HEIGHT[L:0], row_done, row, unused_y
    );
    network_ratio #(C + 1, C + 1, A) to_column (
        clk, rst, lined, x, TILE_WIDTH[C:0], column_done, column, unused_x
    );
    always @(posedge clk) known <= in_ready ? 2'b0 : known | {row_done, column_done};
    assign {placed, place} = {&known, plane + row + column};
`else
    assign {placed, place} = {1'b1, index[A-1:0]};
`endif
endmodule
