"""The back end `torch`: a graph on any of PyTorch's devices, with the simulator's integers."""
