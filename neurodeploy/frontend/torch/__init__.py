"""Captures PyTorch modules, whichever library their neurons come from.

`capture` takes a module through four stages: `call`, `trace`, `read` and `check`. `layouts` tries
the first two until a run makes sense. `libraries` holds what is particular to a library.
"""
