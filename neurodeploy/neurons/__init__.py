"""The kinds of neuron, each with its step, and the arithmetic in which a step is computed."""
