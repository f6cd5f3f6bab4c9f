"""The parts of `passes/quantize.py`, in the order in which a layer meets them.

calibration  what the float network does on the user's data
sums         the input's scale and limit, such that no sum passes 32 bits
layer        a population with all that is known about its inputs
outliers     which values stand far above the rest
reach        how large the state gets
headroom     how fine a scale may be before the state leaves 24 bits
grids        weights that can stay exact
scales       the choice of a scale for all other weights
rounding     weights to integers, with errors that cancel
fitting      the integer layer at a scale
excerpts     a few of the layer's neurons, with calibration data or probes as their input
self_check   the integer excerpt against the float one
mending      other scales, where the check fails
remarks      the notes, and the cause of a refusal
populations  all of that in turn, for one layer
"""
