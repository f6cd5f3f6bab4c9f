"""SynSense's Xylo chips: their neuron, their limits, the way to them, and their export."""
