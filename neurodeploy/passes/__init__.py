"""From floats to integers. Each pass is a function that returns a new graph."""
