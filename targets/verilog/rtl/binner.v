// Counts a sensor's events into frames, and steps the network at the end of each bin.
//
// An event whose time jumps is held until the next one shows what happened: a silence, a single
// wild time, or a restart of the clock. After a long silence, the network starts from rest.
module network_binner (
    input wire clk, rst,
    input wire acts,  // I command waits, until `done`.
    input wire [3:0] kind,
    input wire [47:0] payload,
    output reg done,
    output wire in_valid,
    input wire in_ready,
    output wire [23:0] in_index,
    output wire [15:0] in_value,
    output wire in_last,
    input wire stepping,
    output reg rest,
    output wire mutes, stamps,  // The step's outputs are dropped, or sent after their time.
    output reg [55:0] end_us,   // of the open bin
    output reg [30:0] dropped
);
    /* @settings */
    localparam [3:0] EPOCH = 6, SENSOR = 7, OFF = 8, ON = 9, UNTIL = 10, FLUSH = 11;
    localparam [3:0] IDLE = 0, NEXT = 1, HELD = 2, JUDGE = 3, OWN = 4, BELIEVE = 5, FINISH = 6;
    localparam [3:0] ALIGN = 7, OPEN = 8, CATCH_UP = 9, CLOSE = 10, STEP = 11, ADVANCE = 12;
    localparam [3:0] PLACE = 13, COUNT = 14;
    localparam R = $clog2(BIN_US + 1) + 1, P = $clog2(PERIOD + 2);
    localparam I = $clog2(INPUTS + 1) + 5, S = $clog2(BREAK_US + MAX_LAST_GAP_US + JUMP_US + 1);

    reg [3:0] phase, then;
    reg [3:0] settling;  // A phase acts when its comparison has been made.
    reg [39:0] epoch;
    reg [55:0] now_us, held_us;
    reg [15:0] width, height, x, y;
    reg on, holding, started, filled, binning, owned, begun, due;
    reg [1:0] score;
    reg [P-1:0] steps;
    wire [55:0] t_us = {epoch, payload[47:32]};
    wire is_event = kind == OFF || kind == ON, ends_sample = PERIOD != 0 && steps == PERIOD[P-1:0];
    wire starts = settling[3] && !begun;

    wire aligned, has_row, has_column, counted, closed, unused_result;
    wire [R-1:0] into_bin;
    wire [I-1:0] row, column;
    wire [17:0] unused_row, unused_column;
    wire [15:0] lost;
    reg [1:0] placed;
    reg [I-1:0] index;
    network_ratio #(56, R, 1) to_bin (
        clk, rst, starts && phase == ALIGN, now_us, BIN_US[R-1:0], aligned, unused_result, into_bin
    );
    network_ratio #(16, 18, I, ROWS[17:0], COLUMNS[I-1:0]) to_row (
        clk, rst, starts && phase == PLACE, y, {2'b0, height}, has_row, row, unused_row
    );
    network_ratio #(16, 18, I, COLUMNS[17:0]) to_column (
        clk, rst, starts && phase == PLACE, x, {2'b0, width}, has_column, column, unused_column
    );
    network_frame #(.*) frame (
        clk, rst, phase == COUNT, index, counted, lost, phase == CLOSE, closed, in_valid, in_ready,
        in_index, in_value, in_last
    );
    assign {mutes, stamps} = phase == CLOSE || phase == STEP ? {!due, due} : 2'b0;

    // Each phase compares two times, and all share one subtraction.
    reg [55:0] later, earlier;
    reg [56:0] gap;
    reg is_back, is_on, jumps, breaks, is_long, is_unsure, is_outside, asked;
    wire [55:0] size = gap[55:0] ^ {56{gap[56]}};  // For a step back, it is one less.
    wire [S-1:0] near = size[S-1:0];
    wire is_far = size >> S != 0;
    always @(posedge clk) begin
        later <= phase == HELD || phase == BELIEVE ? held_us
               : phase == OPEN || phase == CATCH_UP ? now_us : t_us;
        earlier <= phase == NEXT ? held_us : phase == CATCH_UP ? end_us
                 : phase == OPEN ? {{(56 - R){1'b0}}, into_bin} : now_us;
        gap <= {1'b0, later} - {1'b0, earlier};
        {is_back, is_on} <= {gap[56], !gap[56] && size != 0};
        jumps <= is_far || near > JUMP_US[S-1:0] || gap[56] && near == JUMP_US[S-1:0];
        is_long <= is_far || near > (MAX_GAP_US < BREAK_US ? MAX_GAP_US[S-1:0] : BREAK_US[S-1:0]);
        breaks <= is_far || near > BREAK_US[S-1:0];
        is_unsure <= is_far || gap[56] || near > MAX_LAST_GAP_US[S-1:0];
        is_outside <= payload[15:0] >= width || payload[31:16] >= height;
        asked <= acts && !done;
        placed <= phase == PLACE ? placed | {has_row, has_column} : 2'b0;
        index <= row + column + (on && CHANNELS == 2 ? INPUTS[I:1] : {I{1'b0}});
    end
    wire is_break = is_back ? jumps : breaks, is_end = is_back ? jumps : is_long;
    wire is_wild = kind == FLUSH ? started && is_unsure : score > {1'b0, started && is_break};

    task go(input [3:0] to);
        {phase, settling, begun} <= {to, 4'b1, 1'b0};
    endtask
    task leave;
        {phase, done} <= {IDLE, 1'b1};
    endtask
    task let_go;  // of the held event
        begin
            holding <= 0;
            if (is_wild) dropped <= dropped + 1'b1;
            go(is_wild ? OWN : BELIEVE);
        end
    endtask

    always @(posedge clk) begin
        {done, rest, begun} <= {2'b0, settling[3]};
        settling <= {settling[2:0], 1'b1};
        if (counted) dropped <= dropped + {15'b0, lost};
        if (phase == CLOSE && closed) go(STEP);
        else if (phase == COUNT && counted) go(owned ? IDLE : OWN);
        else if (settling[3]) case (phase)
            IDLE:
                if (owned) {owned, done} <= 2'b01;
                else if (asked && acts && !done && kind >= EPOCH) begin
                    if (kind == EPOCH) epoch <= payload[39:0];
                    if (kind == SENSOR) {height, width} <= payload[31:0];
                    if (is_event && is_outside) begin
                        dropped <= dropped + 1'b1;
                        leave;
                    end else if (kind < OFF || kind > FLUSH) leave;
                    else go(!holding ? OWN : kind == FLUSH ? HELD : NEXT);
                end
            // The held event is wild if the clock breaks less often without it.
            NEXT: begin
                score <= {1'b0, is_break};
                go(kind == UNTIL && is_back ? OWN : HELD);
            end
            HELD: begin
                score <= score + {1'b0, started && is_break};
                if (kind == FLUSH) let_go;
                else go(JUDGE);
            end
            JUDGE: let_go;
            OWN: begin
                owned <= 1;
                if (is_event) begin
                    {held_us, y, x, on, holding} <= {t_us, payload[31:0], kind == ON, 1'b1};
                    go(started && !jumps ? BELIEVE : IDLE);
                end else if (kind == FLUSH || started && is_on && is_end) go(FINISH);
                else begin
                    if (started && is_on) now_us <= t_us;
                    go(started && is_on ? CATCH_UP : IDLE);
                end
            end
            BELIEVE: begin
                {holding, binning} <= 2'b01;
                if (!started || is_on && !is_end) now_us <= held_us;
                go(!started ? ALIGN : is_end ? FINISH : CATCH_UP);
            end
            // The step of the last event is run, and its sample is filled up with empty ones.
            FINISH: begin
                then <= FINISH;
                if (filled || steps != 0) go(CLOSE);
                else begin
                    if (binning || kind == FLUSH && PERIOD != 0) started <= 0;
                    rest <= binning;
                    go(binning ? BELIEVE : IDLE);
                end
            end
            ALIGN: if (aligned) go(OPEN);
            OPEN: begin
                {end_us, started, then} <= {gap[55:0], 1'b1, CATCH_UP};
                go(ADVANCE);
            end
            CATCH_UP: begin
                then <= CATCH_UP;
                go(!is_back ? CLOSE : binning ? PLACE : IDLE);
            end
            STEP: if (!stepping) begin
                {filled, rest} <= {1'b0, ends_sample};
                if (ends_sample) steps <= 0;
                go(ADVANCE);
            end
            ADVANCE: begin
                end_us <= end_us + {{(56 - R){1'b0}}, BIN_US[R-1:0]};
                go(then);
            end
            PLACE: if (&placed) begin
                {filled, binning} <= 2'b10;
                go((on ? TAKES_ON : TAKES_OFF) != 0 ? COUNT : owned ? IDLE : OWN);
            end
            default: ;
        endcase
        if (phase == CLOSE && !settling[1] && PERIOD != 0) steps <= steps + 1'b1;
        due <= READS_EACH_STEP != 0 || ends_sample;
        if (rst) begin
            {phase, holding, started, filled, binning, owned, steps, dropped, epoch} <= 0;
            {height, width} <= {SENSOR_HEIGHT[15:0], SENSOR_WIDTH[15:0]};
        end
    end
endmodule
