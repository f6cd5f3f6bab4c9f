// A memory with a port that writes and a port that reads, as every FPGA has them. A word appears
// one cycle after its address. No user of it reads a word in the cycle in which it is written.
module network_memory #(
    parameter WIDTH = 1,
    parameter DEPTH = 1,
    parameter A = 1,     // bits of an address
    parameter FILE = ""  // the first contents, if any
) (
    input wire clk,
    input wire write,
    input wire [A-1:0] write_at,
    input wire [WIDTH-1:0] write_word,
    input wire read,
    input wire [A-1:0] read_at,
    output reg [WIDTH-1:0] word
);
    localparam USED = DEPTH > 1 ? $clog2(DEPTH) : 1;

    (* no_rw_check *) reg [WIDTH-1:0] words[0:DEPTH-1];
    wire unused = &{write_at, read_at};

    generate
        if (FILE != "") begin : filled
            initial $readmemh(FILE, words);
        end
    endgenerate

    always @(posedge clk) begin
        if (write) words[write_at[USED-1:0]] <= write_word;
        if (read) word <= words[read_at[USED-1:0]];
    end
endmodule
