"""The third stage of a capture reads the last traced step as a graph of neurons."""
