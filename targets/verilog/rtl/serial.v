// A serial line with 8 data bits, no parity and one stop bit. It holds 511 bytes that have come.
module network_serial #(
    parameter CYCLES = 12  // of a bit
) (
    input wire clk, rst,
    input wire rx,
    output wire tx,
    input wire wants,  // A byte comes one cycle after this, if there is one.
    output reg got,
    output wire [7:0] received,
    input wire sends,
    input wire [7:0] sending,
    output wire is_free
);
    localparam C = $clog2(CYCLES);
    localparam [C-1:0] BIT = CYCLES[C-1:0] - 1'b1;

    reg [1:0] line;
    reg [C-1:0] rx_wait, tx_wait;
    reg [8:0] coming, head, tail;  // The start bit is shifted through `coming` to mark its end.
    reg [10:0] going;              // Here a last one does the same.
    reg listens, stores;
    network_memory #(8, 512, 9) waiting (clk, stores, head, coming[8:1], 1'b1, tail, received);
    wire reads = wants && !got && head != tail;

    always @(posedge clk) begin
        line <= {line[0], rx};
        stores <= 0;
        rx_wait <= !listens ? BIT >> 1 : rx_wait == 0 ? BIT : rx_wait - 1'b1;
        if (!listens) {listens, coming} <= {!line[1], stores ? coming : 9'h1ff};
        else if (rx_wait == 0 && !coming[0]) {listens, stores} <= {1'b0, line[1]};
        else if (rx_wait == 0) {listens, coming} <= {!(&coming && line[1]), line[1], coming[8:1]};
        if (stores) head <= head + 1'b1;
        if (reads) tail <= tail + 1'b1;
        got <= reads;

        tx_wait <= is_free || tx_wait == 0 ? BIT : tx_wait - 1'b1;
        if (is_free) going <= sends ? {2'b11, sending, 1'b0} : 11'b1;
        else if (tx_wait == 0) going <= going >> 1;
        if (rst) {line, listens, stores, got, head, tail, going} <= {2'b11, 21'b0, 11'b1};
    end
    assign {is_free, tx} = {going[10:1] == 0, going[0]};
endmodule
