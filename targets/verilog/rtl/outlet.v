// Keeps a step's outputs, and sends each as soon as it and all before it are known.
module network_outlet #(.*) (
    input wire clk, rst,
    input wire opens,
    input wire result_write,
    input wire [A-1:0] result_at,
    input wire [VALUE-1:0] result,
    input wire complete,  // Every layer of the step has been computed.
    output reg sent,      // The last value has been taken.
    output reg out_valid,
    input wire out_ready,
    output reg signed [31:0] out_value,
    output reg out_last
);
    localparam [A-1:0] ALL = OUTPUTS[A-1:0];

    reg [A-1:0] known, at;
    reg fetched;
    wire [RESULT-1:0] word;
    wire moves = !out_valid || out_ready;
    wire fetches = moves && at != known;
    network_memory #(RESULT, ALL_VALUES, A) results (
        clk, result_write, result_at, result[RESULT-1:0], fetches, at, word
    );
    wire unused = &result;

    always @(posedge clk) begin
        if (complete) known <= ALL;
        else if (result_write && result_at == known && known != ALL) known <= known + 1'b1;
        if (fetches) at <= at + 1'b1;
        if (moves) begin
            {fetched, out_valid, out_last} <= {fetches, fetched, at == ALL};
            out_value <= {{(32 - RESULT){word[RESULT-1]}}, word};
        end
        if (out_valid && out_ready && out_last) sent <= 1;
        if (rst || opens) {known, at, fetched, out_valid, sent} <= 0;
    end
endmodule
