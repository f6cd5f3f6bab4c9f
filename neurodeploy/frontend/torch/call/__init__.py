"""The first stage of a capture calls a private copy of the module."""
