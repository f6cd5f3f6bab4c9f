// Counts through a layer in the order in which it is computed: pixel by pixel, and within a pixel
// by channel. `flat` is the neuron's place in PyTorch's order.
module network_counter #(.*) (
    input wire clk, rst,
    input wire counts,
    input wire [A-1:0] last_channel, last_pixel,
    output reg [A-1:0] channel,
    output wire [A-1:0] flat,
    output wire ends_pixel, ends_layer
);
    reg [A-1:0] pixel, place;
    assign flat = IMAGES != 0 ? place : channel;
    assign ends_pixel = channel == last_channel;
    assign ends_layer = ends_pixel && (IMAGES == 0 || pixel == last_pixel);

    always @(posedge clk)
        if (rst || counts && ends_layer) {channel, pixel, place} <= 0;
        else if (counts && ends_pixel) {channel, pixel, place} <= {{A{1'b0}}, {2{pixel + 1'b1}}};
        else if (counts) {channel, place} <= {channel + 1'b1, place + last_pixel + 1'b1};
endmodule
