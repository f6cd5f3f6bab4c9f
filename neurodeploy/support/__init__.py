"""What every layer may use: progress during a wait, and functions that Numba compiles."""
