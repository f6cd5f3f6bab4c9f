// Long division, a bit at a time: result = floor(x * TIMES / divisor) * SPACING. It takes no
// multiplier. `done` is high for one cycle, and the results stay until the next start.
module network_ratio #(
    parameter X = 1,  // bits of x
    parameter R = 2,  // bits of the remainder, which reaches 2 * divisor + TIMES
    parameter A = 1,  // bits of the result
    parameter [R-1:0] TIMES = 1,
    parameter [A-1:0] SPACING = 1
) (
    input wire clk, rst,
    input wire start,
    input wire [X-1:0] x,
    input wire [R-1:0] divisor,
    output reg done,
    output reg [A-1:0] result,
    output reg [R-1:0] remainder
);
    reg busy, compared;  // A wide remainder takes a cycle of its own to be compared.
    reg [X:0] digits;  // The lowest one marks their end.
    reg [R:0] held;
    wire [R:0] difference = {1'b0, remainder} - {1'b0, divisor}, less = R > 10 ? held : difference;

    always @(posedge clk) begin
        {done, held, compared} <= {1'b0, difference, busy && !compared && !start};
        if (rst) busy <= 0;
        else if (start) {busy, digits, result, remainder} <= {1'b1, x, 1'b1, {(A + R){1'b0}}};
        else if (busy && (compared || R <= 10)) begin
            if (!less[R]) {remainder, result} <= {less[R-1:0], result + SPACING};
            else if (digits[X-1:0] == 0) {busy, done} <= 2'b01;
            else begin
                remainder <= (remainder << 1) + (digits[X] ? TIMES : {R{1'b0}});
                result <= result << 1;
                digits <= digits << 1;
            end
        end
    end
endmodule
