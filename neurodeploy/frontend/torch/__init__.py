"""Capture of PyTorch modules, whichever library their neurons come from.

`layouts` and `calling` find how a module is called, and `runs` traces a few real steps of it.
`tracer` sees every call, `provenance` notes which of the `values` each element came from, and
`returned` reads the outputs. `elementwise`, `layers`, `operations`, `selections`, `thresholds`
and `neurons` say what each call means. `equations` and `to_network` turn the last step into a
recurrent Network, and `check` runs that beside the module. `capture` drives them, `libraries` holds
what is particular to a library, and `problems` what can go wrong.
"""
