"""Where a program can go: Loihi, and the exports for NIR, Lava, netx, ONNX and C."""
