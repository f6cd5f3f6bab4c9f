"""Capture of snnTorch modules.

`tracer` watches the module run a few real steps, and `provenance` notes where every element of
every tensor came from. `operations` and `neurons` say what each call means. `to_network` turns the
last step into a recurrent Network, and `check` runs that beside the module. `capture` drives them.
"""
