"""NIR files and graphs, as a source."""
