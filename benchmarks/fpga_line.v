// The far end of the board's serial line. A number on the input is a byte to send. A negative one
// asks for so many bytes, which come on one line, or as many of them as come in good time.
module line;
    reg clk = 0, rx = 1, waking = 1;
    wire tx;
`ifdef NETLIST
    top board (.clock(clk), .rx(rx), .tx(tx));
`else
    network_device #(.CYCLES(`CYCLES)) board (.clk(clk), .waking(waking), .rx(rx), .tx(tx));
`endif

    reg [7:0] heard[$];
    reg [9:0] going;
    reg [7:0] coming;
    integer since = -1, number, patience, commands;

    task tick(input integer cycles);
        repeat (cycles) begin
            #1 clk = 1;
            #1 clk = 0;
            if (since >= 0 || !tx) since++;
            if (since % `CYCLES == `CYCLES / 2) begin
                if (since < 9 * `CYCLES) coming = {tx, coming[7:1]};
                else begin
                    if (tx) heard.push_back(coming);
                    since = -1;
                end
            end
        end
    endtask

    initial begin
        commands = $fopen("/dev/stdin", "r");
        tick(8);
        waking = 0;
        tick(8);
        while ($fscanf(commands, "%d", number) == 1) begin
            going = {1'b1, number[7:0], 1'b0};
            for (integer i = 0; i < 10 && number >= 0; i++) begin
                rx = going[i];
                tick(`CYCLES);
            end
            if (number < 0) begin
                for (patience = 10_000_000; patience > 0 && heard.size() < -number; patience--) tick(1);
                for (; number < 0 && heard.size() > 0; number++) $write("%0d ", heard.pop_front());
                $write("\n");
                $fflush;
            end
        end
        $finish;
    end
endmodule

// The simulation has no model of the iCE40's PLL, so its clock goes straight to the netlist.
module direct_clock #(
    parameter FEEDBACK_PATH = 0, DIVR = 0, DIVF = 0, DIVQ = 0, FILTER_RANGE = 0
) (
    input wire PACKAGEPIN, RESETB, BYPASS,
    output wire PLLOUTGLOBAL, LOCK
);
    assign {PLLOUTGLOBAL, LOCK} = {PACKAGEPIN, 1'b1};
endmodule
