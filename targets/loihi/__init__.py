"""The rules of the Loihi family: its limits, its cores and its stock neuron."""
