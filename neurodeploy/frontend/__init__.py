"""From the user's model to a Network: NIR files and graphs, PyTorch modules, netx files."""
