"""What every layer may use: progress during a wait, Numba's cache, and wording."""
