// The network behind one serial port. host.py is the other end, and lists what is said.
//
// A command is its kind and six bytes, and a reply is its kind and four, with the lowest byte first.
// A zero in the place of a kind is passed over, so seven zeros always find the start of a command.
module network_device #(
    parameter CYCLES = 12,  // of a bit on the line
    parameter ALL_OUTPUTS = 0
) (
    input wire clk,
    input wire waking,  // high for a cycle or more after power-up
    input wire rx,
    output wire tx
);
    localparam [3:0] SYNC = 1, RESET = 2, LOAD = 3, BEAT = 4, LAST_BEAT = 5;  // The rest are events.
    localparam [2:0] VALUE = 1, LAST_VALUE = 2, TIME_LOW = 3, TIME_HIGH = 4, DONE = 5;

    wire got, is_free;
    wire [7:0] received;
    reg [2:0] count;  // of a command's bytes
    reg [3:0] kind;
    reg [47:0] payload;
    reg whole, stepping, resets, load_valid;
    reg [2:0] reply, part;

    /* @wires */
    wire binned_valid, binned_last, binned_rest, binned_done, mutes, stamps;
    wire [23:0] binned_index;
    wire [15:0] binned_value;
    wire [55:0] end_us;
    wire [30:0] dropped;

    // A command waits until the outputs of the step before it have been sent.
    wire acts = whole && !stepping;
    wire is_beat = acts && (kind == BEAT || kind == LAST_BEAT);
    wire in_valid = binned_valid || is_beat;
    wire in_last = binned_valid ? binned_last : kind[0];
    wire [23:0] in_index = binned_valid ? binned_index : payload[23:0];
    wire [15:0] in_value = binned_valid ? binned_value : payload[47:32];
    wire replied = is_free && reply != 0 && part == 4;
    wire out_ready = mutes || replied && (reply == VALUE || reply == LAST_VALUE);
`ifdef BINNED
    network_binner binner (
        clk, resets, acts, kind, payload, binned_done, binned_valid, in_ready, binned_index,
        binned_value, binned_last, stepping, binned_rest, mutes, stamps, end_us, dropped
    );
`else
    assign {binned_valid, binned_last, binned_index, binned_value, binned_rest} = 0;
    assign {mutes, stamps, end_us, dropped, binned_done} = {89'b0, acts && kind > LAST_BEAT};
`endif
    wire [23:0] load_at = payload[23:0];
    wire [7:0] load_bank = payload[31:24];
    wire [15:0] load_value = payload[47:32];
    wire unused = &{load_valid, load_at, load_bank, load_value};
    wire rst = resets || binned_rest;
    network #(.*) core (.*);

    wire [31:0] word = reply == DONE ? {dropped, fault} : !stamps ? out_value
                     : reply == TIME_LOW ? end_us[31:0]
                     : reply == TIME_HIGH ? {8'b0, end_us[55:32]} : out_value;
    wire [39:0] message = {word, 5'b0, reply};
    network_serial #(CYCLES) serial (
        clk, waking, rx, tx, !whole, got, received, reply != 0, message[8*part+:8], is_free
    );

    always @(posedge clk) begin
        if (got) begin
            if (count == 0) kind <= received[3:0];
            payload <= {received, payload[47:8]};
            count <= count == 6 || count == 0 && received == 0 ? 0 : count + 1'b1;
            whole <= count == 6;
        end
        {resets, load_valid} <= {waking || acts && kind == RESET, acts && kind == LOAD};
        if (acts && (kind == RESET || kind == LOAD) || is_beat && in_ready) whole <= 0;
        if (binned_done || replied && reply == DONE) whole <= 0;
        if (in_valid && in_ready && in_last) stepping <= 1;
        if (out_valid && out_ready && out_last) stepping <= 0;

        if (is_free && reply != 0) part <= replied ? 0 : part + 1'b1;
        if (replied) reply <= reply == TIME_LOW ? TIME_HIGH : 0;
        else if (reply == 0) begin
            if (stamps && in_valid && in_ready && in_last) reply <= TIME_LOW;
            else if (out_valid && !mutes) reply <= out_last ? LAST_VALUE : VALUE;
            else if (acts && kind == SYNC) reply <= DONE;
        end
        if (waking) {count, whole, stepping, reply, part} <= 0;
    end
endmodule
