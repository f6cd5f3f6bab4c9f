// One accumulator for each neuron of a tile. Closed sums leave one a cycle, while the next begin.
// Narrow weights lie two or four in the place of one, and a synapse's own delay lies above it.
module network_lanes #(.*) (
    input wire clk, rst,
    input wire adds, doubles, negative, closes,
    input wire [1:0] packing, part,
    input wire [DELAY-1:0] lateness,
    input wire [A-1:0] width,
    input wire [JOB:0] job,
    input wire [WORD-1:0] word,  // It comes one cycle after the others.
    output wire sum_valid,
    output wire [LANE-1:0] sum,
    output reg [A-1:0] sum_lane,
    output reg [JOB:0] sum_job
);
    localparam SLOT = OWN_DELAY + WEIGHT, HALF = WEIGHT / 2, QUARTER = WEIGHT / 4;

    reg [2:0] adding, closing, subtracting;
    reg [1:0] doubling;
    reg [DELAY+3:0] manner1, manner2;
    reg [A+JOB:0] job1, job2, job3;
    reg [WORD-1:0] held;
    always @(posedge clk) begin
        adding <= rst ? 3'b0 : {adding[1:0], adds};
        closing <= rst ? 3'b0 : {closing[1:0], closes};
        {subtracting, doubling} <= {subtracting[1:0], negative, doubling[0], doubles};
        {manner2, manner1} <= {manner1, packing, part, lateness};
        {job3, job2, job1} <= {job2, job1, width, job};
        held <= word;
    end

    wire [1:0] parts = manner2[DELAY+2+:2], which = manner2[DELAY+:2];
    wire [LANE*(LANES+1)-1:0] queue;
    assign queue[LANE*LANES+:LANE] = 0;
    assign sum = queue[LANE-1:0];

    genvar lane;
    generate
        for (lane = 0; lane < LANES; lane = lane + 1) begin : lanes
            wire [WEIGHT-1:0] whole = held[SLOT*lane+:WEIGHT];
            wire [HALF-1:0] half = whole[HALF*which[0]+:HALF];
            wire [QUARTER-1:0] quarter = whole[QUARTER*which+:QUARTER];
            wire [ADDEND-1:0] weight = parts[1] ? {{(ADDEND - QUARTER){quarter[QUARTER-1]}}, quarter}
                                     : parts[0] ? {{(ADDEND - HALF){half[HALF-1]}}, half}
                                     : {{(ADDEND - WEIGHT){whole[WEIGHT-1]}}, whole};
            wire is_due = OWN_DELAY == 0 || held[SLOT*(lane+1)-1-:DELAY] == manner2[DELAY-1:0];

            // A negative value adds the weight's complement, and one.
            reg [ADDEND-1:0] addend;
            reg [LANE-1:0] total, waiting;
            always @(posedge clk) begin
                if (doubling[1]) addend <= {addend[ADDEND-2:0], subtracting[1]};
                else addend <= (is_due ? weight : {ADDEND{1'b0}}) ^ {ADDEND{subtracting[1]}};
                if (closing[2] || rst) total <= 0;
                else if (adding[2])
                    total <= total + {{(LANE - ADDEND){addend[ADDEND-1]}}, addend}
                                   + {{(LANE - 1){1'b0}}, subtracting[2]};
                waiting <= closing[2] ? total : queue[LANE*(lane+1)+:LANE];
            end
            assign queue[LANE*lane+:LANE] = waiting;
        end
    endgenerate

    reg busy;
    reg [A-1:0] last_lane;
    assign sum_valid = busy;
    always @(posedge clk) begin
        sum_lane <= closing[2] ? 0 : sum_lane + 1'b1;
        if (closing[2]) {last_lane, sum_job} <= job3;
        busy <= !rst && (closing[2] || busy && sum_lane != last_lane);
    end
endmodule
