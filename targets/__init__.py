"""Where a Program can go: profiles, Loihi's rules, and Lava, netx, ONNX and C."""
