// The counts of the open bin, several to a word, so that an empty frame is read quickly.
//
// A pixel with more events than the input can take has a burst, of which one event is kept. With
// MOST_EVENTS at 0 that holds for every pixel, which makes the frame binary. An event is worth
// 2 ** (COUNT_UP - COUNT_DOWN).
module network_frame #(.*) (
    input wire clk, rst,
    input wire counts,  // until `counted`
    input wire [$clog2(INPUTS+1)+4:0] index,
    output wire counted,
    output reg [15:0] lost,
    input wire closes,  // until `closed`
    output wire closed,
    output reg in_valid,
    input wire in_ready,
    output reg [23:0] in_index,
    output reg [15:0] in_value,
    output reg in_last
);
    localparam I = $clog2(INPUTS + 1) + 5;
    localparam BITS = $clog2(MOST_EVENTS + 2), G = BITS > 8 ? 1 : 5 - $clog2(BITS), WORD = BITS << G;
    localparam WORDS = (INPUTS - 1 >> G) + 1, LAST = WORDS - 1;
    localparam [BITS-1:0] MOST = MOST_EVENTS[BITS-1:0], BURST = MOST + 1'b1;
    localparam [3:0] WIPE = 0, IDLE = 1, READ = 2, LOAD = 3, PICK = 4, RAISE = 5, STORE = 6;
    localparam [3:0] SCAN = 7, SHIFT = 8, SEND = 9, END = 10;

    reg [3:0] phase;
    reg [I-1:0] at;
    reg [G-1:0] place;
    reg [WORD-1:0] held;
    reg [BITS-1:0] count;
    wire [WORD-1:0] word;
    network_memory #(WORD, WORDS, I) pixels (
        clk, phase == WIPE || phase == STORE || phase == SCAN && held == 0, at, held, 1'b1, at, word
    );
    assign {counted, closed} = {phase == STORE, phase == END && in_ready};

    // The value of a count is rounded half to even.
    localparam [31:0] HALF = 32'd1 << COUNT_DOWN >> 1;
    wire [31:0] events = {{(32 - BITS){1'b0}}, count} & {32{count != BURST}} | {31'b0, count == BURST};
    wire [31:0] rounding = COUNT_DOWN == 0 ? 0 : HALF - 1 + {31'b0, events[COUNT_DOWN]};
    wire [31:0] level = events + rounding >> COUNT_DOWN << COUNT_UP;
    wire [I+23:0] pixel = {24'b0, at[I-G-1:0], place};
    wire [BITS+15:0] burst = {16'b0, count == MOST ? MOST : {{(BITS - 1){1'b0}}, count == BURST}};
    wire unused = &{level, pixel, burst};

    always @(posedge clk) begin
        case (phase)
            WIPE: {phase, at} <= {at == LAST[I-1:0] ? IDLE : WIPE, at + 1'b1};
            IDLE: begin
                {at, place} <= counts ? {index >> G, index[G-1:0]} : 0;
                if (counts || closes) phase <= READ;
            end
            READ: phase <= LOAD;
            LOAD: {phase, held} <= {counts ? PICK : SCAN, word};
            PICK: {phase, count} <= {RAISE, held[BITS*place+:BITS]};
            RAISE: begin
                if (count != BURST) held <= held + ({{(WORD - 1){1'b0}}, 1'b1} << BITS * place);
                {phase, lost} <= {STORE, MOST_EVENTS == 0 ? 16'b0 : burst[15:0]};
            end
            STORE: phase <= IDLE;
            SCAN:
                if (held != 0) {phase, count, held} <= {SHIFT, held[BITS-1:0], held >> BITS};
                else if (at != LAST[I-1:0]) {phase, at, place} <= {READ, at + 1'b1, {G{1'b0}}};
                else {phase, in_valid, in_last, in_value} <= {END, 2'b11, 16'b0};
            SHIFT: begin
                {in_valid, in_last, in_index, in_value} <= {count != 0, 1'b0, pixel[23:0], level[15:0]};
                {phase, place} <= {count != 0 ? SEND : SCAN, place + 1'b1};
            end
            default: if (in_ready) {phase, in_valid} <= {phase == END ? IDLE : SCAN, 1'b0};
        endcase
        if (rst) {phase, at, held, in_valid} <= 0;
    end
endmodule
