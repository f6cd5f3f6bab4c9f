"""Results as tables, plots, HTML and film."""
