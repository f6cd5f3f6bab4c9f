// Give it a step's inputs that are not zero, in any order and each once, with `in_last` on the last
// beat. An empty step is one beat with the value 0. It then gives the step's outputs, one a beat,
// and takes the next step when they have all been taken. One cycle of `rst` puts it at rest.
module network #(
    parameter ALL_OUTPUTS = 0  // With 1, the model's other outputs follow its first.
) (
    input wire clk,
    input wire rst,
    input wire in_valid,
    output wire in_ready,
    input wire [23:0] in_index,  // flat, in PyTorch's order
    input wire signed [15:0] in_value,
    input wire in_last,
    output wire out_valid,
    input wire out_ready,
    output wire signed [31:0] out_value,
    output wire out_last,
`ifdef LOADED
    input wire load_valid,  // Each word of network_weights.hex is loaded in parts of 16 bits.
    input wire [23:0] load_at,
    input wire [7:0] load_bank,  // 0 for the lowest part
    input wire [15:0] load_value,
`endif
    output wire fault  // Since `rst`, a beat was dropped for its index or its value.
);
    // These are in bits: A of an address, W of a weight's address, WEIGHT of a weight and OWN_DELAY
    // of its delay, ADDEND of a weight times a value, LANE of their sum, SUM of a neuron's whole
    // input, STATE of its states, CELL of its parameters, VALUE of what it sends, and CHANNEL and
    // MAGNITUDE of an event. The names in the plural are counts, and FRAME is 0 for a flat input.
    /* @settings */
    localparam OUTPUTS = ALL_OUTPUTS != 0 ? ALL_VALUES : FIRST_VALUES;
    localparam LAYERS = ALL_OUTPUTS != 0 ? ALL_LAYERS : FIRST_LAYERS;
    /* @wires */

    // `now` picks the slot of a delayed signal, and `age` tells which slots are from before `rst`.
    reg [A-1:0] now, age;
    wire opens = complete && sent;
    always @(posedge clk)
        if (rst) {now, age} <= 0;
        else if (opens) {now, age} <= {now + 1'b1, age == LONGEST[A-1:0] ? age : age + 1'b1};

    wire [CHANNEL+MAGNITUDE:0] event_word;
    wire [2*A-1:0] list;
    network_memory #(CHANNEL + MAGNITUDE + 1, EVENTS, A) events (
        clk, event_write, head, written_event, advance, event_at, event_word
    );
    network_memory #(2 * A, LISTS, A) lists (
        clk, list_write, written_list_at, written_list, 1'b1, list_at, list
    );
`ifdef LOADED
    network_loaded #(.*) weights (.*);
`else
    wire [WORD-1:0] word;
    network_memory #(WORD, WORDS, W, "network_weights.hex") weights (
        clk, 1'b0, weight_at, {WORD{1'b0}}, 1'b1, weight_at, word
    );
`endif

    network_inlet #(.*) inlet (.*);
    network_walker #(.*) walker (.*);
    network_reader #(.*) reader (.*);
    network_lanes #(.*) lanes (.*);
    network_writer #(.*) writer (.*);
    network_outlet #(.*) outlet (.*);
endmodule
