// Weights in single-port banks of 16 bits, which the host fills after each power-up.
module network_loaded #(.*) (
    input wire clk,
    input wire load_valid,
    input wire [7:0] load_bank,
    input wire [23:0] load_at,
    input wire [15:0] load_value,
    input wire [W-1:0] weight_at,
    output wire [WORD-1:0] word
);
    localparam BANKS = (WORD + 15) / 16;
    localparam USED = WORDS > 1 ? $clog2(WORDS) : 1;

    wire [USED-1:0] at = load_valid ? load_at[USED-1:0] : weight_at[USED-1:0];
    wire [16*BANKS-1:0] whole;
    wire unused = &{load_at, weight_at, whole};
    assign word = whole[WORD-1:0];

    genvar bank;
    generate
        for (bank = 0; bank < BANKS; bank = bank + 1) begin : banks
            (* ram_style = "huge" *) reg [15:0] words[0:WORDS-1];
            reg [15:0] part;
            always @(posedge clk)
                if (load_valid && load_bank == bank) words[at] <= load_value;
                else part <= words[at];
            assign whole[16*bank+:16] = part;
        end
    endgenerate
endmodule
