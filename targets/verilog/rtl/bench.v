// Feeds the network from the file +beats=, and writes a line for each step to the file +steps=.
//
// A line of beats is "KIND INDEX VALUE", where the kind is 0 for a beat, 1 for the last of a step,
// and 2 for a reset. A line of steps has the outputs. With +cycles it begins with the cycles from
// the first beat to the last output, and with +stall both sides often keep the network waiting.
module network_bench #(
    parameter ALL_OUTPUTS = 1
);
    /* @settings */
    reg clk = 0, rst = 0, in_valid = 0, in_last = 0, out_ready = 0, load_valid = 0;
    reg [23:0] in_index = 0, load_at = 0;
    reg [7:0] load_bank = 0;
    reg [15:0] in_value = 0, load_value = 0;
    /* @wires */
    network #(.*) core (.*);

    reg [8*1024-1:0] path;
    localparam BANKS = (WORD + 15) / 16;
    reg [16*BANKS-1:0] words[0:(LOADED != 0 ? WORDS - 1 : 0)];
    reg signed [31:0] outputs[0:ALL_VALUES];
    reg stalls, taken, over;
    integer beats, steps, kind, index, value, cycles = 0, count, i;

    task tick;
        begin
            #1 clk = 1;
            #1 clk = 0;
            cycles = cycles + 1;
        end
    endtask

    initial begin
        if ($value$plusargs("beats=%s", path)) beats = $fopen(path, "r");
        if ($value$plusargs("steps=%s", path)) steps = $fopen(path, "w");
        stalls = $test$plusargs("stall") != 0;
        if (LOADED != 0) begin
            $readmemh("network_weights.hex", words);
            for (i = 0; i < WORDS * BANKS; i = i + 1) begin
                index = i / BANKS;
                value = i % BANKS;
                {load_valid, load_at, load_bank} = {1'b1, index[23:0], value[7:0]};
                load_value = words[index][16*value+:16];
                tick;
            end
            load_valid = 0;
        end
        i = $fgets(path, beats);  // The first line is a remark.
        while ($fscanf(beats, "%d %d %d", kind, index, value) == 3) begin
            if (kind == 2) begin
                rst = 1;
                tick;
                rst = 0;
                while (!in_ready) tick;
                cycles = 0;
            end else begin
                while (stalls && $random % 3 == 0) tick;
                {in_valid, in_last, in_index, in_value} = {1'b1, kind == 1, index[23:0], value[15:0]};
                for (taken = 0; !taken; in_valid = !taken) begin
                    taken = in_ready;
                    tick;
                end
            end
            count = 0;
            for (over = kind != 1; !over; over = taken && over) begin
                out_ready = !stalls || $random % 2 == 0;
                {taken, over, outputs[count]} = {out_valid && out_ready, out_last, out_value};
                if (taken) count = count + 1;
                tick;
            end
            if (kind == 1) begin
                if ($test$plusargs("cycles")) $fwrite(steps, "%0d ", cycles);
                for (i = 0; i < count; i = i + 1) $fwrite(steps, "%0d ", outputs[i]);
                if (fault) $fwrite(steps, "fault");
                $fwrite(steps, "\n");
                $fflush(steps);
                cycles = 0;
            end
        end
        $finish;
    end
endmodule
