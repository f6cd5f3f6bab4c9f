"""NIR files and graphs, in and out."""
