"""Sweeps over widths, steps and corruptions, which compare programs."""
