"""Wording that several parts of the capture share."""

BRANCH = (
    "takes a signal's value out of PyTorch and uses it, as a data-dependent branch does. A chip "
    "runs the same graph at every step: move this out of forward."
)
RANDOM = (
    "draws random numbers, so it differs from the captured network. Start from zeros, add no noise "
    "in eval mode, and leave rate coding to --coding rate."
)
