"""Judging a program: metrics, parity, diagnosis, energy and sweeps."""
