"""From the user's model to a float graph: NIR files and graphs, PyTorch modules, netx files."""
